"""`bma`: deterministic online b-matching, after "Online Dynamic B-Matching" (arXiv 2006.10692)."""

from collections import Counter, defaultdict
from collections.abc import Callable

from stepwire.emulator.circuits.policies.b_matching import OnlineMatching, replayed
from stepwire.emulator.circuits.policy import Demand, Phased
from stepwire.emulator.graph.trunk import Pair


class Bma(OnlineMatching):
    """A pair is saturated once it has paid for adding and removing a circuit."""

    def __init__(self, b: int, alpha: float, length: Callable[[int, int], float]) -> None:
        super().__init__(b, alpha, length)
        self._paid: Counter[Pair] = Counter()
        self._pairs: dict[int, set[Pair]] = defaultdict(set)  # of each GPU, that have paid anything

    def _is_saturated(self, pair: Pair) -> bool:
        return self._paid[pair] == 2 * self._worth(pair)

    def _learn(self, pair: Pair) -> None:
        if self.has(pair):
            return
        self._paid[pair] += 1
        for gpu in pair:
            self._pairs[gpu].add(pair)
        if self._is_saturated(pair):
            for gpu in pair:
                if sum(1 for other in self._pairs[gpu] - {pair} if self._is_saturated(other)) >= self._b:
                    for each in self._pairs.pop(gpu):
                        del self._paid[each]
        if self._is_saturated(pair):
            for gpu in pair:
                if len(self.circuits[gpu]) == self._b:
                    self._remove(next(other for other in self.circuits[gpu] if not self._is_saturated(other)))
            self._add(pair)


def bma(demand: Demand) -> Phased:
    return replayed(demand, Bma)
