"""`static`: circuits that are chosen once, from the whole plan's traffic."""

from stepwire.emulator.circuits.matchings import Loads, added, fill, heaviest_first, ports_needed
from stepwire.emulator.circuits.policies.demand_aware import demand_aware
from stepwire.emulator.circuits.policy import Demand, Fixed
from stepwire.emulator.graph.trunk import Pair


def static(demand: Demand) -> Fixed:
    """Fixed circuits, as in TopoOpt. Where the ports cannot join every pair, a ring keeps each rail connected."""
    loads = added(*(each.bytes for phase in demand.phases for each in phase.rounds))
    if demand.routing:
        return demand_aware(demand, loads)
    if ports_needed(loads) <= demand.ports or demand.ports < 2:
        return Fixed(fill(loads, demand.ports))
    rings = [pair for rail in demand.rails for pair in _ring({p: load for p, load in loads.items() if p[0] in rail})]
    return Fixed(fill(loads, demand.ports, first=rings))


def _ring(loads: Loads) -> list[Pair]:
    """A ring through every GPU that has traffic, using the heaviest pairs where it can."""
    chain_at = {gpu: [gpu] for pair in loads for gpu in pair}  # by the GPUs at the ends of chains
    for a, b in heaviest_first(loads):
        if a in chain_at and b in chain_at and chain_at[a] is not chain_at[b]:
            left = chain_at.pop(a)
            right = chain_at.pop(b)
            chain = (left if left[-1] == a else left[::-1]) + (right if right[0] == b else right[::-1])
            chain_at[chain[0]] = chain
            chain_at[chain[-1]] = chain
    order = [gpu for end, chain in chain_at.items() if end == chain[0] for gpu in chain]
    return sorted({(min(both), max(both)) for both in zip(order, order[1:] + order[:1], strict=True)})
