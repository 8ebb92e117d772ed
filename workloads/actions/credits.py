"""The sending end of a connection whose receiver gives credit. Slices leave in order, each once it has enough."""

from collections import deque
from collections.abc import Callable


class CreditedSends:
    def __init__(self) -> None:
        self._credits = 0
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()

    def offer(self, credits_needed: int, send: Callable[[], None]) -> None:
        self._waiting.append((credits_needed, send))
        self._send_what_may_leave()

    def credit(self) -> None:
        self._credits += 1
        self._send_what_may_leave()

    def _send_what_may_leave(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._credits:
            self._waiting.popleft()[1]()
