"""The delay line's process. It holds each frame until netem would have released it.

A frame is due at `max(arrival + delay, previous frame's due time) + charged bytes / rate`.

A frame that a node forwards arrives at its next link when it was *due* at that node, even if this process
handed it over late. Otherwise each hiccup would idle the next link, and the lost time would never be made up.
No frame is ever early, and how late messages end is measured, for the verdict.
"""

import gc
import os
import select
import socket
import sys
from collections import deque
from heapq import heappop, heappush
from itertools import count
from multiprocessing.connection import Connection
from random import Random
from time import monotonic

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.graph.frames import HEADER_BYTES, JUMBO_BYTES, charged_bytes
from stepwire.emulator.host.system import raise_priority
from stepwire.emulator.links.backend import MessageEnd
from stepwire.emulator.links.output_port import OutputPort

_BATCH = 128  # frames handled in one go, so that neither reading nor delivering starves the other
_ADDRESSES = slice(26, 34)
_DESTINATION = slice(30, 34)
_IDENTITY = slice(26, 62)  # addresses and transport header, which forwarding leaves alone
_PROTOCOL = 23
_SEQUENCE = count()  # keeps frames that are due together in order


class Node:
    __slots__ = ("address", "forwarding")

    def __init__(self, address: str) -> None:
        self.address = socket.inet_aton(address)
        self.forwarding: dict[bytes, float] = {}  # frames on their way through, and when each was due here


class Hop:
    """One direction of a link: the TAP device at each end, and the port between them."""

    def __init__(
        self, source: tuple[int, Node], target: tuple[int, Node], random: Random, in_flight: "InFlight"
    ) -> None:
        self.source_fd, self.source = source
        self.target_fd, self.target = target
        self.port = OutputPort(self._schedule, random)
        self.drops = 0
        self.delivered_bytes = 0
        self._in_flight = in_flight

    def _schedule(self, frame: bytes, due_s: float) -> None:
        heappush(self._in_flight, (due_s, next(_SEQUENCE), self, frame))


InFlight = list[tuple[float, int, Hop, bytes]]  # a heap, by the time at which each frame is due


class Loop:
    def __init__(self, control: Connection, ports: list[tuple[int, str]], seed: int, message_end: MessageEnd) -> None:
        nodes = {address: Node(address) for _, address in ports}
        ends = [(fd, nodes[address]) for fd, address in ports]
        self._control = control
        self._message_end = message_end
        self._in_flight: InFlight = []
        self._hops = [Hop(end, ends[hop ^ 1], Random(f"{seed} {hop}"), self._in_flight) for hop, end in enumerate(ends)]
        self._forwarding: set[Node] = set()
        self._deliveries: deque[tuple[bytes, float, float]] = deque(maxlen=2**20)  # bounded, in case nobody asks

    def run(self) -> None:
        poller = select.epoll()
        by_fd = {hop.source_fd: hop for hop in self._hops}
        for fd in (*by_fd, self._control.fileno()):
            poller.register(fd, select.EPOLLIN)
        while True:
            self._deliver()
            ready = poller.poll(0)
            for fd, _ in ready:
                if fd in by_fd:
                    self._read(by_fd[fd])
                else:
                    self._control.send(self._answer(*self._control.recv()))
            if not ready:
                while self._forwarding:  # whatever has not come out by now was not forwarded
                    self._forwarding.pop().forwarding.clear()
                pause_s = max(self._in_flight[0][0] - monotonic(), 0) if self._in_flight else None
                select.select([poller], [], [], pause_s)  # epoll's own time-out is in whole milliseconds

    def _read(self, hop: Hop) -> None:
        forwarding = hop.source.forwarding
        for _ in range(_BATCH):
            try:
                frame = os.read(hop.source_fd, HEADER_BYTES + JUMBO_BYTES)
            except BlockingIOError:
                return
            arrival_s = forwarding.pop(frame[_IDENTITY], 0.0) or monotonic()
            if not hop.port.enqueue(frame, arrival_s):
                hop.drops += 1

    def _deliver(self) -> None:
        in_flight = self._in_flight
        protocol, flag_offset, flag_mask = self._message_end
        for _ in range(_BATCH):
            if not in_flight or in_flight[0][0] > (now_s := monotonic()):
                return
            due_s, _, hop, frame = heappop(in_flight)
            hop.port.advance(due_s)
            if hop.port.loses_in_flight and hop.port.lost_in_flight(frame):
                hop.drops += 1
                continue
            try:
                os.write(hop.target_fd, frame)
            except OSError:  # the far port is down
                hop.drops += 1
                continue
            node = hop.target
            hop.delivered_bytes += charged_bytes(len(frame))
            if frame[_DESTINATION] != node.address:
                node.forwarding[frame[_IDENTITY]] = due_s
                self._forwarding.add(node)
            elif frame[_PROTOCOL] == protocol and frame[flag_offset] & flag_mask:
                self._deliveries.append((frame[_ADDRESSES], due_s, now_s))

    def _answer(self, request: str, properties_by_hop: dict[int, LinkProperties] | None = None) -> object:
        if request == "drops":
            return [hop.drops for hop in self._hops]
        if request == "deliveries":
            return [self._deliveries.popleft() for _ in range(len(self._deliveries))]
        now_s = monotonic()
        if request == "loads":
            return [(round(hop.port.queued_bytes(now_s)), hop.delivered_bytes) for hop in self._hops]
        for number, properties in (properties_by_hop or {}).items():
            self._hops[number].port.set_properties(properties, now_s)
        return None


def main() -> None:
    control = Connection(int(sys.argv[1]))
    loop = Loop(control, *control.recv())
    raise_priority(-20)
    gc.disable()  # the loop makes no cycles, and a collection would hold up every link
    control.send(None)
    try:
        loop.run()
    except EOFError:
        return


if __name__ == "__main__":
    main()
