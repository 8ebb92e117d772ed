"""A time that a training job's iteration cannot beat. It is quick, so most layouts need no prediction."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate
from math import ceil

from stepwire.emulator.graph.fabric import Fabric
from stepwire.testbed.scenario.building.algorithm_choice import AlgorithmChooser
from stepwire.testbed.scenario.messages.loads import Loads, total_bytes
from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import parameters_of, replica_groups
from stepwire.workloads.kinds.llm.exchanges import Exchanges
from stepwire.workloads.kinds.llm.items import Exchange, merged
from stepwire.workloads.kinds.llm.job import TrainingJob
from stepwire.workloads.kinds.llm.layer_pass import pass_over
from stepwire.workloads.kinds.llm.pipeline import Pipeline
from stepwire.workloads.kinds.llm.schedules.passes import Direction
from stepwire.workloads.plan.nccl_settings import NcclSettings
from stepwire.workloads.plan.tasks import Collective, Groups, Op, Plan, Tuning

Members = tuple[tuple[int, ...], ...]
CollectiveTime = Callable[[Members, Op, int, int, str, Tuning], float]


def free_network(*_: object) -> float:
    return 0.0


class BusiestLinks:
    """A collective takes at least its library's wait, and the time that its busiest link needs."""

    def __init__(self, fabric: Fabric, nccl: NcclSettings, spread: bool) -> None:
        self._fabric = fabric
        self._chooser = AlgorithmChooser(fabric, nccl)
        self._loads = cache(lambda rank: Loads(fabric, [rank], spread))
        self._groups = cache(Groups)
        self.time_s: CollectiveTime = cache(self._time_s)

    def _time_s(self, members: Members, op: Op, size_bytes: int, calls: int, algorithm: str, tuning: Tuning) -> float:
        if algorithm == "auto" or len(members[0]) == 1:
            return 0.0
        groups = self._groups(members)
        task = Collective(
            name=op, groups=groups, op=op, size_bytes=size_bytes, calls=calls, algorithm=algorithm, tuning=tuning
        )
        (task,) = self._chooser.fit(Plan(self._fabric.gpus, (task,))).collectives
        each = [both for alike in self._loads(members[0][0]).of(task) for both in alike]
        return task.wait_s + total_bytes(each).longest_s(self._fabric.arrays)


def _passes_s(config: TrainingConfig, stage: int, parts: list[Part], collective_s: CollectiveTime) -> float:
    """One micro-batch's forward and backward passes over these parts. Even loads on the experts are the quickest."""
    config = replace(config, expert_loads=None)
    exchanges = Exchanges(config, stage)
    total_s = 0.0
    overlapped_s = 0.0
    for direction in (Direction.FORWARD, Direction.BACKWARD):
        for item in merged([item for part in parts for item in pass_over(config, part, direction)]):
            if not isinstance(item, Exchange) or collective_s is free_network:
                total_s += item.compute_s
                continue
            time_s = max(
                collective_s(task.groups.members, task.op, task.size_bytes, task.calls, task.algorithm, task.tuning)
                for lane in exchanges.lanes(item)
                for task in lane
            )
            if item.tokens and config.overlaps_experts:
                overlapped_s += time_s
                time_s = 0.0
            total_s += max(time_s, item.compute_s)
    return max(total_s, overlapped_s)


def _first_forward_s(config: TrainingConfig, stage: int) -> float:
    return sum(
        item.compute_s for part in config.chunk_parts(stage, 0) for item in pass_over(config, part, Direction.FORWARD)
    )


def _reduction_s(config: TrainingConfig, stage: int, collective_s: CollectiveTime) -> float:
    """In one call, which is no slower than in buckets."""
    size_bytes = ceil(parameters_of(config.parts(stage), "dense") * config.gradient_bytes)
    if config.shard_group or not size_bytes:
        return 0.0
    op: Op = "reduce_scatter" if config.zero else "all_reduce"
    return collective_s(
        replica_groups(config, stage, "dense").members, op, size_bytes, 1, config.algorithm, config.tuning
    )


def _pipeline_s(pipeline: Pipeline, collective_s: CollectiveTime) -> float:
    """A stage is idle while the first micro-batch crosses the earlier stages, and the last one crosses them back.

    A schedule that splits or overlaps passes may fill the second wait, and one that has two ends fills both.
    """
    first = pipeline[0]
    stages = list(enumerate(pipeline))
    chunks = range(first.schedule.model_chunks)
    chunks_s = [
        [_passes_s(c, stage, c.chunk_parts(stage, chunk), collective_s) for chunk in chunks] for stage, c in stages
    ]
    if first.schedule.is_plain:
        crossing_s = [each_s[0] for each_s in chunks_s]
    else:
        crossing_s = [
            _first_forward_s(config, stage) if first.schedule.copies == 1 else 0.0 for stage, config in stages
        ]
    idle_s = [0.0, *accumulate(crossing_s)]
    count = first.micro_batches // first.schedule.copies
    busy_s = max(idle_s[stage] + count * sum(each_s) for stage, each_s in enumerate(chunks_s))
    # The micro-batches that end before any gradient leaves.
    before = count - 1 if len(chunks) == 1 and first.zero < 2 else 0
    return max(busy_s, before * sum(chunks_s[0]) + _reduction_s(first, 0, collective_s))


def least_time_s(job: TrainingJob, collective_s: CollectiveTime = free_network) -> float:
    return max(_pipeline_s(pipeline, collective_s) for pipeline in job.pipelines)
