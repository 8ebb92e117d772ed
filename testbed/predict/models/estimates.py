"""What each model estimates for a scenario."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, median
from typing import Any

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.monitoring.analysis.breakdown import PARTS, breakdown, local_end_s, training_figures
from stepwire.monitoring.analysis.summary import fct_statistics
from stepwire.monitoring.analysis.utilisation import utilisation, whole_job_utilisation
from stepwire.monitoring.run_folder.schema import Span
from stepwire.testbed.predict.manifest_parts import level_infos, task_infos, training_info
from stepwire.testbed.predict.notices.folding import fold_summary
from stepwire.testbed.predict.solvers.bound import LinkBound, link_bound
from stepwire.testbed.predict.solvers.flow import Timeline, job_iteration_times_s
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import message_id
from stepwire.workloads.plan.tasks import SYNC, Compute, Plan, Task

_ROUNDING = 1.001


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One model's figures for a scenario, or for one of its jobs. A figure that the model does not give is None."""

    iteration_time_s: float
    fct_s: dict[str, Any] | None = None  # count, p50, p99 and max
    iteration_times_s: list[float] | None = None  # where iterations differ
    without_events_s: float | None = None
    utilisation: dict[str, Any] | None = None
    breakdown_s: dict[str, float] | None = None  # of `iteration_time_s`
    mean_breakdown_s: dict[str, float] | None = None  # where iterations differ
    training: dict[str, Any] | None = None
    jobs: "dict[str, Estimate] | None" = None
    sharing: str | None = None  # how the flow model shared the links
    roce: dict[str, float] | None = None  # the packet model's counts, over all its iterations
    raised_from_s: float | None = None  # alpha-beta's own figure, where that is below the physical bound
    leaves_out: list[str] | None = None
    doubts: list[str] | None = None

    def as_json(self) -> dict[str, Any]:
        """As it appears under `predicted` in results."""
        return asdict(self, dict_factory=lambda items: {key: value for key, value in items if value is not None})


def _utilisation(scenario: Scenario, tier_bytes: Mapping[str, float], time_s: float) -> dict[str, Any] | None:
    """The whole job's, from the bytes of one iteration."""
    if folded := fold_summary(scenario, time_s):
        return whole_job_utilisation(folded, tier_bytes, time_s)
    levels = level_infos(scenario.fabric, scenario.effects)
    return utilisation(levels, tier_bytes, time_s) if levels else None


def alpha_beta_estimate(scenario: Scenario, models: Solvers, bound: LinkBound) -> Estimate:
    """Alpha-beta does not see every shared link, so its figure is raised to the bound where it falls below."""
    plan = scenario.plan
    model = models.alpha_beta
    ends_s = model.ends_s(plan)
    time_s = max(*ends_s, bound.time_s)
    used = None
    training = None
    if not (scenario.circuit_plan or scenario.recording):
        used = _utilisation(scenario, model.tier_bytes(plan), time_s)
    if info := training_info(plan):
        local_s = time_s
        if info.sync_every > 1:
            local = _without_sync(plan)
            local_s = max(model.time_s(local), link_bound(local, models.paths, scenario.effects).time_s)
        training = training_figures(info, local_s, time_s)
    jobs = {}
    for number, job in enumerate(plan.jobs):
        alone = _with_instant(plan, [task.job != number for task in plan.tasks])
        own_s = max(ends_s[rank] for rank in job.ranks) - job.start_s
        least_s = link_bound(alone, models.paths, scenario.effects).time_s
        jobs[job.name] = Estimate(iteration_time_s=max(own_s, least_s) / job.repeat)
    return Estimate(
        iteration_time_s=time_s,
        utilisation=used,
        training=training,
        jobs=jobs or None,
        raised_from_s=max(ends_s) if max(ends_s) * _ROUNDING < time_s else None,
    )


def _without_sync(plan: Plan) -> Plan:
    """The sync between sites comes last on each rank, so making it take no time leaves the local step."""
    return _with_instant(plan, [task.phase == SYNC for task in plan.tasks])


def _with_instant(plan: Plan, chosen: Sequence[bool]) -> Plan:
    """The plan in which the chosen tasks take no time and send nothing."""

    def instant(task: Task) -> Compute:
        return Compute(name=task.name, groups=task.groups, stream=task.stream, after=task.after, duration_s=0)

    tasks = (instant(task) if is_chosen else task for task, is_chosen in zip(plan.tasks, chosen, strict=True))
    return replace(plan, tasks=tuple(tasks))


