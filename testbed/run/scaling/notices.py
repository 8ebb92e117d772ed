"""The notes that tell a reader what the chosen scale does to a run."""

from collections.abc import Iterator

from stepwire.monitoring.run_folder.schema import ScaleInfo
from stepwire.notices import Notice, note, routine, warning
from stepwire.testbed.run.scaling.engine_costs import FCT_LIMIT, EngineCosts
from stepwire.testbed.run.scaling.time_factor import TimeFactor
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import is_native

_SENSITIVE = 3  # times the skew itself


def cap_notices(chosen: TimeFactor) -> Iterator[Notice]:
    """The planner aims well inside the verdict's limits, so a cap matters only once it halves the factor."""
    if chosen.wanted >= 2 * chosen.factor:
        text = (
            f"the time factor is held to {chosen.factor:g} by {chosen.set_by}, and this machine needs about "
            f"{chosen.wanted:g}. The run may be inconclusive."
        )
        yield warning("time-factor-capped", text, "scale.time")


def _cause_of_distortion(scenario: Scenario, byte_factor: int) -> str:
    if not scenario.transport.uses_kernel_frames:
        return f"At a byte factor of {byte_factor}, sizes are rounded"
    if byte_factor == 1:
        return "Messages are so small that gloo's headers and the storing of frames count"
    return f"At a byte factor of {byte_factor}, frames are coarse"


def scale_notices(scenario: Scenario, info: ScaleInfo, costs: EngineCosts) -> Iterator[Notice]:
    if info.split > 1:
        text = f"Frames are {info.split} times smaller on the slow routes (`scale.split`)."
        yield routine("split-frames", text, "scale.split")
    if info.cut_through:
        text = "Ports at which nothing can queue pass frames on without storing them (`scale.cut_through`)."
        yield routine("cut-through", text, "scale.cut_through")
    if info.iteration_distortion > costs.distortion or info.fct_distortion > FCT_LIMIT:
        text = (
            f"{_cause_of_distortion(scenario, info.bytes)}: they may add up to {info.iteration_distortion:.1%} to the "
            f"iteration and {info.fct_distortion:.1%} to the median FCT."
        )
        yield note("distortion", text, "scale.bytes")
    skew_s, growth_s = max(info.skew_response, key=lambda point: point[1] / point[0])
    if growth_s > _SENSITIVE * skew_s:
        text = (
            f"This plan is sensitive to skew: in the flow model, ranks that start {format_time(skew_s)} apart take at "
            f"least {format_time(growth_s)} longer. Ranks start together here, which real ones do not."
        )
        yield note("sensitive-to-skew", text)
    if any(map(is_native, scenario.plan.tasks)):
        text = "gloo's own collectives are timed whole, in collectives.csv, and give no flows."
        yield note("no-flows", text, "workload.algorithm")


def warm_up_notices(scenario: Scenario, warmup: int) -> Iterator[Notice]:
    if warmup < scenario.settings.warmup:
        text = "There is no warm-up, since in virtual time it would change nothing here. `warmup: 1` brings it back."
        yield routine("no-warm-up", text, "warmup")
