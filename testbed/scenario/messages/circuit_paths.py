"""Paths on a circuit-switched fabric, where they depend on the task and the round."""

from functools import cached_property

from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.testbed.scenario.circuits.planning import CircuitAssignment, CircuitPlan
from stepwire.testbed.scenario.messages.paths import Paths, RoutePath

_SIMULATED = 5  # measured iterations, at most


class CircuitPaths(Paths):
    def __init__(self, fabric: Fabric, circuit_plan: CircuitPlan, iterations: range, frame_bytes: int = 0) -> None:
        super().__init__(fabric, frame_bytes)
        assert fabric.switches and isinstance(fabric.routing, CircuitRouting)
        self.circuit_plan = circuit_plan
        self.switches = fabric.switches
        self._routing = fabric.routing
        self._given = iterations
        self._assigned: dict[tuple[int, int, CircuitAssignment], RoutePath] = {}

    @cached_property
    def iterations(self) -> range:
        """The iterations that a model must simulate.

        Circuits carry over between them, and a rotor's phase differs in each.
        """
        if self.circuit_plan.timetable.mode == "fixed":
            return range(1)
        if self.circuit_plan.timetable.mode == "cycle":
            return range(max(self._given.start, -_SIMULATED), min(self._given.stop, _SIMULATED))
        return range(1) if self._given == range(1) else range(-1, 1)

    def of(self, task: int, src: int, dst: int, number: int) -> RoutePath:
        return self.assigned(src, dst, self.circuit_plan.assignment(task, src, dst, number))

    def back(self, task: int, src: int, dst: int, number: int) -> RoutePath:
        return self.assigned(dst, src, self.circuit_plan.assignment(task, src, dst, number).back)

    def assigned(self, src: int, dst: int, assignment: CircuitAssignment) -> RoutePath:
        if (src, dst, assignment) not in self._assigned:
            rates_bps = {self.fabric.trunk_hops(t, dst)[0]: self.switches.rate_bps(t.width) for t in assignment.trunks}
            self._assigned[src, dst, assignment] = self._along(self.route(src, dst, assignment), rates_bps)
        return self._assigned[src, dst, assignment]

    def route(self, src: int, dst: int, assignment: CircuitAssignment) -> Route:
        if max(src, dst) >= self.fabric.gpus:
            return self.fabric.route(src, dst)
        if assignment.packet:
            return self._routing.by_packet(self.fabric, src, dst)
        return self._routing.over(self.fabric, src, dst, assignment.legs)
