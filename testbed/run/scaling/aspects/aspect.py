"""The interface by which a part of a scenario takes part in scaling a run, and in judging it."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.run.scaling.engine_costs import EngineCosts
from stepwire.testbed.run.scaling.forecast import Forecast
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
)
from stepwire.testbed.scenario.scenario import Scenario


class Aspect:
    """A scenario's transport, its circuits or its script. Each method's default asks for nothing."""

    distortion_share = 1.0  # of what the byte factor may usually add to an iteration

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario

    def check(self) -> None:
        """Raises `InputError` for something that can be predicted, and not emulated."""

    def largest_byte_factor(self) -> float:
        """That is chosen automatically."""
        return inf

    def follow(self, forecast: Forecast) -> None:
        """Called once the byte factor is known, before any of the methods below."""
        self.forecast = forecast

    def round_trip_s(self) -> float:
        """The longest to expect, with its queues."""
        return self.forecast.round_trip_s

    def message_s(self, usual_s: float, costs: EngineCosts) -> float:
        """What the machine adds to a message, given what it adds without this aspect."""
        return usual_s

    def time_limits(self) -> Iterable[Bound]:
        """Bounds on the time factor that hold even if the user gives one."""
        return ()

    def time_bounds(self, costs: EngineCosts, message_s: float, largest: float) -> Iterable[Bound]:
        """Bounds that an accurate run needs. `largest` is the most that the limits allow."""
        return ()

    def longest_tick_s(self) -> float:
        """At which messages may be taken from the ranks, if they are taken in ticks."""
        return 0.0

    def wall_start_s(self, costs: EngineCosts) -> float:
        return 0.0

    def wall_iteration_s(self, costs: EngineCosts) -> float:
        """What it adds to an iteration in virtual time."""
        return 0.0

    def patience_s(self, time_factor: float) -> float:
        """For how much longer a healthy run may deliver nothing, on the emulated clock."""
        return 0.0

    def faults(self, run: Run) -> Iterable[str]:
        """Evidence that the finished run did what the scenario did not ask for."""
        return ()


def unasked_drops(run: Run, lossless: Sequence[bool]) -> Iterator[str]:
    """`lossless` says of each link whether it should have dropped nothing."""
    for hop in range(2 * len(run.manifest.links)):
        drops = sum(record.link_drops[hop] for record in run.iterations)
        if drops and lossless[hop // 2]:
            yield f"the link {' -> '.join(run.hop_ends(hop))} dropped {drops} frames, and was not set to"