def is_measurable(flow: ModelledFlow) -> bool:
    """Whether a run would record its FCT. Neither gloo's own segments nor a message's earlier slices are timed."""
    return not flow.inside_gloo and flow.flow_id == message_id(flow.flow_id)


def _spans(timeline: Timeline) -> list[Span]:
    return [Span(0, task, rank, start_s, end_s) for (task, rank), (start_s, end_s) in timeline.spans_s.items()]


def _mean_parts(breakdowns: Sequence[dict[str, float]]) -> dict[str, float]:
    return {part: fmean(each[part] for each in breakdowns) for part in PARTS}


def flow_estimate(scenario: Scenario, models: Solvers, timelines: list[Timeline]) -> Estimate:
    plan = scenario.plan
    times_s = [timeline.time_s for timeline in timelines]
    flows = [flow for timeline in timelines for flow in timeline.flows]
    measurable = list(filter(is_measurable, flows))
    differ = bool(scenario.effects) or len(timelines) > 1
    tasks = {id(its): task_infos(its.tasks) for its in {id(line.plan): line.plan for line in timelines}.values()}
    parts_s = [
        breakdown(tasks[id(line.plan)], _spans(line), line.stalls, 0, line.time_s)
        for line in sorted(timelines, key=lambda line: line.time_s)
    ]
    training = None
    merged = scenario.folding is not None or any(task.calls > 1 for task in plan.collectives)
    if info := training_info(plan):
        local_s = fmean(local_end_s(tasks[id(line.plan)], _spans(line)) for line in timelines)
        training = training_figures(info, local_s, fmean(times_s))
    jobs = {
        job.name: Estimate(
            iteration_time_s=median(each for line in timelines for each in job_iteration_times_s(plan, line)[number]),
            fct_s=fct_statistics([flow.fct_s for flow in measurable if plan.tasks[flow.task].job == number], merged),
        )
        for number, job in enumerate(plan.jobs)
    }
    return Estimate(
        iteration_time_s=median(times_s),
        fct_s=fct_statistics([flow.fct_s for flow in measurable], merged),
        iteration_times_s=times_s if differ else None,
        utilisation=_utilisation(scenario, _tier_bytes(scenario, flows, len(timelines)), fmean(times_s)),
        breakdown_s=_mean_parts(parts_s[(len(parts_s) - 1) // 2 : len(parts_s) // 2 + 1]),
        mean_breakdown_s=_mean_parts(parts_s) if differ else None,
        training=training,
        jobs=jobs or None,
        sharing=models.sharing,
    )


def for_the_whole_job(folded: Estimate, bound: LinkBound) -> Estimate:
    """The flow model's estimate of a folded job, without its FCTs, which are those of merged flows."""
    time_s = max(folded.iteration_time_s, bound.time_s)
    jobs = folded.jobs or {}
    doubts = folded.doubts or []
    if time_s > (1 + DOUBT_THRESHOLD) * folded.iteration_time_s:
        doubts = [*doubts, "The folded job is faster than the busiest link allows, so this is that link's bound."]
    return replace(
        folded,
        iteration_time_s=time_s,
        iteration_times_s=folded.iteration_times_s
        and [max(each_s, bound.time_s) for each_s in folded.iteration_times_s],
        fct_s=fct_statistics([]),
        jobs={name: replace(job, fct_s=fct_statistics([])) for name, job in jobs.items()} or None,
        doubts=doubts,
    )


def packet_estimate(scenario: Scenario, models: Solvers, timelines: list[Timeline]) -> Estimate:
    each = [timeline.counts for timeline in timelines if timeline.counts]
    counts = {key: (fmean if key == "delivered" else sum)(its[key] for its in each) for key in each[0]}
    return replace(flow_estimate(scenario, models, timelines), sharing=None, roce=counts)


def _tier_bytes(scenario: Scenario, flows: list[ModelledFlow], iterations: int) -> dict[str, float]:
    tiers = [link.tier for link in scenario.fabric.links]
    carried: Counter[str] = Counter()
    for flow in flows:
        for hop in flow.hops:
            carried[tiers[hop >> 1]] += flow.size_bytes
    return {tier: size / iterations for tier, size in carried.items()}
