"""Converts a scenario's links, levels and tasks into the records of the run folder's manifest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from math import isfinite
from typing import TypedDict

from stepwire.emulator.faults.effects import Effect, at_highest_rates
from stepwire.emulator.graph.fabric import Fabric, Link
from stepwire.monitoring.run_folder.schema import JobInfo, LevelInfo, LinkInfo, PlannedFlow, TaskInfo, TrainingInfo
from stepwire.results.critical_path import Cause
from stepwire.testbed.scenario.messages.paths import RoutePath
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Collective, Plan, Task


def link_info(link: Link) -> LinkInfo:
    return LinkInfo(
        a=link.a,
        b=link.b,
        tier=link.tier,
        rate_bps=link.properties.rate_bps,
        delay_s=link.properties.delay_s,
        buffer_bytes=link.properties.buffer_bytes,
        loss=link.properties.loss,
        jitter_s=link.properties.jitter_s,
        ecn_bytes=link.properties.ecn_bytes,
    )


def level_infos(fabric: Fabric, effects: Sequence[Effect]) -> list[LevelInfo]:
    fabric = at_highest_rates(fabric, effects)
    capacities_bps: defaultdict[str, float] = defaultdict(float)
    for link in (fabric.links[links[0]] for links in fabric.reported_links):
        capacities_bps[link.tier] += 2 * link.properties.rate_bps
    return [LevelInfo(each.name, each.tier, each.rate_bps, capacities_bps[each.tier]) for each in fabric.levels]


def _stands_for_s(task: Collective) -> dict[Cause, float]:
    folded = task.folded
    parts_s: dict[Cause, float] = {
        "delay_s": folded.delay_s + task.merging_s,
        "queueing_s": folded.windows_s,
        "sending_s": folded.sending_s,
    }
    return {cause: time_s for cause, time_s in parts_s.items() if time_s > 0}


def task_infos(tasks: Iterable[Task]) -> list[TaskInfo]:
    as_lists = cache(lambda groups: [list(group) for group in groups.members])

    def info(task: Task) -> TaskInfo:
        groups = as_lists(task.groups)
        if not isinstance(task, Collective):
            return TaskInfo(task.name, task.phase, "compute", "", 0, groups, task.job, task.turn)
        return TaskInfo(
            name=task.name,
            phase=task.phase,
            op=task.op,
            algorithm=task.algorithm,
            size_bytes=task.size_bytes,
            groups=groups,
            job=task.job,
            turn=task.turn,
            parallelism=task.parallelism,
            calls=task.calls,
            wait_s=task.wait_s,
            stands_for_s=_stands_for_s(task),
            window_bytes=task.limit.window_bytes / task.calls
            if task.limit and isfinite(task.limit.window_bytes)
            else None,
            meets=task.meets,
            awaits_ready=task.awaits_ready,
            awaits_receipt=task.awaits_receipt,
        )

    return list(map(info, tasks))


def training_info(plan: Plan) -> TrainingInfo | None:
    return TrainingInfo(*plan.training) if plan.training else None


def planned_flow(
    fabric: Fabric, flow_id: str, task: int, src: int, dst: int, size_bytes: int, path: RoutePath
) -> PlannedFlow:
    """Without any prediction."""
    ideal_s = path.ideal_fct_s(size_bytes)
    hops = fabric.reported_route(path.hops)
    return PlannedFlow(flow_id, task, src, dst, size_bytes, ideal_s, None, delay_s=path.delay_s, hops=hops)


class Described(TypedDict):
    """The fields of a manifest that follow from the scenario alone."""

    name: str
    label: str
    ranks: int
    nodes: list[str]
    links: list[LinkInfo]
    levels: list[LevelInfo]
    tasks: list[TaskInfo]
    fixed_circuits: list[tuple[int, int, int]]
    effects: list[str]
    dropping_links: list[int]
    cut_links: list[list[int]]
    jobs: list[JobInfo]
    picked: dict[str, str]
    training: TrainingInfo | None


def described(scenario: Scenario) -> Described:
    fabric = scenario.fabric
    fixed = scenario.circuit_plan.timetable.fixed if scenario.circuit_plan else ()

    def reported(links: frozenset[int]) -> list[int]:
        return [index for index, some in enumerate(fabric.reported_links) if links.intersection(some)] if links else []

    return {
        "name": scenario.name,
        "label": scenario.label,
        "ranks": scenario.ranks,
        "nodes": list(fabric.names),
        "links": [link_info(fabric.links[links[0]]) for links in fabric.reported_links],
        "levels": level_infos(fabric, scenario.effects),
        "tasks": task_infos(task for plan in scenario.plans for task in plan.tasks),
        "fixed_circuits": [(trunk.a, trunk.b, trunk.width) for trunk in fixed],
        "effects": [effect.title for effect in scenario.effects],
        "dropping_links": reported(frozenset(link for each in scenario.effects if each.drops for link in each.links)),
        "cut_links": [reported(effect.links) if effect.cut else [] for effect in scenario.effects],
        "jobs": [JobInfo(job.name, list(job.ranks), job.repeat) for job in scenario.plan.jobs],
        "picked": scenario.picked,
        "training": training_info(scenario.plan),
    }
