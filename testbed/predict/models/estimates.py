"""The parts of an estimate that several models share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from stepwire.monitoring.analysis.breakdown import PARTS, breakdown, local_end_s, training_figures
from stepwire.monitoring.analysis.statistics import fct_statistics
from stepwire.monitoring.analysis.utilisation import utilisation, whole_job_utilisation
from stepwire.monitoring.run_folder.schema import Span
from stepwire.results.figures import (
    Utilisation,
)
from stepwire.results.prediction import (
    Estimate,
)
from stepwire.testbed.predict.findings import Gap
from stepwire.testbed.predict.fold_summary import fold_summary
from stepwire.testbed.predict.manifest_parts import level_infos, task_infos, training_info
from stepwire.testbed.predict.solvers.flow import Timeline, job_iteration_times_s
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import message_id
from stepwire.workloads.plan.tasks import Plan


def utilisation_of(scenario: Scenario, tier_bytes: Mapping[str, float], time_s: float) -> Utilisation | None:
    """The whole job's, from the bytes of one iteration."""
    if folded := fold_summary(scenario, time_s):
        return whole_job_utilisation(folded, tier_bytes, time_s)
    levels = level_infos(scenario.fabric, scenario.effects)
    return utilisation(levels, tier_bytes, time_s) if levels else None


def transport_gaps(scenario: Scenario) -> list[Gap]:
    """What no fluid has. RoCE's congested ports have doubts of their own."""
    applies = {
        Gap.LOSS_RECOVERY: scenario.transport.loses_frames_anywhere,
        Gap.CONGESTION_CONTROL: scenario.transport.kernel_congestion_control is not None,
        Gap.JITTER: scenario.largest_jitter_s > 0,
    }
    return [gap for gap in applies if applies[gap]]


def is_measurable(flow: ModelledFlow) -> bool:
    """Whether a run would record its FCT. Neither gloo's own segments nor a message's earlier slices are timed."""
    return not flow.inside_gloo and flow.flow_id == message_id(flow.flow_id)


def _spans(timeline: Timeline) -> list[Span]:
    return [Span(0, task, rank, start_s, end_s) for (task, rank), (start_s, end_s) in timeline.spans_s.items()]


def _mean_parts(breakdowns: Sequence[dict[str, float]]) -> dict[str, float]:
    return {part: fmean(each[part] for each in breakdowns) for part in PARTS}


def _tier_bytes(scenario: Scenario, flows: list[ModelledFlow], iterations: int) -> dict[str, float]:
    tiers = [link.tier for link in scenario.fabric.links]
    carried: Counter[str] = Counter()
    for flow in flows:
        for hop in flow.hops:
            carried[tiers[hop >> 1]] += flow.size_bytes
    return {tier: size / iterations for tier, size in carried.items()}


def _of_each_job(
    plan: Plan, timelines: Sequence[Timeline], flows: Sequence[ModelledFlow], merged: bool
) -> dict[str, Estimate]:
    jobs: dict[str, Estimate] = {}
    for number, job in enumerate(plan.jobs):
        times_s = [time_s for timeline in timelines for time_s in job_iteration_times_s(plan, timeline)[number]]
        fcts_s = [flow.fct_s for flow in flows if plan.tasks[flow.task].job == number]
        jobs[job.name] = {"iteration_time_s": median(times_s), "fct_s": fct_statistics(fcts_s, merged)}
    return jobs


def estimate_from(scenario: Scenario, timelines: Sequence[Timeline]) -> Estimate:
    """For a model that followed each message."""
    plan = scenario.plan
    times_s = [timeline.time_s for timeline in timelines]
    flows = [flow for timeline in timelines for flow in timeline.flows]
    measurable = list(filter(is_measurable, flows))
    merged = scenario.folding is not None or any(task.calls > 1 for task in plan.collectives)
    plans = {id(timeline.plan): timeline.plan for timeline in timelines}
    tasks = {key: task_infos(each.tasks) for key, each in plans.items()}
    breakdowns_s = [
        breakdown(tasks[id(timeline.plan)], _spans(timeline), timeline.stalls, 0, timeline.time_s)
        for timeline in sorted(timelines, key=lambda timeline: timeline.time_s)
    ]
    middle = slice((len(timelines) - 1) // 2, len(timelines) // 2 + 1)  # the one or two that make the median
    estimate: Estimate = {
        "iteration_time_s": median(times_s),
        "fct_s": fct_statistics([flow.fct_s for flow in measurable], merged),
        "breakdown_s": _mean_parts(breakdowns_s[middle]),
    }
    if scenario.effects or len(timelines) > 1:
        estimate["iteration_times_s"] = times_s
        estimate["mean_breakdown_s"] = _mean_parts(breakdowns_s)
    if used := utilisation_of(scenario, _tier_bytes(scenario, flows, len(timelines)), fmean(times_s)):
        estimate["utilisation"] = used
    if info := training_info(plan):
        local_s = fmean(local_end_s(tasks[id(timeline.plan)], _spans(timeline)) for timeline in timelines)
        estimate["training"] = training_figures(info, local_s, fmean(times_s))
    if plan.jobs:
        estimate["jobs"] = _of_each_job(plan, timelines, measurable, merged)
    return estimate


def for_the_whole_job(folded: Estimate, least_s: float) -> Estimate:
    """No faster than the whole job's bound, and without FCTs, which are those of merged flows."""
    whole: Estimate = {
        **folded,
        "iteration_time_s": max(folded["iteration_time_s"], least_s),
        "fct_s": fct_statistics([]),
    }
    if "iteration_times_s" in folded:
        whole["iteration_times_s"] = [max(time_s, least_s) for time_s in folded["iteration_times_s"]]
    if "jobs" in folded:
        whole["jobs"] = {name: {**job, "fct_s": fct_statistics([])} for name, job in folded["jobs"].items()}
    return whole
