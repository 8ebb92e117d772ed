"""What each model estimates for a scenario."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from statistics import median
from typing import Any

from stepwire.emulator.graph.fabric import Fabric
from stepwire.monitoring.analysis.breakdown import breakdown, local_end_s, training_figures
from stepwire.monitoring.analysis.summary import fct_statistics
from stepwire.monitoring.analysis.utilisation import utilisation
from stepwire.monitoring.run_folder.schema import Span
from stepwire.testbed.loading.scenario import Scenario
from stepwire.testbed.models.flow import Timeline, job_iteration_times_s, median_timeline
from stepwire.testbed.models.fluids import ModelledFlow
from stepwire.testbed.models.suite import Models
from stepwire.testbed.prediction.manifest_parts import level_infos, task_infos, training_info
from stepwire.workloads.actions.expansion import message_id
from stepwire.workloads.plan.tasks import SYNC, Compute, Plan, Task


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One model's figures for a scenario, or for one of its jobs. A figure that the model does not give is None."""

    iteration_time_s: float
    fct_s: dict[str, Any] | None = None  # count, p50, p99 and max
    iteration_times_s: list[float] | None = None  # where iterations differ
    utilisation: dict[str, Any] | None = None
    breakdown_s: dict[str, float] | None = None
    training: dict[str, Any] | None = None
    jobs: "dict[str, Estimate] | None" = None
    sharing: str | None = None  # how the flow model shared the links
    leaves_out: list[str] | None = None

    def as_json(self) -> dict[str, Any]:
        """As it appears under `predicted` in results."""
        return asdict(self, dict_factory=lambda items: {key: value for key, value in items if value is not None})


def alpha_beta_estimate(scenario: Scenario, models: Models) -> Estimate:
    plan, model = scenario.plan, models.alpha_beta
    ends_s = model.ends_s(plan)
    time_s, used, training = max(ends_s), None, None
    if scenario.fabric.levels and not (scenario.booking or scenario.recording):
        used = utilisation(level_infos(scenario.fabric), model.tier_bytes(plan), time_s)
    if info := training_info(plan):
        local_s = model.time_s(_without_sync(plan)) if info.sync_every > 1 else time_s
        training = training_figures(info, local_s, time_s)
    jobs = {
        job.name: Estimate(iteration_time_s=(max(ends_s[rank] for rank in job.ranks) - job.start_s) / job.repeat)
        for job in plan.jobs
    }
    return Estimate(iteration_time_s=time_s, utilisation=used, training=training, jobs=jobs or None)


def _without_sync(plan: Plan) -> Plan:
    """The sync between sites comes last on each rank, so making it take no time leaves the local step."""

    def instant(task: Task) -> Compute:
        return Compute(name=task.name, groups=task.groups, stream=task.stream, after=task.after, duration_s=0)

    return replace(plan, tasks=tuple(instant(task) if task.phase == SYNC else task for task in plan.tasks))


def is_measurable(flow: ModelledFlow) -> bool:
    """Whether a run would record its FCT. Neither gloo's own segments nor a message's earlier slices are timed."""
    return not flow.inside_gloo and flow.flow_id == message_id(flow.flow_id)


def flow_estimate(scenario: Scenario, models: Models, timelines: list[Timeline]) -> Estimate:
    plan, times_s = scenario.plan, [timeline.time_s for timeline in timelines]
    flows = [flow for timeline in timelines for flow in timeline.flows]
    measurable, typical = list(filter(is_measurable, flows)), median_timeline(timelines)
    tasks, info = task_infos(typical.plan.tasks), training_info(plan)
    spans = [Span(0, task, rank, start_s, end_s) for (task, rank), (start_s, end_s) in typical.spans_s.items()]
    jobs = {
        job.name: Estimate(
            iteration_time_s=median(each for line in timelines for each in job_iteration_times_s(plan, line)[number]),
            fct_s=fct_statistics([flow.fct_s for flow in measurable if plan.tasks[flow.task].job == number]),
        )
        for number, job in enumerate(plan.jobs)
    }
    return Estimate(
        iteration_time_s=median(times_s),
        fct_s=fct_statistics([flow.fct_s for flow in measurable]),
        iteration_times_s=times_s if scenario.effects or len(timelines) > 1 else None,
        utilisation=_flow_utilisation(scenario.fabric, flows, sum(times_s)) if scenario.fabric.levels else None,
        breakdown_s=breakdown(tasks, spans, typical.stalls, 0, typical.time_s),
        training=training_figures(info, local_end_s(tasks, spans), typical.time_s) if info else None,
        jobs=jobs or None,
        sharing=models.sharing_for(plan),
    )


def _flow_utilisation(fabric: Fabric, flows: list[ModelledFlow], time_s: float) -> dict[str, Any]:
    tiers, carried = [link.tier for link in fabric.links], Counter[str]()
    for flow in flows:
        for hop in flow.hops:
            carried[tiers[hop >> 1]] += flow.size_bytes
    return utilisation(level_infos(fabric), carried, time_s)
