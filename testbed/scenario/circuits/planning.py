"""Turns a policy's schedule into a timetable, and assigns every message to circuits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import inf
from typing import NamedTuple

from stepwire.emulator.circuits import rotor
from stepwire.emulator.circuits.matchings import ports_needed
from stepwire.emulator.circuits.policy import Circuits, Cycle, Demand, Fixed, Phased, Round
from stepwire.emulator.circuits.rewiring import NoRoomError
from stepwire.emulator.circuits.timetable import CircuitSet, Timetable, assign_ports
from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.faults.effects import Effect, worst_on_circuits
from stepwire.emulator.graph.fabric import CircuitSwitches, Fabric
from stepwire.emulator.graph.trunk import Pair, Trunk
from stepwire.errors import SettingError
from stepwire.testbed.scenario.circuits.demand import Traffic, demand_of, leaves_its_site, pair_of, traffic_of
from stepwire.testbed.scenario.circuits.fixed import Legs, busiest_s, forwarded, lightest
from stepwire.testbed.scenario.circuits.schedule import schedule_for
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.plan.tasks import Plan


class CircuitAssignment(NamedTuple):
    """How one rank's messages to another travel in one round. With no legs, they stay in their server."""

    legs: Legs = ()
    stage: int | None = None  # which they wait for
    packet: bool = False  # by the packet network alone

    @property
    def trunks(self) -> list[Trunk]:
        return [leg for leg in self.legs if isinstance(leg, Trunk)]

    @property
    def back(self) -> "CircuitAssignment":
        legs = (
            leg.turned(leg.b) if isinstance(leg, Trunk) else tuple(hop ^ 1 for hop in leg[::-1]) for leg in self.legs
        )
        return self._replace(legs=tuple(legs)[::-1])


