"""Ends a run as NCCL would: when a cut has gone on dropping the job's packets through all of the NICs' retries."""

from collections.abc import Sequence
from time import monotonic

from stepwire.emulator.faults.effects import Conditions, Effect
from stepwire.emulator.network.network import Network
from stepwire.errors import RunError


class AbortDetector:
    def __init__(self, net: Network, time_factor: float) -> None:
        self._net = net
        self._time_factor = time_factor
        self._drops_before: dict[Effect, int] = {}
        self._first_drop_s: dict[Effect, float] = {}

    def begin(self, effects: Sequence[Effect]) -> None:
        """Before each iteration."""
        self._drops_before = {effect: self._drops(effect) for effect in effects if effect.retries}
        self._first_drop_s.clear()

    def _drops(self, effect: Effect) -> int:
        drops = self._net.counters().drops
        return sum(drops[2 * link + back] for link in effect.links for back in (0, 1))

    def check(self, conditions: Conditions) -> None:
        """Raises `RunError`."""
        for cut in conditions.effects:
            if cut in self._drops_before:
                if cut.links <= conditions.avoided:
                    continue
                assert cut.retries
                if cut not in self._first_drop_s and self._drops(cut) > self._drops_before[cut]:
                    self._first_drop_s[cut] = monotonic()
                if monotonic() - self._first_drop_s.get(cut, monotonic()) > cut.retries.times * cut.retries.timeout_s:
                    raise RunError(cut.retries.abort_message(cut.title, self._time_factor))
