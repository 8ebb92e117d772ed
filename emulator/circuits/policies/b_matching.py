"""Online b-matching: what `bma` and `r-bma` share. A plan is replayed as requests of a fixed size."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import ceil

from stepwire.emulator.circuits.policy import Circuits, Demand, Phased, Round
from stepwire.emulator.graph.trunk import Pair
from stepwire.units import format_decimal_size

_USUAL_ALPHA = 8
_USUAL_REQUESTS = 100_000
_MAX_REQUESTS = 2_000_000  # in an iteration
_MAX_REPLAYS = 3


class OnlineMatching(ABC):
    """A request costs its path's `length`, or nothing over a circuit. Adding or removing a circuit costs `alpha`."""

    def __init__(self, b: int, alpha: float, length: Callable[[int, int], float]) -> None:
        self._b = b
        self._alpha = alpha
        self._length = length
        self.circuits: dict[int, dict[Pair, None]] = defaultdict(dict)  # of each GPU, oldest first
        self.removed: list[Pair] = []
        self.cost = 0.0

    def has(self, pair: Pair) -> bool:
        return pair in self.circuits[pair[0]]

    def serve(self, pair: Pair) -> bool:
        """Returns whether the request went over a circuit."""
        free = self.has(pair)
        self.cost += 0 if free else self._length(*pair)
        self._learn(pair)
        return free

    @abstractmethod
    def _learn(self, pair: Pair) -> None:
        """Change the circuits, once a request has been served."""

    def _worth(self, pair: Pair) -> int:
        """The requests that cost as much as one change."""
        return max(ceil(self._alpha / self._length(*pair) - 1e-9), 1)

    def _add(self, pair: Pair) -> None:
        self.cost += self._alpha
        for gpu in pair:
            self.circuits[gpu][pair] = None

    def _remove(self, pair: Pair) -> None:
        self.cost += self._alpha
        self.removed.append(pair)
        for gpu in pair:
            del self.circuits[gpu][pair]


def _request_bytes(demand: Demand, dark_bytes: float) -> float:
    total = sum(size for phase in demand.phases for each in phase.rounds for size in each.bytes.values())
    size = demand.request_bytes or max(dark_bytes / _USUAL_ALPHA, total / _USUAL_REQUESTS, 1)
    if total / size > _MAX_REQUESTS:
        raise ValueError(f"the plan has over {_MAX_REQUESTS:,} requests; give a larger `request`")
    return size


def _in_turn(counts: Counter[Pair]) -> Iterator[Pair]:
    while counts:
        yield from counts
        counts = Counter({pair: count - 1 for pair, count in counts.items() if count > 1})


def _circuits_for(each: Round, matching: OnlineMatching, left: dict[Pair, float], size: float) -> Circuits:
    """A message cannot be split. It takes a circuit that served at least half of its requests, and is still there."""
    counts: Counter[Pair] = Counter()
    for pair, pair_bytes in each.bytes.items():
        whole, left[pair] = divmod(left.get(pair, 0.0) + pair_bytes, size)
        counts[pair] = int(whole)
    free = Counter(pair for pair in _in_turn(+counts) if matching.serve(pair))
    return {pair: 1 for pair in each.bytes if matching.has(pair) and 2 * free[pair] >= counts[pair]}


def replayed(demand: Demand, make: Callable[[int, float, Callable[[int, int], float]], OnlineMatching]) -> Phased:
    """The schedule of the first iteration after the warm-up. Each circuit is set up when it is first used."""
    assert demand.packet
    dark_bytes = demand.dark_s * demand.port_bps / 8
    left: dict[Pair, float] = {}
    size = _request_bytes(demand, dark_bytes)
    matching = make(demand.ports, dark_bytes / size, demand.packet.hops)
    for _ in range(min(demand.warmup, _MAX_REPLAYS) + 1):
        stages = []
        dropped = []
        matching.cost = 0.0
        for phase in demand.phases:
            matching.removed = []
            stages.append([_circuits_for(each, matching, left, size) for each in phase.rounds])
            dropped.append(matching.removed)
    note = (
        f"With requests of {format_decimal_size(size)}, a change of circuit costs as much as {dark_bytes / size:.3g} "
        f"hops of one. By that measure the policy pays {matching.cost:,.6g} in an iteration."
    )
    return Phased(stages, rounds=[range(len(each)) for each in stages], dropped=dropped, note=note)
