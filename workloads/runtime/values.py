"""The bytes that go into each collective, and the check that the right ones came out.

Every rank can work out every other's input, so the check needs no communication. Sums wrap at 256, which keeps
them exact and lets a buffer have any size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from random import Random

import numpy as np
from numpy.typing import NDArray

from stepwire.workloads.plan.schedule import Call, Copy, Span

Bytes = NDArray[np.uint8]
_PERIOD = 4099  # a prime, so that a piece in the wrong place does not match
_CHECKED_BYTES = 16 * _PERIOD  # at a time, so that the check needs little memory
_OFFSETS = 1_000_003
_POOL = np.frombuffer(Random(0).randbytes(_OFFSETS + _PERIOD), np.uint8)  # made before the ranks are forked


class WrongValues(Exception):
    pass


def _repeat(pattern: Bytes, span: Span) -> Bytes:
    start, stop = span
    return np.tile(np.roll(pattern, -start), (stop - start) // _PERIOD + 1)[: stop - start]


@dataclass(frozen=True)
class Values:
    call: Call
    me: int
    salt: int  # differs between tasks and iterations, so that stale data does not pass
    layout: Sequence[int] = ()  # where the algorithm wants the buffer rearranged: each span's start and stop
    copies: Sequence[Copy] | None = None  # the result of a folded collective

    def _pattern(self, position: int) -> Bytes:
        offset = (self.salt * 7919 + position * 104_729) % _OFFSETS
        return _POOL[offset : offset + _PERIOD]

    def fresh_buffer(self) -> Bytes:
        call = self.call
        if self.copies is not None:
            inbox = np.zeros(sum(stop - start for *_, (start, stop) in self.copies), np.uint8)
            return np.concatenate([_repeat(self._pattern(self.me), (0, call.size)), inbox])
        _, size = call.outbox(self.me, call.ranks - 1)
        buffer = _repeat(self._pattern(self.me), (0, size))
        if call.op == "all_to_all":
            return np.concatenate([buffer, np.zeros(call.inboxes(self.me)[-1][1] - size, np.uint8)])
        if not self.layout:
            return buffer
        rearranged = np.empty_like(buffer)
        for callers, algorithms in self._places():
            rearranged[algorithms] = buffer[callers]
        return rearranged

    @cached_property
    def _one_piece_of_input(self) -> Bytes:
        return _repeat(self._pattern(self.me), (0, self.call.size // self.call.ranks + _PERIOD))

    def input(self, span: Span) -> Bytes:
        """This rank's input in a span of at most one piece. The input repeats, so all spans share their memory."""
        start, stop = span
        return self._one_piece_of_input[start % _PERIOD :][: stop - start]

    def _places(self) -> Iterator[tuple[slice, slice]]:
        """Where each span lies in the caller's layout, and in the algorithm's."""
        ends = iter(self.layout)
        at = 0
        for start, stop in zip(ends, ends, strict=True):
            yield slice(start, stop), slice(at, at + stop - start)
            at += stop - start

    def result(self, buffer: Bytes) -> Bytes:
        """The buffer in the caller's layout."""
        if not self.layout:
            return buffer
        result = np.empty_like(buffer)
        for callers, algorithms in self._places():
            result[callers] = buffer[algorithms]
        return result

    def _expected(self) -> list[tuple[Span, Bytes, Span]]:
        """Each part of the result: its span, and the pattern and source span that it must equal."""
        call = self.call
        me = self.me
        everything = (0, self.call.size)
        positions = range(call.ranks)
        if self.copies is not None:
            return [(copy.target, self._pattern(copy.sender), copy.source) for copy in self.copies]
        if call.op == "all_to_all":
            inboxes = call.inboxes(me)
            return [(inboxes[p], self._pattern(p), call.outbox(p, me)) for p in positions if p != me]
        if call.op == "barrier" or (me and call.op in ("reduce", "gather")):
            return []
        if call.op == "scatter":
            return [(call.piece(me), self._pattern(0), call.piece(me))]
        if call.op in ("all_gather", "gather"):
            return [(call.piece(p), self._pattern(p), call.piece(p)) for p in positions]
        if call.op in ("broadcast", "send"):
            return [(everything, self._pattern(0), everything)]
        total = reduce(np.add, map(self._pattern, positions))
        span = everything if call.op in ("all_reduce", "reduce") else call.piece(me)
        return [(span, total, span)]

    def check(self, buffer: Bytes, name: str) -> None:
        buffer = self.result(buffer)
        for (start, stop), pattern, (source, _) in self._expected():
            right = _repeat(pattern, (source, source + min(stop - start, _CHECKED_BYTES)))
            blocks = {at: buffer[at : min(at + _CHECKED_BYTES, stop)] for at in range(start, stop, _CHECKED_BYTES)}
            places = [at + np.flatnonzero(block != right[: len(block)]) for at, block in blocks.items()]
            if wrong := [some for some in places if len(some)]:
                count = sum(map(len, wrong))
                raise WrongValues(f"{name} gave wrong values: {count} bytes, starting at byte {wrong[0][0]}")
