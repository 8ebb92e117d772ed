"""The flow model's clock and its queue of events."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf
from typing import Any

_EVENT_WORK = 5


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self.next_s = inf
        self.work = 0  # events handled and rates recomputed, each of which takes about a microsecond
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = 0

    def at(self, time_s: float, handler: Callable[..., None], *arguments: object) -> None:
        self._order += 1
        heappush(self._events, (time_s, self._order, handler, arguments))
        self.next_s = self._events[0][0]

    def step(self) -> None:
        self.now_s, _, handler, arguments = heappop(self._events)
        self.next_s = self._events[0][0] if self._events else inf
        self.work += _EVENT_WORK
        handler(*arguments)
