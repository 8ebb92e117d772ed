"""The sending end of a connection whose receiver gives credit. Slices leave in order, each once it has enough."""

from collections import deque
from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count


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
    """One NIC, which fetches data as it sends and shares its time fairly among its connections.

    An emulated port is a plain queue, in which a credit would wait behind a whole window. So a slice is handed to the
    port only when the slice before it has had its time there.

    The order is that of self-clocked fair queueing. Each slice is stamped with the time that its connection will then
    have had, and the least stamp goes first.

    >>> nic, sent = NicTurns(), []
    >>> for connection, nic_s in (("long", 4), ("long", 4), ("short", 1), ("short", 1)):
    ...     nic.add(connection, nic_s, lambda name=connection: sent.append(name), now_s=0)
    >>> while nic.is_busy:
    ...     nic.send_next()
    >>> sent, nic.next_turn_s
    (['short', 'short', 'long', 'long'], 10.0)
    """

    def __init__(self) -> None:
        self.next_turn_s = 0.0
        self._stamp_s = 0.0  # of the slice that was handed over last
        self._last_stamps_s: dict[Hashable, float] = {}
        self._waiting: list[tuple[float, int, float, Callable[[], None]]] = []
        self._order = count()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def add(self, connection: Hashable, nic_s: float, send: Callable[[], None], now_s: float) -> None:
        if not self._waiting:
            self.next_turn_s = max(self.next_turn_s, now_s)
        stamp_s = max(self._stamp_s, self._last_stamps_s.get(connection, 0.0)) + nic_s
        self._last_stamps_s[connection] = stamp_s
        heappush(self._waiting, (stamp_s, next(self._order), nic_s, send))

    def send_next(self) -> None:
        """Call it at `next_turn_s`. A late call does not delay the turns that follow."""
        self._stamp_s, _, nic_s, send = heappop(self._waiting)
        self.next_turn_s += nic_s
        send()
