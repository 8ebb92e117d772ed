"""Alpha-beta: each round of a collective costs a delay and a time for each byte. It takes any size."""

from collections.abc import Sequence
from dataclasses import replace

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.monitoring.analysis.breakdown import training_figures
from stepwire.results.prediction import (
    Estimate,
)
from stepwire.testbed.predict.findings import Finding, Gap
from stepwire.testbed.predict.manifest_parts import training_info
from stepwire.testbed.predict.models.estimates import transport_gaps, utilisation_of
from stepwire.testbed.predict.models.model import (
    Model,
    Question,
)
from stepwire.testbed.predict.notices import rules
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.predict.solvers.bound import link_bound
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import SYNC, Collective, Compute, Plan, Task

_ROUNDING = 1.001
_NOTICEABLE_DELAY = 0.05  # of a round's sending time


def _without_sync(plan: Plan) -> Plan:
    """The sync between sites comes last on each rank, so making it take no time leaves the local step."""
    return _with_instant(plan, [task.phase == SYNC for task in plan.tasks])


def _with_instant(plan: Plan, chosen: Sequence[bool]) -> Plan:
    """The plan in which the chosen tasks take no time and send nothing."""

    def instant(task: Task) -> Compute:
        return Compute(name=task.name, groups=task.groups, stream=task.stream, after=task.after, duration_s=0)

    tasks = (instant(task) if is_chosen else task for task, is_chosen in zip(plan.tasks, chosen, strict=True))
    return replace(plan, tasks=tuple(tasks))


def _has_few_long_haul_steps(scenario: Scenario, alpha_beta: AlphaBeta) -> bool:
    """Whether alpha-beta charges every round of a ring for a long-haul delay that only some messages have."""
    if not scenario.fabric.has_long_haul:
        return False
    tasks = {
        (task.pattern, task.size_bytes): (index, task)
        for index, task in enumerate(scenario.plan.tasks)
        if isinstance(task, Collective)
    }
    return any(
        rounds.count > 2
        and 0 < dict(price.crossings).get(LinkRole.LONG_HAUL, 0) < len(group)
        and price.alpha_s > _NOTICEABLE_DELAY * rounds.size * price.beta_s
        for index, task in tasks.values()
        for group, priced in alpha_beta.distinct_groups(index, task)
        for rounds, prices in priced
        for price in prices
    )


def _gaps(scenario: Scenario, alpha_beta: AlphaBeta, was_raised: bool) -> list[Gap]:
    """Alpha-beta knows whether it met shared links only once it has priced the plan."""
    applies = {
        Gap.SHARED_LINKS: alpha_beta.has_contention or was_raised,
        Gap.FEW_LONG_HAUL_STEPS: _has_few_long_haul_steps(scenario, alpha_beta),
        Gap.POLICY_ORDER: scenario.circuit_plan is not None and scenario.circuit_plan.reordered,
        Gap.EVENTS: any(not effect.flow for effect in scenario.effects),
        Gap.BACKGROUND: any(effect.flow for effect in scenario.effects),
        Gap.OTHER_JOBS: len(scenario.plan.jobs) > 1,
    }
    return [gap for gap in applies if applies[gap]] + transport_gaps(scenario)


def _local_step_s(question: Question) -> float:
    local = _without_sync(question.scenario.plan)
    least_s = link_bound(local, question.solvers.paths, question.scenario.effects).time_s
    return max(question.solvers.alpha_beta.time_s(local), least_s)


def _of_each_job(question: Question, ends_s: Sequence[float]) -> dict[str, Estimate]:
    plan = question.scenario.plan
    jobs: dict[str, Estimate] = {}
    for number, job in enumerate(plan.jobs):
        alone = _with_instant(plan, [task.job != number for task in plan.tasks])
        own_s = max(ends_s[rank] for rank in job.ranks) - job.start_s
        least_s = link_bound(alone, question.solvers.paths, question.scenario.effects).time_s
        jobs[job.name] = {"iteration_time_s": max(own_s, least_s) / job.repeat}
    return jobs


class AlphaBetaModel(Model):
    """It does not see every shared link, so its figure is raised to the bound where it falls below."""

    name = "alpha-beta"
    is_default = True
    rules = rules.OF_ALPHA_BETA

    def times_s(self, question: Question) -> list[float]:
        return [max(question.solvers.alpha_beta.time_s(question.scenario.plan), question.bound.time_s)]

    def estimate(self, question: Question) -> Finding:
        scenario = question.scenario
        plan = scenario.plan
        alpha_beta = question.solvers.alpha_beta
        ends_s = alpha_beta.ends_s(plan)
        time_s = max(*ends_s, question.bound.time_s)
        estimate: Estimate = {"iteration_time_s": time_s}
        if not (scenario.circuit_plan or scenario.recording):
            used = utilisation_of(scenario, alpha_beta.tier_bytes(plan), time_s)
            if used:
                estimate["utilisation"] = used
        if info := training_info(plan):
            local_s = _local_step_s(question) if info.sync_every > 1 else time_s
            estimate["training"] = training_figures(info, local_s, time_s)
        if plan.jobs:
            estimate["jobs"] = _of_each_job(question, ends_s)
        was_raised = max(ends_s) * _ROUNDING < time_s
        if was_raised:
            estimate["raised_from_s"] = max(ends_s)
        gaps = _gaps(scenario, alpha_beta, was_raised)
        return Finding(scenario=scenario, solvers=question.solvers, estimate=estimate, time_s=time_s, gaps=gaps)
