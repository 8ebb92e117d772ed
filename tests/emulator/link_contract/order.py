"""Runs inside an engine: numbered frames cross a shaped veth pair while every processor sends.

    order.py netem|tbf ordered|plain FRAMES RESULTS

"ordered" is a pair as the netem back end makes it, and "plain" one as Linux does.
tbf, like netem, sends from its timer and from whichever processor enqueues, so it serves where a kernel lacks netem.
"""

import json
import multiprocessing
import os
import socket
import struct
import sys
from pathlib import Path
from time import sleep

from stepwire.emulator.host.system import execute
from stepwire.emulator.links import veth
from stepwire.emulator.links.backend import Port
from stepwire.emulator.links.netem import Netem
from stepwire.emulator.transports.tcp_stack import TcpStack

ETHER_TYPE, FRAME = 0x88B5, struct.Struct("!12xHII42x")
WINDOW = 32  # for each sender, so that the receiving socket drops nothing
QDISCS = {"netem": "netem rate 50mbit delay 100us", "tbf": "tbf rate 50mbit burst 200 limit 100000"}


def send(sender, cpu, frames, heard):
    os.sched_setaffinity(0, {cpu})
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as near:
        near.bind(("near", 0))
        for number in range(frames):
            while number >= heard[sender] + WINDOW:
                sleep(0.0001)
            near.send(FRAME.pack(ETHER_TYPE, sender, number))


def overtaken(qdisc, ordered, frames):
    """How many frames arrive after a later one of the same sender's."""
    ports = [Port(0, os.getpid(), name, "") for name in ("near", "far")]
    if ordered:
        Netem(ports, seed=0, message_end=TcpStack.message_end).close()
    else:
        veth.add_pairs(ports)
    execute(["ip", "-batch", "-"], ["link set near up", "link set far up"])
    execute(["tc", "-batch", "-"], [f"qdisc add dev near root {QDISCS[qdisc]}"])
    while execute(["ip", "link"]).count("state UP") < 2:
        sleep(0.01)

    cpus, forked = sorted(os.sched_getaffinity(0))[:4], multiprocessing.get_context("fork")
    heard, latest, count = forked.RawArray("i", len(cpus)), [-1] * len(cpus), 0
    each = frames // len(cpus)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as far:
        far.bind(("far", ETHER_TYPE))
        far.settimeout(10)
        for sender, cpu in enumerate(cpus):
            forked.Process(target=send, args=(sender, cpu, each, heard), daemon=True).start()
        for _ in range(each * len(cpus)):
            _, sender, number = FRAME.unpack(far.recv(2048))
            count += number < latest[sender]
            latest[sender] = max(latest[sender], number)
            heard[sender] += 1
    return count


if __name__ == "__main__":
    qdisc, kind, frames, results = sys.argv[1:]
    Path(results).write_text(json.dumps(overtaken(qdisc, kind == "ordered", int(frames))))
