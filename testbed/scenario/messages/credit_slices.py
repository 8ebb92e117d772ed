"""Cuts one connection's messages into the slots of its window, and works out which credits each slice waits for."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from stepwire.workloads.plan.tasks import Slice

_ROUNDING = 0.02  # of a slot, which scaled sizes may be out by


class Window(NamedTuple):
    size_bytes: float  # infinite for a message that is cut only so that others can pass it
    slot_bytes: float


class Queued(NamedTuple):
    """One message on a connection."""

    task: int
    size_bytes: int
    window: Window | None  # unless it never holds this task back
    nic: int
    nic_byte_s: float


class _Span(NamedTuple):
    message: int
    start: int
    stop: int


def _spans(messages: Sequence[Queued]) -> Iterator[_Span]:
    """Slots run on from one message of a task to the next."""
    filled_bytes = 0.0
    task = -1
    for number, message in enumerate(messages):
        cuts: list[int] = []
        if message.window:
            if message.task != task:
                filled_bytes = 0.0
                task = message.task
            slot_bytes = message.window.slot_bytes
            slack_bytes = _ROUNDING * slot_bytes
            slots = ceil((filled_bytes + message.size_bytes - slack_bytes) / slot_bytes)
            ends = {round(slot * slot_bytes - filled_bytes) for slot in range(1, slots)}
            cuts = sorted(end for end in ends if 0 < end < message.size_bytes)
            filled_bytes = (filled_bytes + message.size_bytes + slack_bytes) % slot_bytes - slack_bytes
        yield from (_Span(number, *span) for span in pairwise([0, *cuts, message.size_bytes]))


def _awaited(messages: Sequence[Queued], spans: Sequence[_Span]) -> Iterator[int | None]:
    """For each slice, the earlier one that must have arrived before it fits. Each protocol has a buffer of its own."""
    in_flight: defaultdict[float, deque[int]] = defaultdict(deque)
    held_bytes: defaultdict[float, int] = defaultdict(int)
    for number, span in enumerate(spans):
        awaited = None
        if window := messages[span.message].window:
            buffer = window.size_bytes
            held_bytes[buffer] += span.stop - span.start
            while in_flight[buffer] and held_bytes[buffer] > buffer + 2 * _ROUNDING * window.slot_bytes + 1:
                awaited = in_flight[buffer].popleft()
                held_bytes[buffer] -= spans[awaited].stop - spans[awaited].start
            in_flight[buffer].append(number)
        yield awaited


def credit_slices(messages: Sequence[Queued]) -> list[tuple[Slice, ...]]:
    """Each message's slices. A slice returns credit only if a later one waits for that.

    >>> (slices,) = credit_slices([Queued(0, 400, Window(200, slot_bytes=100), nic=0, nic_byte_s=0)])
    >>> [(each.stop, each.credits_needed, each.returns_credit) for each in slices]
    [(100, 0, True), (200, 0, True), (300, 1, False), (400, 2, False)]
    """
    spans = list(_spans(messages))
    awaited = list(_awaited(messages, spans))
    crediting = sorted({number for number in awaited if number is not None})
    credits_by: dict[int | None, int] = {number: count for count, number in enumerate(crediting, 1)}
    slices: list[list[Slice]] = [[] for _ in messages]
    for number, ((index, start, stop), earlier) in enumerate(zip(spans, awaited, strict=True)):
        message = messages[index]
        needed = credits_by.get(earlier, 0)
        nic_s = (stop - start) * message.nic_byte_s if message.window else 0.0
        slices[index].append(Slice(start, stop, needed, number in credits_by, nic=message.nic, nic_s=nic_s))
    return list(map(tuple, slices))
