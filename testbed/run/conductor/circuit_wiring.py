"""What the emulation needs to know about a plan's circuits, as plain data."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from typing import TYPE_CHECKING

from stepwire.emulator.circuits.controller import HeldMessage
from stepwire.emulator.circuits.timetable import Timetable
from stepwire.emulator.graph.fabric import Route
from stepwire.workloads.actions.expansion import is_native, sent_messages, whole_id
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.runtime.protocol import CircuitAccess

if TYPE_CHECKING:  # the guest has no use for the settings that it would bring in
    from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths

Routes = dict[tuple[int, int], Route]


@dataclass(frozen=True)
class Wiring:
    timetable: Timetable
    holds: dict[str, HeldMessage] = field(default_factory=dict)
    by_packet: set[str] = field(default_factory=set)
    routes: dict[int | None, Routes] = field(default_factory=lambda: defaultdict(dict))  # by stage
    packet_routes: Routes = field(default_factory=dict)
    # By the two ends of a trunk, in the direction of travel: the connections that cross it.
    crossing: dict[tuple[int, int], set[tuple[int, int]]] = field(default_factory=lambda: defaultdict(set))

    @property
    def access(self) -> CircuitAccess:
        announced = frozenset(stage.task for stage in self.timetable.stages)
        return CircuitAccess(frozenset(self.holds), frozenset(self.by_packet), announced)

    @property
    def first_routes(self) -> Routes:
        """An initial route for every pair. It is moved to the right port whenever the pair's circuit comes up."""
        return {pair: route for routes in self.routes.values() for pair, route in routes.items()}


def wiring_for(paths: "CircuitPaths", plan: Plan) -> Wiring:
    """The wiring for a plan that is already scaled and sliced, as the ranks will run it."""
    circuit_plan = paths.circuit_plan
    wiring = Wiring(circuit_plan.timetable)
    for (index, src, dst), rounds in circuit_plan.assignments.items():
        task = plan.tasks[index]
        group = task.groups.place[min(src, dst)][0]
        wholes = [whole_id(index, rank) for rank in group] if is_native(task) else []
        for *_, assignment in rounds:
            for a, b, way in ((src, dst, assignment), (dst, src, assignment.back)):
                (wiring.packet_routes if assignment.packet else wiring.routes[assignment.stage])[a, b] = paths.route(
                    a, b, way
                )
                for trunk in way.trunks:
                    wiring.crossing[trunk.pair].add((a, b))
            if assignment.stage is not None:
                wiring.holds.update(dict.fromkeys(wholes, HeldMessage(assignment.stage, assignment.trunks[0], 0)))
            elif assignment.packet and not wiring.by_packet.issuperset(wholes):  # gloo connects every pair of the group
                wiring.by_packet.update(wholes)
                pairs = permutations(group, 2)
                wiring.packet_routes.update({pair: paths.route(*pair, assignment) for pair in pairs})
    for index, src, message in sent_messages(plan):
        assignment = circuit_plan.assignment(index, src, message.peer, message.number)
        if assignment.stage is not None:
            wiring.holds[message.flow_id] = HeldMessage(assignment.stage, assignment.trunks[0], message.size_bytes)
        elif assignment.packet:
            wiring.by_packet.add(message.flow_id)
    return wiring
