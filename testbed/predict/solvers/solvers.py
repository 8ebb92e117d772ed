"""Chooses the variants of the two models that suit a fabric."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.roce.design import RoceDesign
from stepwire.errors import SettingError
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.predict.solvers.circuit_alpha_beta import CircuitAlphaBeta
from stepwire.testbed.predict.solvers.circuit_flow import CircuitSimulation
from stepwire.testbed.predict.solvers.fair_shares import FairShares
from stepwire.testbed.predict.solvers.fifo import FifoQueues
from stepwire.testbed.predict.solvers.flow import Simulation, Slicing, Timeline, WorkLimitError, median_timeline
from stepwire.testbed.predict.solvers.fluids import LinkModel, MakeLinkModel
from stepwire.testbed.predict.solvers.packets import PacketLinks
from stepwire.testbed.scenario.circuits.planning import CircuitPlan, plan_circuits
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import NONE_OVERTAKEN, Overtaken
from stepwire.workloads.actions.expansion import count_messages
from stepwire.workloads.plan.tasks import Plan

_QUICK_MESSAGES = 40_000
_QUICK_WORK = 3_000_000
_QUICK_SLICES = 30_000
_SLICES_WITH_EVENTS = 100_000  # a formula cannot follow what an event does to a window
_LINK_MODELS: dict[str, type[LinkModel]] = {"fifo": FifoQueues, "max-min": FairShares}


class Solvers(NamedTuple):
    paths: Paths
    alpha_beta: AlphaBeta
    sharing: str = "fifo"  # how the flow model shares links
    max_work: float = inf  # for each of its simulations, beyond which they raise `WorkLimitError`
    every_slice: bool = False  # they follow windows slice by slice, however many there are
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
        most = inf if link_model or self.every_slice else _SLICES_WITH_EVENTS if effects else _QUICK_SLICES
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
        """The same by the packet model, warm-up included. Raises `DeadlockError` and `WorkLimitError`."""
        return self._simulation(plan, design.effects, partial(PacketLinks, design, max_hops))[0].run(iterations)


def time_in_isolation(fabric: Fabric, circuits: OcsSettings | None, plans: Sequence[Plan]) -> list[float]:
    """Time each plan alone: by the flow model if all are small, and otherwise by alpha-beta with every link shared."""
    paths = Paths(fabric)

    def models_for(plan: Plan) -> Solvers | None:
        try:
            circuit_plan = plan_circuits(circuits, fabric, plan) if circuits else None
        except SettingError:
            return None
        models = (
            Solvers.of(fabric, circuit_plan, range(1))
            if circuit_plan
            else Solvers(paths, AlphaBeta(paths, share_all=True))
        )
        return models._replace(max_work=_QUICK_WORK)

    each = [(plan, models_for(plan)) for plan in plans]
    if sum(map(count_messages, plans)) <= _QUICK_MESSAGES:
        with suppress(WorkLimitError):
            return [models.simulate(plan).time_s if models else inf for plan, models in each]
    return [models.alpha_beta.time_s(plan) if models else inf for plan, models in each]
