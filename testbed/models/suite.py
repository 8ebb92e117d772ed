"""The models that suit a scenario's kind of fabric."""

from typing import NamedTuple

from stepwire.testbed.circuits.alpha_beta import CircuitAlphaBeta
from stepwire.testbed.circuits.flow import CircuitSimulation
from stepwire.testbed.circuits.paths import CircuitPaths
from stepwire.testbed.models.alpha_beta import AlphaBeta
from stepwire.testbed.models.flow import Simulation, Timeline
from stepwire.testbed.models.paths import Paths
from stepwire.testbed.scenario.loader import Scenario
from stepwire.workloads.plan import Plan


class Models(NamedTuple):
    paths: Paths
    alpha_beta: AlphaBeta

    @classmethod
    def of(cls, scenario: Scenario, byte_factor: int = 1, frame_bytes: int = 0) -> "Models":
        fabric = scenario.fabric if byte_factor == 1 else scenario.fabric.scaled(byte_factor, 1)
        if scenario.booking is None:
            paths = Paths(fabric, frame_bytes)
            return cls(paths, AlphaBeta(paths))
        circuits = CircuitPaths(fabric, scenario.booking.scaled(byte_factor), scenario.iterations, frame_bytes)
        return cls(circuits, CircuitAlphaBeta(circuits))

    def simulate(self, plan: Plan, starts_s: list[float] | None = None) -> Timeline:
        """One iteration in the flow model, with each rank starting at time 0 or as given."""
        paths = self.paths
        simulation = CircuitSimulation(plan, paths) if isinstance(paths, CircuitPaths) else Simulation(plan, paths)
        return simulation.run(starts_s or [0.0] * plan.ranks)
