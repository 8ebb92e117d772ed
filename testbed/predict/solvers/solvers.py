"""The models' calculations for one fabric, on packets or on circuits."""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.plug_ins import ending_endless_calls
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.predict.solvers.circuit_alpha_beta import CircuitAlphaBeta
from stepwire.testbed.predict.solvers.circuit_flow import CircuitSimulation
from stepwire.testbed.predict.solvers.fair_shares import FairShares
from stepwire.testbed.predict.solvers.fifo import FifoQueues
from stepwire.testbed.predict.solvers.flow import Simulation, Slicing, Timeline, median_timeline
from stepwire.testbed.predict.solvers.fluids import LinkModel, MakeLinkModel
from stepwire.testbed.predict.solvers.packets import PacketLinks
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.circuits.planning import CircuitPlan
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import NONE_OVERTAKEN, Overtaken
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Plan

_LINK_MODELS: dict[str, type[LinkModel]] = {"fifo": FifoQueues, "max-min": FairShares}


class Solvers(NamedTuple):
    paths: Paths
    alpha_beta: AlphaBeta
    sharing: str = "fifo"  # how the flow model shares links
    max_work: float = inf  # for each of its simulations, beyond which they raise `WorkLimitError`
    most_slices: float | None = None  # beyond which they follow windows by a formula; by default, a budget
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

    def _simulation(
        self, plan: Plan, effects: Sequence[Effect], link_model: MakeLinkModel | None = None
    ) -> tuple[Simulation, range]:
        most: float = budgets.SLICES_WITH_EVENTS if effects else budgets.SLICES
        if link_model:
            most = inf
        elif self.most_slices is not None:
            most = self.most_slices
        slicing = Slicing(most, self.overtaken, self.slice_header_bytes)
        link_model = link_model or _LINK_MODELS[self.sharing]
        if isinstance(self.paths, CircuitPaths):
            return CircuitSimulation(plan, self.paths, effects, link_model, slicing), self.paths.iterations
        return Simulation(plan, self.paths, effects, link_model, slicing), range(1)

    def simulate_each(self, plan: Plan, starts_s: list[float] | None = None) -> list[Timeline]:
        """With no events: one iteration, or on a rotor the first few. Each rank starts at time 0, or as given."""
        simulation, iterations = self._simulation(plan, ())
        return simulation.run(iterations, starts_s, self.max_work)

    def simulate(self, plan: Plan, starts_s: list[float] | None = None) -> Timeline:
        """A typical iteration, with no events."""
        return median_timeline(self.simulate_each(plan, starts_s))

    def simulate_with_events(
        self, plan: Plan, effects: Sequence[Effect], iterations: int, starts_s: list[float] | None = None
    ) -> list[Timeline]:
        """Simulate every measured iteration, or as many of them as end."""
        simulation, usual = self._simulation(plan, effects)
        return simulation.run(range(usual.start, iterations), starts_s, self.max_work)

    def simulate_packets(self, plan: Plan, design: RoceDesign, iterations: range, max_hops: float) -> list[Timeline]:
        """By the packet model, warm-up included. Raises `DeadlockError`, `SchemeError` and `WorkLimitError`."""
        with ending_endless_calls():
            return self._simulation(plan, design.effects, partial(PacketLinks, design, max_hops))[0].run(iterations)


def solvers_for(scenario: Scenario, byte_factor: int = 1, frame_bytes: int = 0) -> Solvers:
    fabric = scenario.fabric if byte_factor == 1 else scenario.fabric.scaled(byte_factor, 1)
    circuit_plan = scenario.circuit_plan.scaled(byte_factor) if scenario.circuit_plan else None
    solvers = Solvers.of(fabric, circuit_plan, scenario.iterations, frame_bytes, scenario.settings.flow_model or "fifo")
    solvers.paths.spread = scenario.transport.spreads_over_paths
    return solvers
