"""A delay-line port: a queue, and a transmitter that takes the next frame from it whenever it falls idle.

The port has no timer of its own. Its caller advances it when a frame arrives, when one is delivered and before its
properties change. A busy port always has a frame in flight, so it is advanced before the next frame is due.
"""

from collections import deque
from collections.abc import Callable
from math import inf
from random import Random
from typing import Protocol

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.graph.frames import PAYLOAD_BYTES, charged_bytes, is_bare_ack

QueuedFrame = tuple[bytes, float]  # a frame, and when it arrived
_TOS = 15
_CE = 0x03
_CHECKSUM = slice(24, 26)


def _mark_congestion(frame: bytes) -> bytes:
    """Set ECN's "congestion experienced" mark, if the sender supports ECN, and update the checksum (RFC 1624)."""
    if frame[_TOS] & _CE in (0, _CE):
        return frame
    checksum = (int.from_bytes(frame[_CHECKSUM]) ^ 0xFFFF) + _CE - (frame[_TOS] & _CE)
    marked = bytearray(frame)
    marked[_TOS] |= _CE
    marked[_CHECKSUM] = (((checksum & 0xFFFF) + (checksum >> 16)) ^ 0xFFFF).to_bytes(2)
    return bytes(marked)


class QueueDiscipline(Protocol):
    """Decides which waiting frame is sent next. A `deque` is first in, first out."""

    def append(self, queued: QueuedFrame, /) -> None: ...

    def popleft(self) -> QueuedFrame: ...


class OutputPort:
    """`on_transmit` gets each frame as it starts to leave, with the time at which it is due at the far end."""

    def __init__(
        self, on_transmit: Callable[[bytes, float], None], random: Random, queue: QueueDiscipline | None = None
    ) -> None:
        self._on_transmit = on_transmit
        self._random = random
        self._queue: QueueDiscipline = deque() if queue is None else queue
        self._waiting_bytes = 0
        self._idle_s = 0.0  # when the transmitter finishes its current frame
        self._last_due_s = 0.0
        self._now_s = 0.0  # the latest time to which it has been advanced
        self.set_properties(LinkProperties(rate_bps=1e18, delay_s=0.0), now_s=0.0)

    def set_properties(self, properties: LinkProperties, now_s: float) -> None:
        """Frames in an exact queue take the new rate and delay. On other links they keep the old, as under netem."""
        self._transmit_until(now_s if properties.has_queue else inf)
        self._properties = properties
        self._byte_s = 8 / properties.rate_bps
        self._exact = properties.has_queue
        self.loses_in_flight = properties.cut or (self._exact and bool(properties.loss))

    def queued_bytes(self, at_s: float) -> float:
        """Queued bytes, excluding the frame being transmitted."""
        return max(self._waiting_bytes + (self._idle_s - at_s) / self._byte_s - PAYLOAD_BYTES, 0)

    def enqueue(self, frame: bytes, arrival_s: float) -> bool:
        """Returns False if the frame is dropped."""
        properties = self._properties
        size = charged_bytes(len(frame))
        self.advance(arrival_s)
        if self._exact:
            queued = self.queued_bytes(arrival_s)
            if properties.buffer_bytes and queued and queued + size > properties.buffer_bytes:
                return False
            if properties.ecn_bytes and queued > properties.ecn_bytes:
                frame = _mark_congestion(frame)
        elif properties.loss and self._random.random() < properties.loss:
            return False
        if self._waiting_bytes or self._idle_s > arrival_s:
            self._queue.append((frame, arrival_s))
            self._waiting_bytes += size
            # A frame that is handed over late may queue behind one that has been delivered, and so will wake nothing.
            self._transmit_until(self._now_s)
        else:
            self._transmit(frame, size, arrival_s)
        return True

    def advance(self, now_s: float) -> None:
        """Transmit every frame whose turn has come by this time."""
        self._now_s = max(self._now_s, now_s)
        self._transmit_until(now_s)

    def _transmit_until(self, now_s: float) -> None:
        while self._waiting_bytes and self._idle_s <= now_s:
            frame, arrival_s = self._queue.popleft()
            size = charged_bytes(len(frame))
            self._waiting_bytes -= size
            self._transmit(frame, size, arrival_s)

    def lost_in_flight(self, frame: bytes) -> bool:
        """Whether the frame that is reaching the far end is lost. Ask only if `loses_in_flight` is set."""
        if self._properties.spares_acks and is_bare_ack(frame):
            return False
        return self._properties.cut or self._random.random() < self._properties.loss

    def _transmit(self, frame: bytes, size: int, arrival_s: float) -> None:
        properties = self._properties
        start_s = max(arrival_s, self._idle_s)
        sending_s = size * self._byte_s
        # netem counts a frame's delay from its arrival, unless a queue of its own holds the frame first.
        due_s = (start_s if self._exact else arrival_s) + properties.delay_s
        if properties.jitter_s:
            due_s += self._random.uniform(-properties.jitter_s, properties.jitter_s)
        self._idle_s = start_s + sending_s
        self._last_due_s = max(due_s, self._last_due_s) + sending_s
        self._on_transmit(frame, self._last_due_s)
