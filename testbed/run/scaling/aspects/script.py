"""A real program, whose own computation takes the machine's time."""

from collections.abc import Iterator

from stepwire.testbed.run.scaling.aspects.aspect import Aspect
from stepwire.testbed.run.scaling.engine_costs import EngineCosts
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
    script_bound,
)
from stepwire.testbed.scenario.scenario import Scenario

_GUEST_SLOWDOWN = 6  # in the virtual engine, which has one core and slow page faults
_SLOWER_THAN_REHEARSED = 3


class Script(Aspect):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        assert scenario.recording
        self._recording = scenario.recording

    def time_bounds(self, costs: EngineCosts, message_s: float, largest: float) -> Iterator[Bound]:
        yield script_bound(self._recording, self.forecast.timeline.time_s, costs)

    def wall_start_s(self, costs: EngineCosts) -> float:
        return self._recording.rehearsal.wall_s * (1 if costs.real_time else _GUEST_SLOWDOWN)

    def patience_s(self, time_factor: float) -> float:
        """Nothing moves while the program works between its calls."""
        return _SLOWER_THAN_REHEARSED * self._recording.rehearsal.wall_s
