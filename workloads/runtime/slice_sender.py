"""Sends a rank's slices: each once its connection has the credit for it, and then in its turn at its NIC."""

import threading
from collections import defaultdict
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
        self._connections: dict[Hashable, CreditedSends] = defaultdict(CreditedSends)
        self._nics: dict[int, NicTurns] = defaultdict(NicTurns)

    def offer(self, connection: Hashable, part: Slice, send: Send) -> None:
        with self._lock:
            self._connections[connection].offer(part.credits_needed, partial(self._in_its_turn, connection, part, send))

    def credit(self, connection: Hashable) -> None:
        with self._lock:
            self._connections[connection].credit()

    def _in_its_turn(self, connection: Hashable, part: Slice, send: Send) -> None:
        nic = self._nics[part.nic]
        is_served = nic.is_busy
        now_s = monotonic()
        nic.add(connection, part.nic_s, send, now_s)
        if is_served:
            return
        if nic.next_turn_s <= now_s:
            nic.send_next()
        else:
            self._spawn(partial(self._serve, nic))

    def _serve(self, nic: NicTurns) -> None:
        is_busy = True
        while is_busy:
            sleep(max(nic.next_turn_s - monotonic(), 0))
            with self._lock:
                nic.send_next()
                is_busy = nic.is_busy
