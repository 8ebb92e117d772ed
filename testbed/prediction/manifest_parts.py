"""A scenario's parts in the terms of the run folder's schema."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from stepwire.emulator.graph.fabric import Fabric, Link
from stepwire.monitoring.run_folder.schema import LevelInfo, LinkInfo, TaskInfo, TrainingInfo
from stepwire.workloads.plan.tasks import Compute, Plan, Task


def link_info(link: Link) -> LinkInfo:
    properties = link.properties
    values = (
        properties.rate_bps,
        properties.delay_s,
        properties.buffer_bytes,
        properties.loss,
        properties.jitter_s,
        properties.ecn_bytes,
    )
    return LinkInfo(link.a, link.b, link.tier, *values)


def level_infos(fabric: Fabric) -> list[LevelInfo]:
    capacities_bps: dict[str, float] = defaultdict(float)
    for link in (fabric.links[links[0]] for links in fabric.reported_links):
        capacities_bps[link.tier] += 2 * link.properties.rate_bps
    return [LevelInfo(each.name, each.tier, each.rate_bps, capacities_bps[each.tier]) for each in fabric.levels]


def task_infos(tasks: Iterable[Task]) -> list[TaskInfo]:
    listed, infos = cache(lambda groups: [list(group) for group in groups.members]), []
    for task in tasks:
        what = ("compute", "", 0) if isinstance(task, Compute) else (task.op, task.algorithm, task.size_bytes)
        parallelism = "" if isinstance(task, Compute) else task.parallelism
        infos.append(TaskInfo(task.name, task.phase, *what, listed(task.groups), task.job, task.turn, parallelism))
    return infos


def training_info(plan: Plan) -> TrainingInfo | None:
    return TrainingInfo(*plan.training) if plan.training else None
