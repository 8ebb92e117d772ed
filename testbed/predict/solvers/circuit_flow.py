"""The flow model on circuits. The emulation's own controller holds back the flows, and switches ideal ports."""

from collections.abc import Sequence
from math import inf

from stepwire.emulator.circuits.controller import HeldMessage, Reconfiguration
from stepwire.emulator.circuits.controllers import CONTROLLERS
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.trunk import Trunk
from stepwire.testbed.predict.solvers.flow import Simulation, Slicing
from stepwire.testbed.predict.solvers.fluids import NEVER_S, MakeLinkModel, ModelledFlow
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.workloads.plan.tasks import Plan


class CircuitSimulation(Simulation):
    """The simulation is also the controller's `SwitchDriver`."""

    def __init__(
        self, plan: Plan, paths: CircuitPaths, effects: Sequence[Effect], link_model: MakeLinkModel, slicing: Slicing
    ) -> None:
        super().__init__(paths.circuit_plan.sliced(plan), paths, effects, link_model, slicing)
        circuit_plan = paths.circuit_plan
        self._holds = {}
        for flow in self._ranks.flows:
            assignment = circuit_plan.assignment(flow.task, flow.src, flow.dst, flow.number)
            if assignment.stage is not None:
                self._holds[flow.flow_id] = HeldMessage(assignment.stage, assignment.trunks[0], flow.size_bytes)
                flow.is_held = True
        self._controller = CONTROLLERS[circuit_plan.timetable.mode](
            circuit_plan.timetable, paths.switches, self._holds, self
        )
        self.connect(circuit_plan.timetable.fixed)

    def _start(self, iteration: int) -> None:
        super()._start(iteration)
        self._controller.begin(iteration, self._clock.now_s)

    def _next_s(self) -> float:
        return min(self._clock.next_s, self._controller.wake_s)

    def _finish_the_moment(self) -> None:
        clock = self._clock
        while True:
            wake_s = self._controller.wake_s
            # A rotor would go on turning for as long as a cut lasts.
            if wake_s < clock.next_s and not (NEVER_S < clock.next_s < inf and self._schedule.at(NEVER_S).cuts):
                clock.now_s = max(clock.now_s, wake_s)
                self._controller.wake()
            else:
                clock.step()
            if (
                clock.is_stopped
                or clock.now_s > NEVER_S
                or not (clock.is_now(clock.next_s) or clock.is_now(self._next_s()))
            ):
                return

    def reached(self, task: int, rank: int) -> None:
        self._controller.reached(task, rank, self._clock.now_s)

    def hand_over(self, flow: ModelledFlow) -> None:
        if flow.flow_id in self._holds:
            self._controller.wanted(flow.flow_id, self._clock.now_s)
        else:
            super().hand_over(flow)

    def _arrive(self, flow: ModelledFlow) -> None:
        if flow.flow_id in self._holds:
            self._controller.arrived(flow.flow_id, self._clock.now_s)
        super()._arrive(flow)

    def now_s(self) -> float:
        return self._clock.now_s

    def idle(self, trunks: Sequence[Trunk]) -> bool:
        return True

    def worst_until(self, trunk: Trunk, until_s: float) -> tuple[float, float]:
        return self._schedule.worst_on(self._paths.fabric, trunk, self.now_s(), until_s)

    def disconnect(self, trunks: Sequence[Trunk]) -> None:
        pass

    def prepare(self, trunks: Sequence[Trunk]) -> None:
        pass

    def connect(self, trunks: Sequence[Trunk]) -> None:
        self._links.set_circuits(trunks)

    def release(self, flow_id: str, due_s: float) -> None:
        self._hand_over_last(self._ranks.flows[self._ranks.numbers[flow_id]])

    def record(self, switching: Reconfiguration) -> None:
        self._switchings.append(switching)
