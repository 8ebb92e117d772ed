"""The built-in circuit policies."""

from collections import defaultdict

from stepwire.emulator.circuits.matchings import (
    Loads,
    added,
    decompose,
    fill,
    group_by_ports,
    heaviest_first,
    ports_needed,
    round_robin,
    side_by_side,
)
from stepwire.emulator.circuits.policy import Circuits, Cycle, Demand, Fixed, Phase, Phased, Policy
from stepwire.emulator.graph.trunk import Pair


def static(demand: Demand) -> Fixed:
    """Fixed circuits, as in TopoOpt. Where the ports cannot join every pair, a ring keeps each rail connected."""
    loads = added(*(each.bytes for phase in demand.phases for each in phase.rounds))
    if ports_needed(loads) <= demand.ports or demand.ports < 2:
        return Fixed(fill(loads, demand.ports))
    rings = [pair for rail in demand.rails for pair in _ring({p: load for p, load in loads.items() if p[0] in rail})]
    return Fixed(fill(loads, demand.ports, first=rings))


def _ring(loads: Loads) -> list[Pair]:
    """A ring through every GPU that has traffic, using the heaviest pairs where it can."""
    chain_at = {gpu: [gpu] for pair in loads for gpu in pair}  # by the GPUs at the ends of chains
    for a, b in heaviest_first(loads):
        if a in chain_at and b in chain_at and chain_at[a] is not chain_at[b]:
            left, right = chain_at.pop(a), chain_at.pop(b)
            chain = (left if left[-1] == a else left[::-1]) + (right if right[0] == b else right[::-1])
            chain_at[chain[0]] = chain_at[chain[-1]] = chain
    order = [gpu for end, chain in chain_at.items() if end == chain[0] for gpu in chain]
    return sorted({(min(both), max(both)) for both in zip(order, order[1:] + order[:1], strict=True)})


def _stages(phase: Phase, demand: Demand) -> list[Circuits]:
    """The fewest circuit sets for a phase. Consecutive rounds share a set while their pairs fit the ports together."""
    stages: list[Circuits] = []
    shared: Loads = {}
    for each in phase.rounds:
        if shared and ports_needed(added(shared, each.bytes)) > demand.ports:
            stages.append(fill(shared, demand.ports))
            shared = {}
        if each.together or ports_needed(each.bytes) <= demand.ports:
            shared = added(shared, each.bytes)
        else:
            stages += decompose(each.bytes, demand.rails, demand.ports)
    return stages + ([fill(shared, demand.ports)] if shared else [])


def on_demand(demand: Demand) -> Phased:
    """Photonic rails (Ding et al., 2025): switch when the whole group is about to start a phase."""
    return Phased([_stages(phase, demand) for phase in demand.phases])


def provisioned(demand: Demand) -> Phased:
    """The same circuits as `on_demand`, switched as soon as the previous phase has finished with the old ones."""
    return Phased(on_demand(demand).stages, ahead=True)


def rotor(demand: Demand) -> Cycle:
    """RotorNet (Mellette et al., 2017): every matching in turn, whatever the demand."""
    matchings = side_by_side(round_robin(rail) for rail in demand.rails)
    return Cycle(group_by_ports(matchings, defaultdict(lambda: 1.0), demand.ports))


POLICIES: dict[str, Policy] = {"static": static, "on-demand": on_demand, "provisioned": provisioned, "rotor": rotor}
