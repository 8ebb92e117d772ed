"""Matching algorithms that fit pairs of GPUs to the GPUs' ports."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import count

from stepwire.emulator.graph.trunk import Pair

Loads = Mapping[Pair, float]


def ports_used(circuits: Mapping[Pair, int]) -> Counter[int]:
    used: Counter[int] = Counter()
    for (a, b), width in circuits.items():
        used[a] += width
        used[b] += width
    return used


def ports_needed(pairs: Iterable[Pair]) -> int:
    """The ports that the busiest GPU needs if each pair gets one circuit."""
    return max(ports_used(dict.fromkeys(pairs, 1)).values(), default=0)


def added(*some: Loads) -> dict[Pair, float]:
    total: dict[Pair, float] = {}
    for loads in some:
        for pair, load in loads.items():
            total[pair] = total.get(pair, 0) + load
    return total


def heaviest_first(loads: Loads) -> list[Pair]:
    return sorted(loads, key=lambda pair: (-loads[pair], pair))


def fill(loads: Loads, ports: int, first: Iterable[Pair] = ()) -> dict[Pair, int]:
    """A circuit for each of `first`, then for each pair that still fits. Spare ports widen the most loaded.

    >>> fill({(0, 1): 3, (0, 2): 1}, ports=4)
    {(0, 1): 3, (0, 2): 1}
    """
    circuits = dict.fromkeys(first, 1)
    used = ports_used(circuits)

    def grow(pair: Pair) -> bool:
        fits = used[pair[0]] < ports and used[pair[1]] < ports
        if fits:
            circuits[pair] = circuits.get(pair, 0) + 1
            used.update(pair)
        return fits

    for pair in heaviest_first(loads):
        if pair not in circuits:
            grow(pair)
    queue = [(-loads.get(pair, 0), pair) for pair in circuits]
    heapify(queue)
    while queue:
        _, pair = heappop(queue)
        if grow(pair):
            heappush(queue, (-loads.get(pair, 0) / circuits[pair], pair))
    return circuits


def round_robin(gpus: Sequence[int]) -> list[list[Pair]]:
    """Every pair once, in the fewest matchings: the circle method of tournaments.

    >>> round_robin([0, 1, 2, 3])
    [[(0, 3), (1, 2)], [(1, 3), (0, 2)], [(2, 3), (0, 1)]]
    """
    turning = len(gpus) - 1 + len(gpus) % 2
    matchings = []
    for turn in range(turning if len(gpus) > 1 else 0):
        seats = [(turn, turning), *(((turn + i) % turning, (turn - i) % turning) for i in range(1, turning // 2 + 1))]
        matchings.append([(gpus[min(both)], gpus[max(both)]) for both in seats if max(both) < len(gpus)])
    return matchings


def _first_fit(loads: Loads) -> list[list[Pair]]:
    matchings: dict[int, list[Pair]] = {}
    taken: set[tuple[int, int]] = set()
    for a, b in heaviest_first(loads):
        colour = next(c for c in count() if (a, c) not in taken and (b, c) not in taken)
        taken |= {(a, colour), (b, colour)}
        matchings.setdefault(colour, []).append((a, b))
    return list(matchings.values())


def side_by_side(rails: Iterable[list[list[Pair]]]) -> list[list[Pair]]:
    """Merge the rails' matchings. Each rail has its own switch, so their nth matchings can be up together."""
    merged: dict[int, list[Pair]] = {}
    for matchings in rails:
        for index, matching in enumerate(matchings):
            merged.setdefault(index, []).extend(matching)
    return list(merged.values())


def group_by_ports(matchings: Sequence[Sequence[Pair]], loads: Loads, ports: int) -> list[dict[Pair, int]]:
    """Group matchings into sets of circuits, one matching for each port.

    A smaller last set shares out the spare ports.
    """
    waves = (matchings[first : first + ports] for first in range(0, len(matchings), ports))
    return [fill({pair: loads[pair] for matching in wave for pair in matching}, ports) for wave in waves]


def decompose(loads: Loads, rails: Sequence[Sequence[int]], ports: int) -> list[dict[Pair, int]]:
    """Sets of circuits that serve every pair once.

    Matchings of similar load share a set, so the ports finish together.
    """

    def weight(matching: list[Pair]) -> float:
        return max(loads[pair] for pair in matching)

    involved = {gpu for pair in loads for gpu in pair}
    circles = side_by_side(round_robin([gpu for gpu in rail if gpu in involved]) for rail in rails)
    wanted = [kept for matching in circles if (kept := [pair for pair in matching if pair in loads])]
    # The circle is best for even all-to-all, and first fit for sparse or skewed demands.
    plans = (
        group_by_ports(sorted(each, key=weight, reverse=True), loads, ports) for each in (wanted, _first_fit(loads))
    )
    return min(plans, key=lambda waves: (sum(max(loads[p] / n for p, n in wave.items()) for wave in waves), len(waves)))
