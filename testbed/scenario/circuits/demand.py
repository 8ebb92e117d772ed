"""A plan's traffic, as a circuit policy sees it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from math import inf
from typing import NamedTuple

from stepwire.emulator.circuits.policy import Demand, PacketNetwork, PathWeights, Phase, Round, Wait
from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.emulator.graph.trunk import Pair
from stepwire.errors import SettingError
from stepwire.testbed.scenario import budgets
from stepwire.workloads.actions.expansion import is_native, is_plain_send, rounds_by_group, rounds_of
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Compute, Plan

Group = tuple[int, ...]


class PairTraffic(NamedTuple):
    src: int
    dst: int
    messages: float
    ends: tuple[int, int] | None  # of the circuit that it needs


@dataclass
class Traffic:
    """One collective on one group."""

    index: int
    task: Collective
    group: Group
    legs: list[list[PairTraffic]] = field(default_factory=list)  # by round
    rounds: list[Round] = field(default_factory=list)  # those for the packet network have no bytes


def pair_of(a: int, b: int) -> Pair:
    return (a, b) if a < b else (b, a)


def leaves_its_site(traffic: Traffic, routing: CircuitRouting) -> bool:
    return routing.remote(min(traffic.group), max(traffic.group))


def _pairs_in(rounds: Rounds, ranks: int) -> int:
    senders = range(1 if rounds.rotates else ranks)
    return sum(1 for position in senders for _ in rounds.peers(position)) * ranks // len(senders)


def _pairs(plan: Plan) -> int:
    """Each sender and receiver count once in each round of each collective."""
    total = 0
    for task, count in plan.distinct_collectives:
        by_list: dict[int, int] = {}
        for group, each in zip(task.groups.members, rounds_by_group(task), strict=True):
            if id(each) not in by_list:
                by_list[id(each)] = sum(_pairs_in(rounds, len(group)) for rounds in each)
            total += count * by_list[id(each)]
    return total


def has_many_pairs(plan: Plan) -> bool:
    return _pairs(plan) > budgets.QUICK_CIRCUIT_PAIRS


def _first_traffic(
    index: int, task: Collective, group: Group, routing: CircuitRouting, ranks: int, below_bytes: int
) -> Traffic:
    traffic = Traffic(index, task, group)
    native = is_native(task)
    may_take_circuits = not (native and leaves_its_site(traffic, routing))
    loads: Counter[tuple[int, int]] = Counter()
    nodes = task.nodes(group)
    for rounds in rounds_of(task, group):
        if not (native and traffic.legs):  # gloo's own is one round: nothing can come between its parts
            traffic.legs.append([])
            loads = Counter()
        for position, src in enumerate(nodes):
            for peer, share in rounds.messages(position):
                dst = nodes[peer]
                ends = routing.crossing(src, dst) if max(src, dst) < ranks else None
                traffic.legs[-1].append(PairTraffic(src, dst, inf if native else rounds.count, ends))
                if ends and rounds.size >= below_bytes and may_take_circuits:
                    loads[ends] += round(share * rounds.size * rounds.count) or 1
        heavier = {pair_of(a, b): float(max(load, loads[b, a])) for (a, b), load in loads.items()}
        traffic.rounds[len(traffic.legs) - 1 :] = [Round(heavier, together=native or rounds.count * rounds.depth > 1)]
    return traffic


def traffic_of(plan: Plan, routing: CircuitRouting, below_bytes: int) -> Iterator[Traffic]:
    """Alike collectives share their lists of legs and rounds."""
    if _pairs(plan) > budgets.MAX_CIRCUIT_PAIRS:
        problem = f"the workload has over {budgets.MAX_CIRCUIT_PAIRS:,} pairs and rounds to give circuits to"
        raise SettingError("servers", f"{problem}; use fewer servers or micro-batches, or a job that can be folded")
    known: dict[object, Traffic] = {}
    for index, task in enumerate(plan.tasks):
        if isinstance(task, Collective):
            for group in task.groups.members:
                key = task.pattern, task.size_bytes, group
                if key not in known:
                    known[key] = _first_traffic(index, task, group, routing, plan.ranks, below_bytes)
                yield Traffic(index, task, group, known[key].legs, known[key].rounds)


def _latest(waits: Sequence[Wait], then_s: float = 0.0) -> Wait:
    after: dict[int, float] = {}
    for phase, gap_s in (each for wait in waits for each in wait.after.items()):
        after[phase] = max(after.get(phase, 0.0), gap_s + then_s)
    return Wait(max((wait.start_s for wait in waits), default=0.0) + then_s, after)


def waits_of(plan: Plan) -> list[Wait]:
    """For each collective and group, in the order of `traffic_of`. Only a blocking send holds up its sender."""
    waits: list[Wait] = []
    of_task: dict[tuple[int, int], Wait] = {}
    of_stream: dict[tuple[int, int], Wait] = {}
    for index, task in enumerate(plan.tasks):
        for group in task.groups.members:
            ready = {
                rank: [
                    wait
                    for wait in (of_stream.get((task.stream, rank)), *(of_task.get((i, rank)) for i in task.after))
                    if wait
                ]
                for rank in group
            }
            if isinstance(task, Compute) and task.from_start:
                ends = {rank: _latest([*own, Wait(task.duration_s, {})]) for rank, own in ready.items()}
            elif isinstance(task, Compute):
                ends = {rank: _latest(own, task.duration_s) for rank, own in ready.items()}
            else:
                ends = dict.fromkeys(group, Wait(0.0, {len(waits): 0.0}))
                if is_plain_send(task) and not (task.signals or task.meets):
                    ends[group[0]] = _latest(ready[group[0]], task.wait_s)
                waits.append(_latest([wait for own in ready.values() for wait in own], task.wait_s))
            for rank, end in ends.items():
                of_task[index, rank] = end
                of_stream[task.stream, rank] = end
    return waits


def _packet_network(fabric: Fabric, routing: CircuitRouting) -> PacketNetwork:
    def hops(src: int, dst: int) -> float:
        links = (fabric.links[hop >> 1] for hop in routing.by_packet(fabric, src, dst))
        return sum(1.0 if max(link.a, link.b) < fabric.gpus else 0.5 for link in links)

    own = (link for link in fabric.links if link.role is LinkRole.PACKET and link.a < fabric.gpus)
    return PacketNetwork(min(link.properties.rate_bps for link in own), cache(hops))


def demand_of(traffics: Sequence[Traffic], settings: OcsSettings, fabric: Fabric, plan: Plan, warmup: int) -> Demand:
    switches = fabric.switches
    routing = fabric.routing
    ocs = settings.ocs
    assert switches and isinstance(routing, CircuitRouting)
    packet = _packet_network(fabric, routing) if settings.packet else None
    weights = None
    if packet and settings.routing:
        weight = packet.rate_bps / switches.port_bps if ocs.circuit_weight is None else ocs.circuit_weight
        weights = PathWeights(weight, ocs.max_changes if settings.routing == "mixed" else 0)
    return Demand(
        [Phase(traffic.task.name, traffic.rounds) for traffic in traffics],
        routing.rails(fabric.gpus),
        switches.ports,
        port_bps=switches.port_bps,
        dark_s=switches.dark_s,
        packet=packet,
        routing=weights,
        request_bytes=ocs.request,
        warmup=warmup,
        seed=fabric.seed,
        waits=cache(partial(waits_of, plan)),
    )
