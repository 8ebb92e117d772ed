"""The models' calculations for one fabric, on packets or on circuits."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.plug_ins import ending_endless_calls
from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.predict.solvers.circuit_alpha_beta import CircuitAlphaBeta
from stepwire.testbed.predict.solvers.circuit_flow import CircuitSimulation
from stepwire.testbed.predict.solvers.fair_shares import FairShares
from stepwire.testbed.predict.solvers.fifo import FifoQueues
from stepwire.testbed.predict.solvers.flow import Simulation, Slicing, Timeline, WorkLimitError, median_timeline
from stepwire.testbed.predict.solvers.fluids import LinkModel, MakeLinkModel
from stepwire.testbed.predict.solvers.packets import PacketLinks
from stepwire.testbed.predict.solvers.window_formula import left_out_s
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.circuits.planning import CircuitPlan
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import NONE_OVERTAKEN, Overtaken
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Plan

_LINK_MODELS: dict[str, type[LinkModel]] = {"fifo": FifoQueues, "max-min": FairShares}
_SLICE_WORK = 120  # about the least that a slice and its credit take, between two sites


class Solvers(NamedTuple):
    paths: Paths
    alpha_beta: AlphaBeta
    sharing: str = "fifo"  # how the flow model shares links
    max_work: float = inf  # for each of its simulations, beyond which they raise `WorkLimitError`
    most_slices: float | None = None  # beyond which they follow windows by a formula; by default, as needed
    overtaken: Overtaken = NONE_OVERTAKEN  # whose messages a run cuts into slices, so that others can pass
    slice_header_bytes: int = 0  # which a scaled run adds

    @classmethod
    def of(
        cls,
        fabric: Fabric,
        circuit_plan: CircuitPlan | None,
        iterations: range,
        frame_bytes: int = 0,
        sharing: str = "fifo",
    ) -> "Solvers":
        if circuit_plan is None:
            paths = Paths(fabric, frame_bytes)
            return cls(paths, AlphaBeta(paths), sharing)
        circuits = CircuitPaths(fabric, circuit_plan, iterations, frame_bytes)
        return cls(circuits, CircuitAlphaBeta(circuits), sharing)

    def with_the_windows_of(self, timeline: Timeline) -> "Solvers":
        """For simulations that are compared with this one."""
        return self._replace(most_slices=0 if timeline.unfollowed_slices else inf)

    @property
    def _usual_iterations(self) -> range:
        return self.paths.iterations if isinstance(self.paths, CircuitPaths) else range(1)

    def _simulation(
        self, plan: Plan, effects: Sequence[Effect], link_model: MakeLinkModel, most_slices: float
    ) -> Simulation:
        slicing = Slicing(most_slices, self.overtaken, self.slice_header_bytes)
        if isinstance(self.paths, CircuitPaths):
            return CircuitSimulation(plan, self.paths, effects, link_model, slicing)
        return Simulation(plan, self.paths, effects, link_model, slicing)

    def _should_follow_slices(self, by_formula: Timeline, iterations: range) -> bool:
        slices = by_formula.unfollowed_slices
        if not 0 < slices <= budgets.MAX_SLICES or _SLICE_WORK * slices * len(iterations) > self.max_work:
            return False
        added_s = left_out_s(by_formula.plan, self.paths.fabric, self.alpha_beta, by_formula)
        return added_s > DOUBT_THRESHOLD * by_formula.time_s

    def _as_fluids(
        self, plan: Plan, effects: Sequence[Effect], iterations: range, starts_s: list[float] | None
    ) -> list[Timeline]:
        def run(most_slices: float) -> list[Timeline]:
            simulation = self._simulation(plan, effects, _LINK_MODELS[self.sharing], most_slices)
            return simulation.run(iterations, starts_s, self.max_work)

        if self.most_slices is not None:
            return run(self.most_slices)
        timelines = run(budgets.SLICES_WITH_EVENTS if effects else budgets.SLICES)
        if timelines and self._should_follow_slices(timelines[0], iterations):
            with suppress(WorkLimitError):
                return run(inf)
        return timelines

    def simulate_each(self, plan: Plan, starts_s: list[float] | None = None) -> list[Timeline]:
        """With no events: one iteration, or on a rotor the first few. Each rank starts at time 0, or as given."""
        return self._as_fluids(plan, (), self._usual_iterations, starts_s)

    def simulate(self, plan: Plan, starts_s: list[float] | None = None) -> Timeline:
        """A typical iteration, with no events."""
        return median_timeline(self.simulate_each(plan, starts_s))

    def simulate_with_events(
        self, plan: Plan, effects: Sequence[Effect], iterations: int, starts_s: list[float] | None = None
    ) -> list[Timeline]:
        """Simulate every measured iteration, or as many of them as end."""
        return self._as_fluids(plan, effects, range(self._usual_iterations.start, iterations), starts_s)

    def simulate_packets(self, plan: Plan, design: RoceDesign, iterations: range, max_hops: float) -> list[Timeline]:
        """By the packet model, warm-up included. Raises `DeadlockError`, `SchemeError` and `WorkLimitError`."""
        with ending_endless_calls():
            return self._simulation(plan, design.effects, partial(PacketLinks, design, max_hops), inf).run(iterations)


def solvers_for(scenario: Scenario, byte_factor: int = 1, frame_bytes: int = 0) -> Solvers:
    fabric = scenario.fabric if byte_factor == 1 else scenario.fabric.scaled(byte_factor, 1)
    circuit_plan = scenario.circuit_plan.scaled(byte_factor) if scenario.circuit_plan else None
    solvers = Solvers.of(fabric, circuit_plan, scenario.iterations, frame_bytes, scenario.settings.flow_model or "fifo")
    solvers.paths.spread = scenario.transport.spreads_over_paths
    return solvers
