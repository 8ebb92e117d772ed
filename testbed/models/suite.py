"""Chooses the variants of the two models that suit a fabric."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.testbed.models.alpha_beta import AlphaBeta
from stepwire.testbed.models.circuit_alpha_beta import CircuitAlphaBeta
from stepwire.testbed.models.circuit_flow import CircuitSimulation
from stepwire.testbed.models.fair_shares import FairShares
from stepwire.testbed.models.fifo import FifoQueues
from stepwire.testbed.models.flow import Simulation, Timeline, median_timeline
from stepwire.testbed.routing.circuit_booking import Booking, book
from stepwire.testbed.routing.circuit_paths import CircuitPaths
from stepwire.testbed.routing.paths import Paths
from stepwire.workloads.actions.expansion import count_messages
from stepwire.workloads.plan.tasks import Plan

_QUICK_MESSAGES = 40_000


class Models(NamedTuple):
    paths: Paths
    alpha_beta: AlphaBeta
    sharing: str | None = None  # as the scenario asks

    @classmethod
    def of(
        cls,
        fabric: Fabric,
        booking: Booking | None,
        iterations: range,
        frame_bytes: int = 0,
        sharing: str | None = None,
    ) -> "Models":
        if booking is None:
            paths = Paths(fabric, frame_bytes)
            return cls(paths, AlphaBeta(paths), sharing)
        circuits = CircuitPaths(fabric, booking, iterations, frame_bytes)
        return cls(circuits, CircuitAlphaBeta(circuits), sharing)

    def sharing_for(self, plan: Plan) -> str:
        """The link model to use.

        Max-min sharing is inaccurate on long-haul paths and with deep queues, so those use FIFO.
        """
        queued = self.paths.fabric.has_long_haul or any(task.methods for task in plan.collectives)
        return self.sharing or ("fifo" if queued or self._forwards_all_to_all(plan) else "max-min")

    def _forwards_all_to_all(self, plan: Plan) -> bool:
        groups = {task.groups.members[0] for task in plan.collectives if task.op == "all_to_all"}
        if groups and isinstance(self.paths, CircuitPaths):
            return any(
                len(assignment.trunks) > 1
                for assignments in self.paths.booking.assignments.values()
                for *_, assignment in assignments
            )
        fabric = self.paths.fabric
        onward = (hop for src, *others in groups for dst in others for hop in self.paths[src, dst].hops[1:])
        return any(fabric.ends(hop)[0] < fabric.gpus for hop in onward)

    def _simulation(self, plan: Plan, effects: Sequence[Effect]) -> tuple[Simulation, range]:
        link_model = FifoQueues if self.sharing_for(plan) == "fifo" else FairShares
        if isinstance(self.paths, CircuitPaths):
            return CircuitSimulation(plan, self.paths, effects, link_model), self.paths.iterations
        return Simulation(plan, self.paths, effects, link_model), range(1)

    def simulate(self, plan: Plan, starts_s: list[float] | None = None) -> Timeline:
        """A typical iteration in the flow model, with no events, and each rank starting at time 0 or as given."""
        simulation, iterations = self._simulation(plan, ())
        return median_timeline(simulation.run(iterations, starts_s))

    def simulate_with_events(self, plan: Plan, effects: Sequence[Effect], iterations: int) -> list[Timeline]:
        """Simulate every measured iteration, or as many of them as end."""
        simulation, usual = self._simulation(plan, effects)
        return simulation.run(range(usual.start, iterations))


def time_in_isolation(fabric: Fabric, circuits: OcsSettings | None, plans: Sequence[Plan]) -> list[float]:
    """Time each plan alone: by the flow model if all are small, and otherwise by alpha-beta with every link shared."""
    quick, paths, times_s = sum(map(count_messages, plans)) <= _QUICK_MESSAGES, Paths(fabric), []
    for plan in plans:
        try:
            booking = book(circuits, fabric, plan) if circuits else None
        except SettingError:
            times_s.append(inf)
            continue
        models = Models.of(fabric, booking, range(1)) if booking else Models(paths, AlphaBeta(paths, share_all=True))
        times_s.append(models.simulate(plan).time_s if quick else models.alpha_beta.time_s(plan))
    return times_s
