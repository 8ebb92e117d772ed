"""Paths over circuits that never change: chains of circuits, or the lightest over circuits and a packet network."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from heapq import heappop, heappush
from itertools import count, islice, pairwise

from stepwire.emulator.circuits.policy import Demand
from stepwire.emulator.graph.fabric import Route
from stepwire.emulator.graph.trunk import Pair, Trunk
from stepwire.testbed.scenario.circuits.demand import pair_of

Legs = tuple[Trunk | Route, ...]  # trunks and stretches of the packet network, each turned the way that it is crossed


def forwarded(trunks: Mapping[Pair, Trunk], loads: Counter[Pair]) -> dict[Pair, Legs]:
    """For each pair that can be reached, the least loaded of its shortest chains of trunks."""
    import networkx

    graph = networkx.Graph(list(trunks))
    carried: Counter[Pair] = Counter()
    found: dict[Pair, Legs] = {}
    for (a, b), load in sorted(loads.items(), key=lambda item: (item[0] not in trunks, -item[1])):
        if a in graph and b in graph and networkx.has_path(graph, a, b):
            chains = (list(pairwise(path)) for path in islice(networkx.all_shortest_paths(graph, a, b), 16))
            best = min(chains, key=lambda chain: max(carried[pair_of(*e)] / trunks[pair_of(*e)].width for e in chain))
            carried.update({pair_of(*ends): load for ends in best})
            found[a, b] = tuple(trunks[pair_of(*ends)].turned(ends[0]) for ends in best)
    return found


def busiest_s(legs: Mapping[Pair, Legs], loads: Counter[Pair], demand: Demand) -> float:
    """What the busiest trunk or packet port needs, if the pairs that have no legs take the packet network."""
    assert demand.packet
    times_s: defaultdict[Pair | int, float] = defaultdict(float)
    for pair, load in loads.items():
        for trunk in legs.get(pair, ()):
            if isinstance(trunk, Trunk):
                times_s[pair_of(*trunk.pair)] += 8 * load / (trunk.width * demand.port_bps)
        if pair not in legs:
            for gpu in pair:
                times_s[gpu] += 8 * load / demand.packet.rate_bps
    return max(times_s.values(), default=0.0)


def _lightest_from(src: int, trunks: Mapping[int, list[Trunk]], demand: Demand) -> dict[int, tuple[Trunk | Pair, ...]]:
    """Dijkstra's search over a GPU, the kind of link by which it was reached, and the changes of kind so far.

    Of two paths that weigh the same, the one with fewer hops of the packet network wins.
    """
    assert demand.packet and demand.routing
    gpus = sum(map(len, demand.rails))
    most = demand.routing.changes
    order = count()
    waiting: list[tuple[float, float, int, int, int, tuple[Trunk | Pair, ...]]] = [(0.0, 0.0, next(order), src, 0, ())]
    found: dict[int, tuple[Trunk | Pair, ...]] = {}
    seen: set[tuple[int, bool, int]] = set()
    while waiting:
        weight, hops, _, gpu, changes, legs = heappop(waiting)
        by_circuit = bool(legs) and isinstance(legs[-1], Trunk)
        state = (gpu, by_circuit, 0 if most is None else changes)
        if state in seen or (most is not None and changes > most):
            continue
        seen.add(state)
        found.setdefault(gpu, legs)
        for trunk in trunks.get(gpu, ()):
            changed = changes + 1 if legs and not by_circuit else changes
            heappush(waiting, (weight + demand.routing.circuit, hops, next(order), trunk.b, changed, (*legs, trunk)))
        for other in range(gpus):
            if other != gpu and (by_circuit or not legs):
                more = demand.packet.hops(gpu, other)
                changed = changes + 1 if legs else 0
                heappush(waiting, (weight + more, hops + more, next(order), other, changed, (*legs, (gpu, other))))
    return found


def lightest(
    trunks: Iterable[Trunk], pairs: Iterable[Pair], demand: Demand, by_packet: Callable[[int, int], Route]
) -> dict[Pair, Legs]:
    """For each pair whose lightest path has a circuit."""
    at: defaultdict[int, list[Trunk]] = defaultdict(list)
    known: dict[int, dict[int, tuple[Trunk | Pair, ...]]] = {}
    found = {}
    for trunk in (each.turned(gpu) for each in trunks for gpu in each.pair):
        at[trunk.a].append(trunk)
    for a, b in pairs:
        if a not in known:
            known[a] = _lightest_from(a, at, demand)
        if any(isinstance(leg, Trunk) for leg in known[a][b]):
            found[a, b] = tuple(leg if isinstance(leg, Trunk) else by_packet(*leg) for leg in known[a][b])
    return found
