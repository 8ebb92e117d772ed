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
from heapq import heapify, heappop, heappush
from itertools import count
from multiprocessing.connection import Connection
from random import Random
from time import monotonic

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.graph.frames import PAYLOAD_BYTES, charged_bytes
from stepwire.emulator.host.system import raise_priority

_BATCH = 128  # frames handled in one go, so that neither reading nor delivering starves the other
_ADDRESSES, _DESTINATION = slice(26, 34), slice(30, 34)
_IDENTITY = slice(26, 62)  # addresses and transport header, which forwarding leaves alone
_PROTOCOL, _TCP, _FLAGS, _PUSH = 23, 6, 47, 0x08
_TOS, _CE, _CHECKSUM = 15, 0x03, slice(24, 26)


class Node:
    __slots__ = ("address", "forwarding")

    def __init__(self, address: str) -> None:
        self.address = socket.inet_aton(address)
        self.forwarding: dict[bytes, float] = {}  # frames on their way through, and when each was due here


def _marked(frame: bytes) -> bytes:
    """With "congestion experienced" set, if its sender understands that, and the checksum mended (RFC 1624)."""
    if frame[_TOS] & _CE in (0, _CE):
        return frame
    checksum = (int.from_bytes(frame[_CHECKSUM]) ^ 0xFFFF) + _CE - (frame[_TOS] & _CE)
    marked = bytearray(frame)
    marked[_TOS] |= _CE
    marked[_CHECKSUM] = (((checksum & 0xFFFF) + (checksum >> 16)) ^ 0xFFFF).to_bytes(2)
    return bytes(marked)


class Hop:
    def __init__(self, source: tuple[int, Node], target: tuple[int, Node], random: Random) -> None:
        (self.source_fd, self.source), (self.target_fd, self.target) = source, target
        self.random = random
        self.last_due_s = self.free_s = 0.0  # when its last frame arrives, and when that has all left
        self.drops = self.delivered_bytes = 0
        self.shape(LinkProperties(rate_bps=1e18, delay_s=0.0))

    def shape(self, properties: LinkProperties) -> None:
        self.properties, self.byte_s, self.has_queue = properties, 8 / properties.rate_bps, properties.has_queue
        self.loses_on_arrival = properties.cut or (properties.has_queue and bool(properties.loss))

    def queue_bytes(self, at_s: float) -> float:
        """Those that have yet to leave, less about one frame that is leaving."""
        return max((self.free_s - at_s) / self.byte_s - PAYLOAD_BYTES, 0)

    def admit(self, frame: bytes, arrival_s: float) -> bytes | None:
        """The frame as it joins the queue, or None if it is dropped."""
        properties = self.properties
        if not self.has_queue:
            return None if properties.loss and self.random.random() < properties.loss else frame
        queued = self.queue_bytes(arrival_s)
        if properties.buffer_bytes and queued and queued + charged_bytes(len(frame)) > properties.buffer_bytes:
            return None
        return _marked(frame) if properties.ecn_bytes and queued > properties.ecn_bytes else frame

    def times(self, frame_bytes: int, arrival_s: float) -> tuple[float, float]:
        """When the next frame starts to leave, and when it is due at the far end."""
        properties, start_s = self.properties, max(arrival_s, self.free_s)
        due_s = (start_s if self.has_queue else arrival_s) + properties.delay_s
        if properties.jitter_s:
            due_s += self.random.uniform(-properties.jitter_s, properties.jitter_s)
        sending_s = charged_bytes(frame_bytes) * self.byte_s
        self.free_s, self.last_due_s = start_s + sending_s, max(due_s, self.last_due_s) + sending_s
        return start_s, self.last_due_s


class Loop:
    def __init__(self, control: Connection, ports: list[tuple[int, str]], seed: int) -> None:
        nodes = {address: Node(address) for _, address in ports}
        ends = [(fd, nodes[address]) for fd, address in ports]
        self._hops = [Hop(ends[hop], ends[hop ^ 1], Random(f"{seed} {hop}")) for hop in range(len(ends))]
        self._control = control
        self._waiting: list[tuple[float, int, Hop, bytes, float]] = []  # due, order, hop, frame, start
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
            arrival_s = forwarding.pop(frame[_IDENTITY], 0.0) or monotonic()
            if admitted := hop.admit(frame, arrival_s):
                start_s, due_s = hop.times(len(frame), arrival_s)
                heappush(self._waiting, (due_s, next(self._order), hop, admitted, start_s))
            else:
                hop.drops += 1

    def _deliver(self) -> None:
        waiting = self._waiting
        for _ in range(_BATCH):
            if not waiting or waiting[0][0] > (now_s := monotonic()):
                return
            due_s, _, hop, frame, _ = heappop(waiting)
            if hop.loses_on_arrival and (hop.properties.cut or hop.random.random() < hop.properties.loss):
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
            elif frame[_PROTOCOL] == _TCP and frame[_FLAGS] & _PUSH:  # set on the last frame of each write
                self._deliveries.append((frame[_ADDRESSES], due_s, now_s))

    def _answer(self, request: str, properties_by_hop: dict[int, LinkProperties] | None = None) -> object:
        if request == "drops":
            return [hop.drops for hop in self._hops]
        if request == "deliveries":
            return [self._deliveries.popleft() for _ in range(len(self._deliveries))]
        if request == "loads":
            now_s = monotonic()
            return [(round(hop.queue_bytes(now_s)), hop.delivered_bytes) for hop in self._hops]
        for number, properties in (properties_by_hop or {}).items():
            self._hops[number].shape(properties)
            if properties.has_queue:
                self._retime(self._hops[number])
        return None

    def _retime(self, hop: Hop) -> None:
        """Frames that are still in a hop's queue take its new rate and delay."""
        now_s, waiting = monotonic(), self._waiting
        queued = sorted((entry for entry in waiting if entry[2] is hop and entry[4] > now_s), key=lambda e: e[1])
        if queued:
            waiting[:] = [entry for entry in waiting if entry[2] is not hop or entry[4] <= now_s]
            hop.free_s, hop.last_due_s = queued[0][4], max((e[0] for e in waiting if e[2] is hop), default=0.0)
            for _, order, _, frame, _ in queued:
                start_s, due_s = hop.times(len(frame), now_s)
                waiting.append((due_s, order, hop, frame, start_s))
            heapify(waiting)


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
