"""Circuit switches, and the controller that holds messages for them."""

from collections.abc import Iterator
from math import inf

from stepwire.emulator.circuits.rotor import GUARD
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.run.scaling.aspects.aspect import Aspect
from stepwire.testbed.run.scaling.engine_costs import EngineCosts
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
    rotor_bound,
)
from stepwire.testbed.scenario.scenario import Scenario

_HELD_SLOWDOWN = 1.5  # of a message that the controller must be woken to release
_GUARD_FRAMES = 4


def rotor_guard_s(scenario: Scenario) -> float | None:
    """The spare time at each end of a rotor's slot. All lateness, and the last scaled frame, must fit into it."""
    switches = scenario.fabric.switches
    if switches and scenario.circuit_plan and scenario.circuit_plan.slice_bytes:
        return GUARD * switches.slot_s
    return None


class Circuits(Aspect):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        assert scenario.circuit_plan and scenario.fabric.switches
        self._circuit_plan = scenario.circuit_plan
        self._switches = scenario.fabric.switches
        self._guard_s = rotor_guard_s(scenario)

    def largest_byte_factor(self) -> float:
        if not self._guard_s:
            return inf
        return max(self._guard_s * self._switches.port_bps / 8 / (_GUARD_FRAMES * PAYLOAD_BYTES), 1)

    def message_s(self, usual_s: float, costs: EngineCosts) -> float:
        return _HELD_SLOWDOWN * usual_s if costs.real_time and self._circuit_plan.reconfigures else usual_s

    def time_bounds(self, costs: EngineCosts, message_s: float, largest: float) -> Iterator[Bound]:
        if self._guard_s:
            yield rotor_bound(self._guard_s, costs.message_s)

    def patience_s(self, time_factor: float) -> float:
        """Nothing moves while a message waits for its circuit."""
        return time_factor * self._circuit_plan.longest_wait_s(self._switches)

    def faults(self, run: Run) -> Iterator[str]:
        if dark := sum(record.dark_drops for record in run.iterations):
            yield f"{dark} frames were sent into ports that had no circuit"
