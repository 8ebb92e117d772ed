"""Links as veth pairs with one netem qdisc in each direction."""

import json
import socket
import struct
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import isclose
from typing import Any

from stepwire.emulator.fabric import Wire
from stepwire.emulator.frames import HEADER_BYTES, frame_limit
from stepwire.emulator.links.backend import Delivery, Port
from stepwire.emulator.system import execute, inside_network
from stepwire.errors import RunError

_DEEP = 100_000_000  # frames; netem allocates nothing for its limit


def available() -> bool:
    """Whether this kernel has netem. Call it inside a network namespace of your own."""
    try:
        execute(["tc", "-batch", "-"], ["qdisc add dev lo root netem", "qdisc del dev lo root"])
    except RunError:
        return False
    return True


@cache
def _takes_seed() -> bool:
    """iproute2 6.6 added netem's seed."""
    usage = subprocess.run(["tc", "qdisc", "add", "netem", "help"], capture_output=True, text=True, timeout=60)
    return "seed" in usage.stderr


def shape_command(device: str, wire: Wire, seed: int | None = None) -> str:
    """One `tc -batch` line. It gives every parameter, since netem keeps some that are left out."""
    return (
        f"qdisc replace dev {device} root handle 1: stab overhead -{HEADER_BYTES} netem"
        f" limit {frame_limit(wire) or _DEEP}"
        f" delay {round(wire.delay_s * 1e6)}us {round(wire.jitter_s * 1e6)}us"
        f" loss {wire.loss * 100:.9f}% rate {8 * round(wire.rate_bps / 8)}bit"
    ) + ("" if seed is None else f" seed {seed}")


def mismatches(wire: Wire, options: Mapping[str, Any]) -> list[str]:
    """Where the qdisc that `tc -json` shows differs from the wire, beyond tc's whole microseconds and bytes."""
    timing = options.get("delay", {})
    compared = (
        ("rate", wire.rate_bps, 8 * options.get("rate", {}).get("rate", 0), 0),
        ("delay", wire.delay_s, timing.get("delay", 0), 2e-6),
        ("jitter", wire.jitter_s, timing.get("jitter", 0), 2e-6),
        ("loss", wire.loss, options.get("loss-random", {}).get("loss", 0), 1e-9),
        ("limit", frame_limit(wire) or _DEEP, options.get("limit", 0), 0),
    )
    return [
        f"{name} is {found:g}, not {wanted:g}"
        for name, wanted, found, slack in compared
        if not isclose(wanted, found, rel_tol=1e-3, abs_tol=slack)
    ]


class Netem:
    name = "netem"
    queue_frames = 1000

    def __init__(self, ports: Sequence[Port], seed: int) -> None:
        self._ports, self._seed = ports, seed
        execute(
            ["ip", "-batch", "-"],
            (
                f"link add name {a.name} netns {a.pid} type veth peer name {b.name} netns {b.pid}"
                for a, b in zip(ports[::2], ports[1::2], strict=True)
            ),
        )

    def shape(self, wires: Mapping[int, Wire]) -> None:
        by_node: dict[int, dict[str, int]] = defaultdict(dict)
        for hop in wires:
            by_node[self._ports[hop].pid][self._ports[hop].name] = hop
        for pid, hops in by_node.items():
            lines = [shape_command(name, wires[hop], self._seed_for(hop, wires[hop])) for name, hop in hops.items()]
            with inside_network(pid):
                shown = json.loads(execute(["tc", "-json", "-batch", "-"], [*lines, "qdisc show"]))
            found = {qdisc["dev"]: qdisc["options"] for qdisc in shown if qdisc["kind"] == "netem"}
            for (name, hop), line in zip(hops.items(), lines, strict=True):
                if wrong := mismatches(wires[hop], found.get(name, {})):
                    raise RunError(f"netem could not shape a link as asked: {'; '.join(wrong)} after: tc {line}")

    def _seed_for(self, hop: int, wire: Wire) -> int | None:
        if (wire.loss or wire.jitter_s) and _takes_seed():
            return (self._seed * len(self._ports) + hop + 1) % 2**63
        return None

    def drops(self) -> list[int]:
        counts: dict[tuple[int, str], int] = {}
        for pid in {port.pid for port in self._ports}:
            with inside_network(pid):
                names = dict(socket.if_nameindex())
                counts |= {(pid, names[index]): drops for index, drops in _root_qdisc_drops()}
        return [counts.get((port.pid, port.name), 0) for port in self._ports]

    def take_deliveries(self) -> list[Delivery]:
        return []  # the kernel does not say when netem's timers were due

    def close(self) -> None:
        """The devices go with their namespaces."""


def _root_qdisc_drops() -> Iterator[tuple[int, int]]:
    """Each interface's index and drops, by netlink: starting tc in every node would take far longer."""
    get_qdisc, dump_request, done, stats_attribute, root = 38, 0x301, 3, 3, 0xFFFFFFFF
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        netlink.send(struct.pack("IHHII20x", 36, get_qdisc, dump_request, 1, 0))
        while True:
            data, start = netlink.recv(65536), 0
            while start < len(data):
                length, kind = struct.unpack_from("IH", data, start)
                if kind <= done:
                    return
                index, _handle, parent = struct.unpack_from("iII", data, start + 20)
                at = start + 36  # past nlmsghdr and tcmsg
                while at < start + length:
                    size, attribute = struct.unpack_from("HH", data, at)
                    if attribute == stats_attribute and parent == root:
                        yield index, struct.unpack_from("QII", data, at + 4)[2]  # struct tc_stats
                    at += (size + 3) & ~3
                start += (length + 3) & ~3
