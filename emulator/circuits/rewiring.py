"""Shares circuits out among a rail's switches so that the fewest are torn down, after arXiv 2305.04550."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count

from stepwire.emulator.circuits.matchings import ports_used
from stepwire.emulator.graph.trunk import Pair

Counts = Mapping[Pair, int]
_MAX_TRIES = 200_000


class NoRoomError(ValueError):
    """The circuits cannot be shared out among the switches."""


def _on_the_first(wanted: Counts, present: tuple[Counts, Counts], ports: tuple[int, int], left: set[int]) -> Counts:
    """How many of each pair's circuits go on the first of two switches, as a minimum-cost flow from `left`.

    A pair's nth circuit there saves one that is up on the first, or costs one that is up on the second.
    """
    import networkx

    graph = networkx.MultiDiGraph([("sink", "source")])
    demands: Counter[object] = Counter()
    for pair, circuits in wanted.items():
        for nth in range(circuits):
            saves = nth < present[0].get(pair, 0)
            costs = nth >= circuits - present[1].get(pair, 0)
            weight = int(costs) - int(saves)
            graph.add_edge(*(pair if pair[0] in left else pair[::-1]), capacity=1, weight=weight)
    for gpu, circuits in ports_used(wanted).items():
        least = max(circuits - ports[1], 0)
        start, end = ("source", gpu) if gpu in left else (gpu, "sink")
        graph.add_edge(start, end, capacity=ports[0] - least)
        demands[start] += least
        demands[end] -= least
    networkx.set_node_attributes(graph, demands, "demand")
    flows = networkx.network_simplex(graph)[1]
    return {(a, b): sum((flows[a][b] if a in left else flows[b][a]).values()) for a, b in wanted}


def _by_halves(wanted: Counts, present: Sequence[Counts], ports: int, left: set[int]) -> list[Counts]:
    if len(present) == 1 or not wanted:
        return [wanted] * len(present)
    halves = present[: len(present) // 2], present[len(present) // 2 :]
    first, second = (sum(map(Counter, half), Counter[Pair]()) for half in halves)
    chosen = Counter(_on_the_first(wanted, (first, second), (ports * len(halves[0]), ports * len(halves[1])), left))
    return _by_halves(+chosen, halves[0], ports, left) + _by_halves(Counter(wanted) - chosen, halves[1], ports, left)


def _by_search(wanted: Counts, present: Sequence[Counts], ports: int) -> list[Counts]:
    """Any way that fits. Each circuit tries first the switches that already have it."""
    circuits = sorted(Counter(wanted).elements())
    placed = [Counter[Pair]() for _ in present]
    used: Counter[tuple[int, int]] = Counter()
    untried: list[list[int]] = []
    chosen: list[int] = []
    for tries in count():
        if len(chosen) == len(circuits):
            break
        pair = circuits[len(chosen)]
        if len(untried) == len(chosen):
            free = (n for n in range(len(present)) if all(used[n, gpu] < ports for gpu in pair))
            untried.append(sorted(free, key=lambda n: (present[n].get(pair, 0) > placed[n][pair], -n)))
        if untried[-1]:
            switch = untried[-1].pop()
            chosen.append(switch)
            placed[switch][pair] += 1
            used.update((switch, gpu) for gpu in pair)
        elif chosen and tries < _MAX_TRIES:
            untried.pop()
            switch = chosen.pop()
            pair = circuits[len(chosen)]
            placed[switch][pair] -= 1
            used.subtract((switch, gpu) for gpu in pair)
        else:
            raise NoRoomError
    return [+each for each in placed]


def least_rewiring(wanted: Counts, present: Sequence[Counts], ports: int) -> list[Counts]:
    """The circuits for each switch, given those that are up on each, and a GPU's ports on one.

    The answer is the best for two switches, where the circuits join two sides. Raises `NoRoomError`.
    """
    import networkx

    graph = networkx.Graph(list(wanted))
    placed = [dict[Pair, int]() for _ in present]
    for gpus in networkx.connected_components(graph):
        own = {pair: circuits for pair, circuits in wanted.items() if pair[0] in gpus}
        part = graph.subgraph(gpus)
        if networkx.is_bipartite(part):
            found = _by_halves(own, present, ports, networkx.bipartite.sets(part)[0])
        else:
            found = _by_search(own, present, ports)
        for each, circuits in zip(placed, found, strict=True):
            each |= circuits
    return list(placed)
