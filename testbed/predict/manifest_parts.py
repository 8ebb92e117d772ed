"""Converts a scenario's links, levels and tasks into the records of the run folder's manifest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from stepwire.emulator.faults.effects import Effect, at_highest_rates
from stepwire.emulator.graph.fabric import Fabric, Link
from stepwire.monitoring.run_folder.schema import LevelInfo, LinkInfo, TaskInfo, TrainingInfo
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


def task_infos(tasks: Iterable[Task]) -> list[TaskInfo]:
    as_lists = cache(lambda groups: [list(group) for group in groups.members])

    def info(task: Task) -> TaskInfo:
        collective = task if isinstance(task, Collective) else None
        return TaskInfo(
            name=task.name,
            phase=task.phase,
            op=collective.op if collective else "compute",
            algorithm=collective.algorithm if collective else "",
            size_bytes=collective.size_bytes if collective else 0,
            groups=as_lists(task.groups),
            job=task.job,
            turn=task.turn,
            parallelism=collective.parallelism if collective else "",
            calls=collective.calls if collective else 1,
        )

    return list(map(info, tasks))


def training_info(plan: Plan) -> TrainingInfo | None:
    return TrainingInfo(*plan.training) if plan.training else None
