"""What the emulation needs to know about a plan's circuits, as plain data."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stepwire.emulator.circuits.controller import Hold
from stepwire.emulator.circuits.timetable import Timetable
from stepwire.emulator.graph.fabric import Route
from stepwire.workloads.actions.expansion import is_native, sent_messages, whole_id
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.runtime.protocol import Access

if TYPE_CHECKING:  # the guest has no use for the settings that it would bring in
    from stepwire.testbed.routing.circuit_paths import CircuitPaths

Routes = dict[tuple[int, int], Route]


@dataclass(frozen=True)
class Wiring:
    timetable: Timetable
    holds: dict[str, Hold] = field(default_factory=dict)
    by_packet: set[str] = field(default_factory=set)
    routes: dict[int | None, Routes] = field(default_factory=lambda: defaultdict(dict))  # by stage
    packet_routes: Routes = field(default_factory=dict)
    # By the two ends of a trunk, in the direction of travel: the connections that cross it.
    crossing: dict[tuple[int, int], set[tuple[int, int]]] = field(default_factory=lambda: defaultdict(set))

    @property
    def access(self) -> Access:
        announced = frozenset(stage.task for stage in self.timetable.stages)
        return Access(frozenset(self.holds), frozenset(self.by_packet), announced)

    @property
    def first_routes(self) -> Routes:
        """A route for every pair. The switchboard moves it to the right port whenever its circuit comes up."""
        return {pair: route for routes in self.routes.values() for pair, route in routes.items()}


def wire(paths: "CircuitPaths", plan: Plan) -> Wiring:
    """`plan` is as the ranks will run it: scaled, and sliced."""
    booking = paths.booking
    wiring = Wiring(booking.timetable)
    for (index, src, dst), rounds in booking.seats.items():
        task = plan.tasks[index]
        group = task.groups.place[src][0]
        wholes = [whole_id(index, rank) for rank in group] if is_native(task) else []
        for *_, seat in rounds:
            for a, b, way in ((src, dst, seat), (dst, src, seat.back)):
                (wiring.packet_routes if seat.packet else wiring.routes[seat.stage])[a, b] = paths.route(a, b, way)
                for trunk in way.trunks:
                    wiring.crossing[trunk.pair].add((a, b))
            if seat.stage is not None:
                wiring.holds.update(dict.fromkeys(wholes, Hold(seat.stage, seat.trunks[0], 0)))
            elif seat.packet and wholes:  # gloo connects every pair of the group
                wiring.by_packet.update(wholes)
                pairs = (pair for rank in group if rank != src for pair in ((src, rank), (rank, src)))
                wiring.packet_routes.update({pair: paths.route(*pair, seat) for pair in pairs})
    for index, src, message in sent_messages(plan):
        seat = booking.seat(index, src, message.peer, message.number)
        if seat.stage is not None:
            wiring.holds[message.flow_id] = Hold(seat.stage, seat.trunks[0], message.size_bytes)
        elif seat.packet:
            wiring.by_packet.add(message.flow_id)
    return wiring
