"""The flow model's clock and its queue of events. Those that are due together are handled in the order given."""

from collections.abc import Callable
from math import inf
from typing import Any

_EVENT_WORK = 5
_SAME_MOMENT = 1 + 1e-12  # events this close together share one round of rate changes


class Event:
    time_s: float
    order: int
    handler: Callable[..., None]
    arguments: tuple[Any, ...]

    def precedes(self, other: "Event") -> bool:
        return self.time_s < other.time_s or (self.time_s == other.time_s and self.order < other.order)


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self.next_s = inf
        self.work = 0  # events handled and rates recomputed
        self.is_stopped = False  # a handler sets this to end `finish_the_moment` early
        self._heap: list[Event] = []  # compiled, it compares numbers where heapq would compare tuples
        self._order = 0

    def at(self, time_s: float, handler: Callable[..., None], *arguments: object) -> None:
        self.call(time_s, handler, arguments)

    def call(self, time_s: float, handler: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        """As `at`, and quicker from compiled code."""
        self._order += 1
        event = Event.__new__(Event)
        event.time_s = time_s
        event.order = self._order
        event.handler = handler
        event.arguments = arguments
        self._heap.append(event)
        self._sift_up(event, len(self._heap) - 1)

    def step(self) -> None:
        event = self._pop()
        self.now_s = event.time_s
        self.work += _EVENT_WORK
        event.handler(*event.arguments)

    def is_now(self, time_s: float) -> bool:
        return time_s <= self.now_s * _SAME_MOMENT

    def finish_the_moment(self) -> None:
        """Handle the next event, and all that are due with it."""
        self.step()
        while self.is_now(self.next_s) and not self.is_stopped:
            self.step()

    def _sift_up(self, event: Event, place: int) -> None:
        while place:
            parent = self._heap[(place - 1) >> 1]
            if not event.precedes(parent):
                break
            self._heap[place] = parent
            place = (place - 1) >> 1
        self._heap[place] = event
        first = self._heap[0]
        self.next_s = first.time_s

    def _pop(self) -> Event:
        last = self._heap.pop()
        count = len(self._heap)
        if not count:
            self.next_s = inf
            return last
        first = self._heap[0]
        place = 0
        while 2 * place + 1 < count:
            below = 2 * place + 1
            child = self._heap[below]
            if below + 1 < count:
                sibling = self._heap[below + 1]
                if sibling.precedes(child):
                    child = sibling
                    below += 1
            self._heap[place] = child
            place = below
        self._sift_up(last, place)
        return first
