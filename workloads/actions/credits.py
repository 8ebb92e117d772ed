"""The sending end of a connection whose receiver gives credit. Slices leave in order, each once it has enough."""

from collections import defaultdict, deque
from collections.abc import Callable

from stepwire.workloads.plan.tasks import Slice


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


class NicTurns:
    """An RDMA NIC fetches data as it sends, so the credits that it returns never wait behind a whole window.

    An emulated port is a plain queue. So a slice is handed to it only when the slices before have had their time there.
    """

    def __init__(self) -> None:
        self._free_s: dict[int, float] = defaultdict(float)

    def take(self, part: Slice, now_s: float) -> float:
        """When the slice is to be handed over."""
        turn_s = max(now_s, self._free_s[part.nic])
        self._free_s[part.nic] = turn_s + part.nic_s
        return turn_s
