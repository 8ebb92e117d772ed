"""`r-bma`: randomised online b-matching, after arXiv 2209.01863. Each GPU runs the marking algorithm of paging."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from random import Random

from stepwire.emulator.circuits.policies.b_matching import OnlineMatching, replayed
from stepwire.emulator.circuits.policy import Demand, Phased
from stepwire.emulator.graph.trunk import Pair


class RandomisedBma(OnlineMatching):
    """A circuit exists while both of its ends have it in their caches."""

    def __init__(self, seed: int, b: int, alpha: float, length: Callable[[int, int], float]) -> None:
        super().__init__(b, alpha, length)
        self._random = Random(seed)
        self._requests: Counter[Pair] = Counter()
        self._caches: dict[int, dict[Pair, bool]] = defaultdict(dict)  # whether each entry is marked

    def _learn(self, pair: Pair) -> None:
        self._requests[pair] += 1
        if self._requests[pair] % self._worth(pair):
            return
        for cache in (self._caches[gpu] for gpu in pair):
            if pair not in cache and len(cache) == self._b:
                self._evict(cache)
            cache[pair] = True
        if not self.has(pair):
            self._add(pair)

    def _evict(self, cache: dict[Pair, bool]) -> None:
        if all(cache.values()):
            cache.update(dict.fromkeys(cache, False))
        evicted = self._random.choice([pair for pair, marked in cache.items() if not marked])
        del cache[evicted]
        if self.has(evicted):
            self._remove(evicted)


def r_bma(demand: Demand) -> Phased:
    return replayed(demand, partial(RandomisedBma, demand.seed))
