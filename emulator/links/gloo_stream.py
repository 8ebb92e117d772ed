"""One direction of a rank's TCP connection, as its RoCE NIC sees it: frames, and the messages that they hold.

gloo puts a 48-byte preamble before each message. The NIC reads the message's size from it, as it would from a work
request, and sends only the payload. Bytes that are not gloo's are sent a frame at a time.
"""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from stepwire.emulator.roce.routes import Ends
from stepwire.emulator.roce.transfers import Transfer

_PREAMBLE = struct.Struct("6Q")  # its length with the payload, its kind, a tag, an offset, a length, another offset
_DATA = 1
_SEND_READY = 2
_RECEIVE_READY = 3
_TCP = 34  # where the TCP header starts
_WRAP = 2**32  # the range of its sequence numbers
_FIN = 0x01
_SYN = 0x02
_PUSH = 0x08
_FRAMES_AT_ONCE = 16  # of one message, that the NIC may hand over together


@dataclass(slots=True, eq=False)
class Piece:
    """A stretch of the stream that crosses the fabric as one transfer. Its places are offsets in the stream."""

    start: int
    payload: int
    stop: int
    size_bytes: int  # at the target's scale; 0 if it needs no transfer
    tag: int | None = None  # if it is one of gloo's messages
    transfer: Transfer | None = None
    waited_s: float = 0.0  # for the NIC's next tick


def _payload_start(frame: bytes) -> int:
    return _TCP + 4 * (frame[_TCP + 12] >> 4)


def _with_checksum(frame: bytearray) -> bytes:
    frame[_TCP + 16 : _TCP + 18] = bytes(2)
    segment = frame[26:_TCP] + struct.pack("!HH", 6, len(frame) - _TCP) + frame[_TCP:] + bytes(len(frame) % 2)
    frame[_TCP + 16 : _TCP + 18] = (-int.from_bytes(segment) % 0xFFFF).to_bytes(2)
    return bytes(frame)


class Stream:
    def __init__(self, ends: Ends, target_fd: int, first_sequence: int, byte_factor: int) -> None:
        self.ends = ends
        self.target_fd = target_fd
        self._byte_factor = byte_factor
        self._first_sequence = first_sequence
        self._read = 0
        self._parsed = 0
        self._released = 0  # offsets in the stream
        self._carried = b""  # the start of a preamble that the last frame ended with
        self._early: dict[int, bytes] = {}
        self.frames: deque[tuple[bytes, int]] = deque()  # each with the offset of its end
        self.pieces: deque[Piece] = deque()
        self._ended: deque[Piece] = deque()  # whose last frame is still to be handed over
        self._lost: deque[tuple[int, int]] = deque()
        self.not_before_ps = 0  # when it is next worth a look
        self.last_due_s = 0.0

    @staticmethod
    def opens(frame: bytes) -> int | None:
        """The sequence number of the stream's first byte, if this frame begins one."""
        return int.from_bytes(frame[_TCP + 4 : _TCP + 8]) + 1 if frame[_TCP + 13] & _SYN else None

    @staticmethod
    def carries_data(frame: bytes) -> bool:
        return len(frame) > _payload_start(frame) or bool(frame[_TCP + 13] & _FIN)

    def add(self, frame: bytes) -> list[Piece]:
        """Hold a frame, and return the pieces that begin in it. One that TCP sends again is held only once."""
        ahead = (int.from_bytes(frame[_TCP + 4 : _TCP + 8]) - self._first_sequence - self._read) % _WRAP
        if ahead:
            if ahead < _WRAP // 2:
                self._early[self._read + ahead] = frame
            elif not self.frames:
                self.frames.append((frame, self._read))
            return []
        pieces = []
        start = self._read
        self._read += len(frame) - _payload_start(frame)
        self.frames.append((frame, self._read))
        if self._parsed < self._read:
            pieces = list(self._parse(frame, start))
            self.pieces += pieces
        return pieces + self.add(self._early.pop(self._read)) if self._read in self._early else pieces

    def _parse(self, frame: bytes, start: int) -> Iterator[Piece]:
        data = self._carried + frame[_payload_start(frame) + max(self._parsed - start, 0) :]
        first = self._parsed
        self._carried = b""
        while (at := self._parsed) < self._read:
            preamble = data[at - first :][: _PREAMBLE.size]
            if len(preamble) < _PREAMBLE.size and not frame[_TCP + 13] & _PUSH:
                self._carried = preamble
                return
            length, kind, tag, _, size, _ = _PREAMBLE.unpack(preamble) if len(preamble) == _PREAMBLE.size else [0] * 6
            payload = at + _PREAMBLE.size
            if (length, kind) == (_PREAMBLE.size + size, _DATA):
                piece = Piece(at, payload, payload + size, max(size * self._byte_factor, 1), tag)
            elif length == _PREAMBLE.size and kind in (_SEND_READY, _RECEIVE_READY):
                # RDMA has a "clear to send" too, but nothing like the sender's notice.
                piece = Piece(at, payload, payload, _PREAMBLE.size if kind == _RECEIVE_READY else 0)
            else:
                piece = Piece(at, at, self._read, (self._read - at) * self._byte_factor)
            self._parsed = piece.stop
            yield piece

    def _settled(self) -> int:
        """The offset up to which every byte has arrived, or never will."""
        while self.pieces:
            piece = self.pieces[0]
            if piece.size_bytes and piece.transfer is None:
                return piece.start
            if piece.transfer and piece.transfer.unended:
                arrived = piece.transfer.arrived_bytes() // self._byte_factor
                return piece.start if not arrived else min(piece.payload + arrived, piece.stop - 1)
            self.pieces.popleft()
            if piece.transfer and piece.tag is not None:
                self._ended.append(piece)
                spans = ((-(-each // self._byte_factor) for each in span) for span in piece.transfer.lost_spans())
                self._lost += sorted((piece.payload + start, piece.payload + stop) for start, stop in spans)
        return self._read if self._carried else self._parsed

    def release(self) -> Iterator[tuple[bytes, list[Piece]]]:
        """The frames whose packets have arrived, each with the messages that it completes. Lost bytes read as zero."""
        settled = self._settled()
        while self.frames and self.frames[0][1] <= settled:
            frame, self._released = self.frames.popleft()
            completed = []
            while self._ended and self._ended[0].stop <= self._released:
                completed.append(self._ended.popleft())
            yield self._zeroed(frame) if self._lost and self._lost[0][0] < self._released else frame, completed

    def _zeroed(self, frame: bytes) -> bytes:
        changed = bytearray(frame)
        first = self._released - len(frame)  # the offset that the frame's byte 0 would have
        while self._lost and self._lost[0][0] < self._released:
            start, stop = self._lost.popleft()
            changed[start - first : stop - first] = bytes(min(stop, self._released) - start)
            if stop > self._released:
                self._lost.appendleft((self._released, stop))
        return _with_checksum(changed)

    def earliest_ps(self, now_ps: int) -> int:
        """A time before which its next batch of frames cannot be ready."""
        piece = self.pieces[0] if self.pieces else None
        if piece is None or piece.transfer is None:
            return now_ps
        stop = self.frames[min(_FRAMES_AT_ONCE, len(self.frames)) - 1][1] if self.frames else piece.stop
        wanted = min(max(stop - piece.payload, 1) * self._byte_factor, piece.size_bytes)
        return piece.transfer.earliest_ps(wanted, now_ps)