@dataclass(frozen=True)
class CircuitPlan:
    timetable: Timetable
    # For a task, a sender and a receiver: each round, the number of the first message after it, and how it travels.
    assignments: dict[tuple[int, int, int], list[tuple[int, float, CircuitAssignment]]]
    slice_bytes: int | None
    note: str = ""  # the policy's
    reordered: bool = False  # whether the sets take the ports in another order than the plan's

    @property
    def reconfigures(self) -> bool:
        return self.timetable.mode != "fixed"

    def longest_wait_s(self, switches: CircuitSwitches) -> float:
        """The longest that a message can wait for its circuit to be switched, or for its slot to come round."""
        slots = len(self.timetable.stages) if self.timetable.mode == "cycle" else 0
        return switches.dark_s + slots * (switches.dark_s + switches.slot_s)

    def assignment(self, task: int, src: int, dst: int, number: int) -> CircuitAssignment:
        return next(assignment for _, stop, assignment in self.assignments[task, src, dst] if number < stop)

    def during(self, fabric: Fabric, effects: Sequence[Effect]) -> "CircuitPlan":
        """With a rotor's slices small enough for its slots, whatever the events do to its circuits."""
        if not (self.slice_bytes and fabric.switches):
            return self
        rate_share, added_delay_s = worst_on_circuits(fabric, effects)
        size = rotor.slice_bytes(fabric.switches, rate_share, added_delay_s)
        if size < 1:
            problem = f"a circuit's round trip would outlast the rotor's slot of {format_time(fabric.switches.slot_s)}"
            raise SettingError("events", f"{problem}; add less delay, or give a longer ocs.slot")
        return replace(self, slice_bytes=size)

    def scaled(self, byte_factor: int) -> "CircuitPlan":
        return replace(self, slice_bytes=self.slice_bytes and max(self.slice_bytes // byte_factor, 1))

    def sliced(self, plan: Plan) -> Plan:
        """The plan as the ranks run it. On a rotor, messages leave one slice at a time."""
        return replace(plan, slice_bytes=self.slice_bytes)


def _stages_used(traffic: Traffic, stages: Sequence[Circuits]) -> list[dict[Pair, int]]:
    """For each round, the circuit set that serves each pair.

    Rounds use sets in order, so none waits for a later set.
    """
    result = []
    first = 0
    for each in traffic.rounds:
        later = range(first, len(stages))
        if each.together and later:
            best = max(later, key=lambda i: sum(pair in stages[i] for pair in each.bytes))
            later = range(best, best + 1)
        result.append({pair: i for i in reversed(later) for pair in stages[i] if pair in each.bytes})
        first = max(result[-1].values(), default=first)
    return result


def _stages_given(
    traffic: Traffic, stages: Sequence[Circuits], rounds: Sequence[int], may_share: bool
) -> list[dict[Pair, int]]:
    """The same, where the policy names each set's round. A round may share the set before it, if that is the same."""
    result = [dict[Pair, int]() for _ in traffic.rounds]
    shared = 0
    for index, (circuits, number) in enumerate(zip(stages, rounds, strict=True)):
        shared = shared if may_share and circuits == stages[shared] else index
        result[number] = {pair: shared for pair in circuits if pair in traffic.rounds[number].bytes} | result[number]
    return result


# For each phase and round: how traffic goes from lower GPUs to higher.
RoundAssignments = list[list[Mapping[Pair, CircuitAssignment]]]


def _phased(
    schedule: Phased, traffics: Sequence[Traffic], switches: CircuitSwitches
) -> tuple[Timetable, RoundAssignments]:
    if schedule.rounds is None:
        used = [_stages_used(*both) for both in zip(traffics, schedule.stages, strict=True)]
    else:
        given = zip(traffics, schedule.stages, schedule.rounds, strict=True)
        used = [_stages_given(*each, may_share=schedule.order is None) for each in given]
    # A set of circuits is known by its phase, and by its number within that phase.
    wanted = {(phase, number) for phase, rounds in enumerate(used) for each in rounds for number in each.values()}
    kept = [each for each in schedule.order if each in wanted] if schedule.order else sorted(wanted)
    kept_phases = [phase for phase, _ in kept]
    dropped = []
    if schedule.dropped:
        for before, phase in pairwise([-1, *kept_phases]):
            dropped.append([pair for each in schedule.dropped[before + 1 : phase + 1] for pair in each])
    sets = [schedule.stages[phase][number] for phase, number in kept]
    placed = assign_ports(sets, switches.ports, switches.per_rail, dropped)

    stages = []
    assigned: dict[tuple[int, int, Pair], CircuitAssignment] = {}
    for stage, ((phase, number), trunks) in enumerate(zip(kept, placed, strict=True)):
        stages.append(CircuitSet(trunks, traffics[phase].index, traffics[phase].group))
        for trunk in trunks:
            assigned[phase, number, trunk.pair] = CircuitAssignment((trunk,), stage)

    def of_a_round(phase: int, numbers: Mapping[Pair, int]) -> Mapping[Pair, CircuitAssignment]:
        return {pair: assigned[phase, number, pair] for pair, number in numbers.items()}

    offers = [[of_a_round(phase, each) for each in rounds] for phase, rounds in enumerate(used)]
    return Timetable("provisioned" if schedule.ahead else "on-demand", tuple(stages)), offers


def _cycling(
    schedule: Cycle, traffics: Sequence[Traffic], switches: CircuitSwitches
) -> tuple[Timetable, RoundAssignments]:
    placed = assign_ports(schedule.slots, switches.ports, switches.per_rail)
    assignments = {t.pair: CircuitAssignment((t,), n) for n, trunks in enumerate(placed) for t in trunks}
    offers: RoundAssignments = [[{} if is_native(t.task) else assignments] * len(t.rounds) for t in traffics]
    return Timetable("cycle", tuple(map(CircuitSet, placed))), offers


def _fixed(
    schedule: Fixed, traffics: Sequence[Traffic], fabric: Fabric, demand: Demand
) -> tuple[Timetable, RoundAssignments]:
    assert fabric.switches and isinstance(fabric.routing, CircuitRouting)
    (trunks,) = assign_ports([schedule.circuits], demand.ports, fabric.switches.per_rail)
    loads: Counter[Pair] = Counter()
    for each in (each for traffic in traffics for each in traffic.rounds):
        loads.update(each.bytes)
    if demand.routing:
        legs = lightest(trunks, loads, demand, partial(fabric.routing.by_packet, fabric))
    else:
        legs = forwarded({trunk.pair: trunk for trunk in trunks}, loads)
        direct: dict[Pair, Legs] = {trunk.pair: (trunk,) for trunk in trunks}
        if demand.packet and busiest_s(direct, loads, demand) <= busiest_s(legs, loads, demand):
            legs = direct
    assignments = {pair: CircuitAssignment(each) for pair, each in legs.items()}
    return Timetable("fixed", (CircuitSet(trunks),)), [[assignments] * len(traffic.rounds) for traffic in traffics]


def _refusal(traffic: Traffic, each: Round, timetable: Timetable, ports: int) -> SettingError:
    shown = ", ".join(map(str, traffic.group[:8])) + (", ..." if len(traffic.group) > 8 else "")
    phase = f'"{traffic.task.name}" on ranks {shown}'
    other_way = "or add a packet network"
    if timetable.mode == "cycle" and is_native(traffic.task):
        problem = f"{phase} is gloo's own, which cannot be held until a slot; use another algorithm, {other_way}"
        return SettingError(("ocs", "policy"), problem)
    at_once = ports_needed(each.bytes) if each.together else 1
    needed = 2 if timetable.mode == "fixed" else at_once
    if needed <= ports:
        return SettingError(("ocs", "policy"), f"it leaves {phase} without circuits; correct it, {other_way}")
    problem = f"{phase} needs {needed} ports on a GPU at once, and each has {ports}; give {needed}, {other_way}"
    return SettingError(("ocs", "ports_per_gpu"), problem)


def plan_circuits(settings: OcsSettings, fabric: Fabric, plan: Plan, warmup: int = 0) -> CircuitPlan:
    """Assign the plan's messages to circuits. Raises `SettingError` if the ports cannot serve the plan."""
    switches = fabric.switches
    routing = fabric.routing
    hybrid = settings.packet is not None
    assert switches and isinstance(routing, CircuitRouting)
    traffics = list(traffic_of(plan, routing, (settings.packet and settings.packet.below) or 0))
    demand = demand_of(traffics, settings, fabric, plan, warmup)
    schedule = schedule_for(settings, demand)
    try:
        if isinstance(schedule, Fixed):
            timetable, offers = _fixed(schedule, traffics, fabric, demand)
        elif isinstance(schedule, Cycle):
            timetable, offers = _cycling(schedule, traffics, switches)
        else:
            timetable, offers = _phased(schedule, traffics, switches)
    except NoRoomError:
        problem = "some circuits, such as a ring through an odd number of GPUs, cannot be shared out among so many"
        raise SettingError(("ocs", "switches"), f"{problem}; use fewer switches, or more ports_per_gpu") from None

    assignments: dict[tuple[int, int, int], list[tuple[int, float, CircuitAssignment]]] = defaultdict(list)
    for traffic, by_round in zip(traffics, offers, strict=True):
        for number, (each, legs, offered) in enumerate(zip(traffic.rounds, traffic.legs, by_round, strict=True)):
            served = {pair for pair in each.bytes if pair in offered}
            unserved = {pair_of(*leg.ends) for leg in legs if leg.ends} - served
            # gloo's own collectives have one set of connections, so they cannot be split between two networks.
            whole = is_native(traffic.task) and bool(unserved or leaves_its_site(traffic, routing))
            if unserved and not hybrid and not (whole and leaves_its_site(traffic, routing)):
                raise _refusal(traffic, each, timetable, switches.ports)
            for src, dst, messages, ends in legs:
                if max(src, dst) >= fabric.gpus:
                    assignment = CircuitAssignment()
                elif whole or routing.remote(src, dst) or (ends and pair_of(*ends) in unserved):
                    assignment = CircuitAssignment(packet=True)
                elif ends and ends[0] > ends[1]:
                    assignment = offered[ends[1], ends[0]].back
                else:
                    assignment = offered[ends] if ends else CircuitAssignment()
                earlier = assignments[traffic.index, src, dst]
                earlier.append((number, (earlier[-1][1] if earlier else 0) + messages, assignment))
        if traffic.task.signals:  # they return the way that the data goes
            sender, receiver = traffic.group
            *_, outward = assignments[traffic.index, sender, receiver][0]
            assignments[traffic.index, receiver, sender] = [(0, inf, outward.back)]

    if timetable.mode == "cycle" and rotor.slice_bytes(switches) < 1:
        problem = f"a slot must outlast the circuit's round trip; give over {format_time(3 * switches.ack_s)}"
        raise SettingError(("ocs", "slot"), problem)
    return CircuitPlan(
        timetable,
        dict(assignments),
        rotor.slice_bytes(switches) if timetable.mode == "cycle" else None,
        note="" if isinstance(schedule, Cycle) else schedule.note,
        reordered=any(a.task > b.task for a, b in pairwise(timetable.stages)),
    )
