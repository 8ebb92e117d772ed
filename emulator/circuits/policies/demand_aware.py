"""Fixed circuits that give a demand its lightest paths over circuits and a packet network.

The best choice is intractable even on a hypercube (Kutner and Stewart, arXiv 2401.13359), so beyond ten GPUs or one
port circuits are added greedily.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from stepwire.emulator.circuits.matchings import Loads, fill
from stepwire.emulator.circuits.policy import Demand, Fixed
from stepwire.emulator.graph.trunk import Pair
from stepwire.units import format_decimal_size

Weights = NDArray[np.float64]  # of the lightest path between each two GPUs
_EXHAUSTIVE_GPUS = 10
_MAX_GPUS = 128
# For each circuit that is added, so many are tried by an estimate, and the best few of those exactly.
_TRIED = 512
_TRIED_EXACTLY = 4


def _then(first: Weights, second: Weights) -> Weights:
    return np.asarray((first[:, :, None] + second[None]).min(axis=1))


def _with_edge(weights: Weights, pair: Pair, weight: float) -> Weights:
    through = weights[:, pair[0], None] + weight + weights[None, pair[1]]
    return np.asarray(np.minimum(weights, np.minimum(through, through.T)))


def matchings(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """
    >>> sum(1 for _ in matchings(list(combinations(range(8), 2))))
    764
    """
    yield []
    for at, pair in enumerate(pairs):
        apart = [other for other in pairs[at + 1 :] if not set(other) & set(pair)]
        yield from ([pair, *rest] for rest in matchings(apart))


class _Paths:
    def __init__(self, demand: Demand, loads: Loads) -> None:
        assert demand.packet and demand.routing
        gpus = range(sum(map(len, demand.rails)))
        self._routing = demand.routing
        self._static = np.array([[demand.packet.hops(a, b) if a != b else 0.0 for b in gpus] for a in gpus])
        self._ends = tuple(np.array(list(loads)).T)
        self._sizes = np.array(list(loads.values()))

    def weights(self, circuits: Sequence[Pair]) -> Weights:
        changes = self._routing.changes
        weights = self._static if changes is None else np.where(self._static == 0, 0.0, np.inf)
        for pair in circuits:
            weights = _with_edge(weights, pair, self._routing.circuit)
        if changes is None:
            return weights
        by_circuit = weights  # the lightest paths that end on a circuit
        by_packet = self._static  # and those that end on the packet network
        for _ in range(min(changes, len(weights))):
            by_circuit, by_packet = _then(by_packet, weights), _then(by_circuit, self._static)
        return np.asarray(np.minimum(by_circuit, by_packet))

    def cost(self, circuits: Sequence[Pair]) -> float:
        return float(self.weights(circuits)[self._ends] @ self._sizes)

    def most_promising(self, circuits: Sequence[Pair], pairs: Sequence[Pair], loads: Loads) -> list[Pair]:
        """By what each would save if paths could change to it freely, and by what its own pair would save."""
        weights = self.weights(circuits)
        src, dst = self._ends
        circuit = self._routing.circuit
        by_own = sorted(pairs, key=lambda pair: (circuit - weights[pair]) * loads.get(pair, 0))

        def cost(pair: Pair) -> float:
            through = np.minimum(*(weights[a, src] + weights[b, dst] for a, b in (pair, pair[::-1]))) + circuit
            return float(np.minimum(through, weights[src, dst]) @ self._sizes)

        return sorted(by_own[:_TRIED], key=cost)[:_TRIED_EXACTLY] + by_own[:_TRIED_EXACTLY]


def _greedy(paths: _Paths, pairs: list[Pair], loads: Loads, ports: int) -> list[Pair]:
    circuits: list[Pair] = []
    used: Counter[int] = Counter()
    while pairs:
        best = min(paths.most_promising(circuits, pairs, loads), key=lambda pair: paths.cost([*circuits, pair]))
        if paths.cost([*circuits, best]) >= paths.cost(circuits):
            break
        circuits.append(best)
        used.update(best)
        pairs = [pair for pair in pairs if pair != best and max(used[gpu] for gpu in pair) < ports]
    return circuits


def demand_aware(demand: Demand, loads: Loads) -> Fixed:
    gpus = sum(map(len, demand.rails))
    if gpus > _MAX_GPUS:
        raise ValueError(f"`routing` chooses circuits for at most {_MAX_GPUS} GPUs; use fewer, or a policy of your own")
    if not loads:
        return Fixed({})
    paths = _Paths(demand, loads)
    pairs = [pair for rail in demand.rails for pair in combinations(rail, 2)]
    exhaustive = gpus <= _EXHAUSTIVE_GPUS and demand.ports == 1
    chosen = (
        min(matchings(pairs), key=lambda each: (paths.cost(each), len(each)))
        if exhaustive
        else _greedy(paths, pairs, loads, demand.ports)
    )
    circuits = fill(loads, demand.ports, first=chosen)
    after, before = (format_decimal_size(paths.cost(each)) for each in (list(circuits), []))
    how = "the best" if exhaustive else "chosen greedily"
    return Fixed(
        circuits, f"The circuits are {how}: bytes × path weight comes to {after}, and to {before} without them."
    )
