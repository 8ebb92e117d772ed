"""The notes that tell a reader what the chosen scale does to a run."""

from stepwire.emulator.transports.transport import HostStack
from stepwire.monitoring.run_folder.schema import ScaleInfo
from stepwire.testbed.run.scaling.engine_costs import FCT_LIMIT, EngineCosts
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import is_native


def cap_notes(factor: float, set_by: str, wanted: float) -> list[str]:
    """The planner aims well inside the verdict's limits, so a cap matters only once it halves the factor."""
    if wanted < 2 * factor:
        return []
    return [
        f"Warning: the time factor is held to {factor:g} by {set_by}, and this machine needs about {wanted:g}. "
        "The run may be inconclusive."
    ]


def scale_notes(scenario: Scenario, info: ScaleInfo, costs: EngineCosts, host_stack: HostStack) -> list[str]:
    notes = []
    if info.split > 1:
        notes.append(f"Frames are {info.split} times smaller on the slow routes (`scale.split`).")
    if info.cut_through:
        notes.append("Ports at which nothing can queue pass frames on without storing them (`scale.cut_through`).")
    if info.iteration_distortion > costs.distortion or info.fct_distortion > FCT_LIMIT:
        cause = f"At a byte factor of {info.bytes}, frames are coarse"
        if scenario.roce:
            cause = f"At a byte factor of {info.bytes}, sizes are rounded"
        elif info.bytes == 1:
            cause = "Messages are so small that gloo's headers and the storing of frames count"
        notes.append(
            f"{cause}: they may add up to {info.iteration_distortion:.1%} to the iteration and "
            f"{info.fct_distortion:.1%} to the median FCT."
        )
    skew_s, growth_s = max(info.skew_response, key=lambda point: point[1] / point[0])
    if growth_s > 3 * skew_s:
        notes.append(
            f"This plan is sensitive to skew: in the flow model, ranks that start {format_time(skew_s)} apart take at "
            f"least {format_time(growth_s)} longer. Ranks start together here, which real ones do not."
        )
    if any(map(is_native, scenario.plan.tasks)):
        notes.append("gloo's own collectives are timed whole, in collectives.csv, and give no flows.")
    return notes + host_stack.notes(info.bytes, info.time, scenario.fabric.has_long_haul)
