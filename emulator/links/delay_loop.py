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

from stepwire.emulator.fabric import Wire
from stepwire.emulator.frames import charged_bytes, frame_limit
from stepwire.emulator.system import be_punctual

_BATCH = 128  # frames handled in one go, so that neither reading nor delivering starves the other
_ADDRESSES, _DESTINATION = slice(26, 34), slice(30, 34)
_IDENTITY = slice(26, 62)  # addresses and transport header, which forwarding leaves alone
_PROTOCOL, _TCP, _FLAGS, _PUSH = 23, 6, 47, 0x08


class Node:
    __slots__ = ("address", "forwarding")

    def __init__(self, address: str) -> None:
        self.address = socket.inet_aton(address)
        self.forwarding: dict[bytes, float] = {}  # frames on their way through, and when each was due here


class Hop:
    def __init__(self, source: tuple[int, Node], target: tuple[int, Node], random: Random) -> None:
        (self.source_fd, self.source), (self.target_fd, self.target) = source, target
        self.random = random
        self.last_due_s = 0.0
        self.held: deque[float] = deque()  # due times, kept only where the buffer is finite
        self.drops = 0
        self.shape(Wire(rate_bps=float("inf"), delay_s=0.0))

    def shape(self, wire: Wire) -> None:
        self.wire, self.limit, self.byte_s = wire, frame_limit(wire), 8 / wire.rate_bps

    def admit(self, frame_bytes: int, arrival_s: float) -> float | None:
        """When a frame is due at the far end, or None if it is dropped."""
        wire = self.wire
        while self.held and self.held[0] <= arrival_s:
            self.held.popleft()
        if (wire.loss and self.random.random() < wire.loss) or (self.limit and len(self.held) >= self.limit):
            self.drops += 1
            return None
        due_s = arrival_s + wire.delay_s
        if wire.jitter_s:
            due_s += self.random.uniform(-wire.jitter_s, wire.jitter_s)
        self.last_due_s = due_s = max(due_s, self.last_due_s) + charged_bytes(frame_bytes) * self.byte_s
        if self.limit:
            self.held.append(due_s)
        return due_s


class Loop:
    def __init__(self, control: Connection, ports: list[tuple[int, str]], seed: int) -> None:
        nodes = {address: Node(address) for _, address in ports}
        ends = [(fd, nodes[address]) for fd, address in ports]
        self._hops = [Hop(ends[hop], ends[hop ^ 1], Random(f"{seed} {hop}")) for hop in range(len(ends))]
        self._control = control
        self._waiting: list[tuple[float, int, Hop, bytes]] = []
        self._order = count()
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
                pause_s = max(self._waiting[0][0] - monotonic(), 0) if self._waiting else None
                select.select([poller], [], [], pause_s)  # epoll's own time-out is in whole milliseconds

    def _read(self, hop: Hop) -> None:
        forwarding = hop.source.forwarding
        for _ in range(_BATCH):
            try:
                frame = os.read(hop.source_fd, 2048)
            except BlockingIOError:
                return
            due_s = hop.admit(len(frame), forwarding.pop(frame[_IDENTITY], 0.0) or monotonic())
            if due_s is not None:
                heappush(self._waiting, (due_s, next(self._order), hop, frame))

    def _deliver(self) -> None:
        waiting = self._waiting
        for _ in range(_BATCH):
            if not waiting or waiting[0][0] > (now_s := monotonic()):
                return
            due_s, _, hop, frame = heappop(waiting)
            try:
                os.write(hop.target_fd, frame)
            except OSError:  # the far port is down
                hop.drops += 1
                continue
            node = hop.target
            if frame[_DESTINATION] != node.address:
                node.forwarding[frame[_IDENTITY]] = due_s
                self._forwarding.add(node)
            elif frame[_PROTOCOL] == _TCP and frame[_FLAGS] & _PUSH:  # set on the last frame of each write
                self._deliveries.append((frame[_ADDRESSES], due_s, now_s))

    def _answer(self, request: str, wires: dict[int, Wire] | None = None) -> object:
        if request == "drops":
            return [hop.drops for hop in self._hops]
        if request == "deliveries":
            return [self._deliveries.popleft() for _ in range(len(self._deliveries))]
        for hop, wire in (wires or {}).items():
            self._hops[hop].shape(wire)
        return None


def main() -> None:
    control = Connection(int(sys.argv[1]))
    loop = Loop(control, *control.recv())
    be_punctual(-20)
    gc.disable()  # the loop makes no cycles, and a collection would hold up every link
    control.send(None)
    try:
        loop.run()
    except EOFError:
        return


if __name__ == "__main__":
    main()
