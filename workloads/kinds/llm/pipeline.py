"""Joins the pipeline stages' passes, and those of unequal replicas, into one list of tasks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush

from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import BY_ZERO_STAGE
from stepwire.workloads.kinds.llm.handover import Handovers
from stepwire.workloads.kinds.llm.placement import Placement
from stepwire.workloads.kinds.llm.stage import PipelineStage
from stepwire.workloads.kinds.llm.streams import TimedTasks, in_time_order
from stepwire.workloads.plan.tasks import SYNC, Collective, Task, changed

Pipeline = Sequence[TrainingConfig]  # for each stage of some replicas that are alike


def _timed(pipeline: Pipeline) -> TimedTasks:
    timed: TimedTasks = []
    config = pipeline[0]
    stages = [PipelineStage(each, BY_ZERO_STAGE[config.zero], number, timed) for number, each in enumerate(pipeline)]
    Handovers(config, stages).write()
    for stage in stages:
        stage.reduce_gradients()
    if config.stack and config.has_tied_copy:
        stages[0].reduce_tied_embedding(stages[-1])
    if config.schedule.copies > 1:
        for number in range(len(stages) // 2):
            stages[number].reduce_with_mirror(stages[-1 - number])
    for stage in stages:
        stage.update_parameters()
    return timed


def _joined(each: Sequence[TimedTasks], placement: Placement) -> tuple[Task, ...]:
    """All replicas make the same data-parallel collectives in the same order. Each of those becomes one task."""
    keys: dict[object, int] = {}
    timed: TimedTasks = []
    after: defaultdict[int, set[int]] = defaultdict(set)
    earlier: defaultdict[int, set[int]] = defaultdict(set)
    for number, own in enumerate(each):
        indices: list[int] = []
        made: Counter[object] = Counter()
        last: dict[object, int] = {}
        for start_s, task in own:
            stream = placement.place(task.groups.members[0][0], "pp"), task.stream
            shared = isinstance(task, Collective) and task.parallelism in ("dp", SYNC)
            kind = (None if shared else number, stream)
            made[kind] += 1
            index = keys.setdefault((kind, made[kind]), len(keys))
            indices.append(index)
            timed[index : index + 1] = [max([(start_s, task), *timed[index : index + 1]], key=lambda both: both[0])]
            after[index] |= {indices[i] for i in task.after}
            earlier[index] |= after[index] | {last.get(stream, index)} - {index}
            last[stream] = index
    sorter = TopologicalSorter(earlier)
    ready: list[tuple[float, int]] = []
    position: dict[int, int] = {}
    sorter.prepare()
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, (timed[index][0], index))
        index = heappop(ready)[1]
        sorter.done(index)
        position[index] = len(position)
    return tuple(changed(timed[index][1], after=tuple(sorted(position[i] for i in after[index]))) for index in position)


def tasks(pipelines: Sequence[Pipeline]) -> tuple[Task, ...]:
    each = list(map(_timed, pipelines))
    return in_time_order(each[0]) if len(each) == 1 else _joined(each, pipelines[0][0].placement)
