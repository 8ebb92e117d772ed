"""Sends a rank's slices: each once its connection has the credit for it, and then in its turn at its NIC."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from functools import partial
from time import monotonic, sleep

from stepwire.workloads.actions.credits import CreditedSends, NicTurns
from stepwire.workloads.plan.tasks import Slice

Send = Callable[[], None]


class SliceSender:
    def __init__(self, spawn: Callable[[Send], None]) -> None:
        self._spawn = spawn
        self._lock = threading.Lock()
        self._turns = NicTurns()
        self._connections: dict[Hashable, CreditedSends] = defaultdict(CreditedSends)
        self._waiting: dict[int, deque[tuple[float, Send]]] = defaultdict(deque)  # by NIC

    def offer(self, connection: Hashable, part: Slice, send: Send) -> None:
        with self._lock:
            self._connections[connection].offer(part.credits_needed, partial(self._in_its_turn, part, send))

    def credit(self, connection: Hashable) -> None:
        with self._lock:
            self._connections[connection].credit()

    def _in_its_turn(self, part: Slice, send: Send) -> None:
        waiting = self._waiting[part.nic]
        now_s = monotonic()
        turn_s = self._turns.take(part, now_s)
        if turn_s <= now_s and not waiting:
            send()
            return
        waiting.append((turn_s, send))
        if len(waiting) == 1:
            self._spawn(partial(self._serve, waiting))

    def _serve(self, waiting: deque[tuple[float, Send]]) -> None:
        more = True
        while more:
            sleep(max(waiting[0][0] - monotonic(), 0))
            with self._lock:
                waiting.popleft()[1]()
                more = bool(waiting)
