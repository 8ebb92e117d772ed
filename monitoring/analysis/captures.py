"""Finds gloo's messages in a pcap, with their times, retransmissions and reordering, from the packets alone.

A message is a 48-byte preamble and its payload. It starts at the TCP timestamp of its first segment, which is the
sender's clock in milliseconds. It ends when the capture has seen every byte of it.
"""

import struct
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from pathlib import Path
from typing import Any, NamedTuple

from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Capture, CapturedFlow
from stepwire.scapy_cache import avoid_a_foreign_scapy_cache

_HEADER_BYTES = 66  # Ethernet, IPv4 and TCP with timestamps
_ETHER_TYPE = slice(12, 14)
_IPV4 = b"\x08\x00"
_IP_PROTOCOL = 23
_TCP = b"\x06"
_PREAMBLE = struct.Struct("6Q")  # its length with the payload, its kind, a slot, an offset, a length, another offset
_DATA = 1
_NOTICES = (2, 3)
_WRAP = 2**32


class Segment(NamedTuple):
    start: int  # in its connection's stream of bytes
    stop: int
    head: bytes  # as much of its payload as was captured
    sent_s: float
    seen_s: float


@dataclass
class CapturedMessage:
    start: int
    stop: int
    sent_s: float
    seen_s: float = 0.0
    retransmissions: int = 0
    reordered: int = 0


class Stream:
    """One direction of a connection."""

    def __init__(self) -> None:
        self.messages: list[CapturedMessage] = []
        self._whole = -1  # up to where all has been seen, and where the next preamble is
        self._next = -1
        self._highest = -1
        self._highest_sent_s = 0.0
        self._early: list[Segment] = []
        self._open: deque[CapturedMessage] = deque()
        self._odd: list[tuple[int, bool]] = []  # where segments came out of turn, and whether each was sent again
        self._carried = b""  # the part of a preamble that the last segment ended with

    def unwrap(self, sequence: int) -> int:
        return (
            sequence
            if self._highest < 0
            else self._highest + (sequence - self._highest + _WRAP // 2) % _WRAP - _WRAP // 2
        )

    def add(self, segment: Segment) -> None:
        if self._whole < 0:
            self._whole = segment.start
            self._next = segment.start
        if segment.start < self._highest:  # if it left after those that it follows, it is a second copy
            self._odd.append((segment.start, segment.stop <= self._whole or segment.sent_s > self._highest_sent_s))
        else:
            self._highest = segment.stop
            self._highest_sent_s = segment.sent_s
        heappush(self._early, segment)
        while self._early and self._early[0].start <= self._whole:
            ready = heappop(self._early)
            if ready.stop > self._whole:
                self._whole = ready.stop
                self._read(ready)
        while self._open and self._open[0].stop <= self._whole:
            self.messages.append(self._open.popleft())
            self.messages[-1].seen_s = segment.seen_s

    def _read(self, segment: Segment) -> None:
        start = segment.start
        data = segment.head
        if self._carried:
            data = self._carried + data[self._next + len(self._carried) - start :]
            start = self._next
        self._next = max(self._next, start)
        self._carried = b""  # having lost its place, it looks at each segment's start
        while self._next < segment.stop:
            preamble = data[self._next - start :][: _PREAMBLE.size]
            if len(preamble) < _PREAMBLE.size:
                self._carried = preamble if start + len(data) == segment.stop else b""
                return
            length, kind, _, _, payload, _ = _PREAMBLE.unpack(preamble)
            if (length, kind) == (_PREAMBLE.size + payload, _DATA):
                self._open.append(CapturedMessage(self._next + _PREAMBLE.size, self._next + length, segment.sent_s))
            elif length != _PREAMBLE.size or kind not in _NOTICES:
                return
            self._next += length

    def finish(self) -> list[CapturedMessage]:
        stops = [message.stop for message in self.messages]
        for start, again in self._odd:
            index = bisect_right(stops, start)
            if index < len(stops):
                if again:
                    self.messages[index].retransmissions += 1
                else:
                    self.messages[index].reordered += 1
        return self.messages


def read_messages(path: Path) -> Iterator[tuple[int, int, CapturedMessage]]:
    """Each message in a pcap, with its sender's and its receiver's rank. Times are on the file's clock."""
    avoid_a_foreign_scapy_cache()
    from scapy.layers.inet import IP, TCP
    from scapy.utils import RawPcapReader

    streams: dict[tuple[bytes, bytes, int, int], Stream] = defaultdict(Stream)
    reader: Any = RawPcapReader(str(path))
    with reader:
        for frame, about in reader:
            is_tcp = frame[_ETHER_TYPE] == _IPV4 and frame[_IP_PROTOCOL : _IP_PROTOCOL + 1] == _TCP
            if about.wirelen <= _HEADER_BYTES or not is_tcp:  # scapy is slow, and half of the frames are ACKs
                continue
            packet = IP(frame[_ETHER_TYPE.stop :])
            tcp = packet[TCP]
            seen_s = about.sec + about.usec / 1e9
            size = packet.len - 4 * (packet.ihl + tcp.dataofs)
            stamps = dict(tcp.options).get("Timestamp")
            if size and stamps:
                stream = streams[frame[28:30], frame[32:34], tcp.sport, tcp.dport]
                sent_s = (int(seen_s * 1e3) + 1 - (int(seen_s * 1e3) + 1 - stamps[0]) % _WRAP + 0.5) / 1e3
                start = stream.unwrap(tcp.seq)
                head = frame[14 + 4 * (packet.ihl + tcp.dataofs) :][:size]
                stream.add(Segment(start, start + size, head, sent_s, seen_s))
    for (src, dst, *_), stream in streams.items():
        yield from ((int.from_bytes(src) - 1, int.from_bytes(dst) - 1, message) for message in stream.finish())


def captured_flows(run: Run) -> list[CapturedFlow]:
    """The captured messages that ended during a measured iteration, in the scenario's units."""
    scale = run.manifest.scale
    iterations = run.iterations
    flows = []
    starts_s = [record.start_s for record in iterations]
    with_tiny_flows = {(flow.src, flow.dst) for flow in run.planned.values() if flow.bytes <= scale.bytes}
    for number, capture in enumerate(run.records(Capture)):
        for src, dst, message in read_messages(run.folder / capture.file):
            if message.stop - message.start == 1 and (src, dst) not in with_tiny_flows:
                continue  # a blocking send's signal
            start_s = (message.sent_s - capture.origin_s) / scale.time
            end_s = (message.seen_s - capture.origin_s) / scale.time
            index = bisect_right(starts_s, end_s) - 1
            if index >= 0 and end_s <= iterations[index].end_s:
                flow = CapturedFlow(
                    iteration=iterations[index].iteration,
                    capture=number,
                    src=src,
                    dst=dst,
                    bytes=(message.stop - message.start) * scale.bytes,
                    start_s=start_s,
                    end_s=end_s,
                    retransmissions=message.retransmissions,
                    reordered=message.reordered,
                )
                flows.append(flow)
    return sorted(flows, key=lambda flow: flow.end_s)
