"""Joins the pipeline stages' passes into one list of tasks."""

from collections import deque

from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel
from stepwire.workloads.kinds.llm.schedules import Pass
from stepwire.workloads.kinds.llm.stage import PipelineStage
from stepwire.workloads.kinds.llm.streams import TimedTasks, in_time_order
from stepwire.workloads.plan.tasks import Task


def tasks(config: TrainingConfig, strategy: type[DataParallel]) -> tuple[Task, ...]:
    """Each stage follows its schedule for as long as the pass before, on the neighbouring stage, has been written."""
    timed: TimedTasks = []
    stages = [PipelineStage(config, strategy, number, timed) for number in range(config.stages)]
    left = [deque(config.passes(number)) for number in range(config.stages)]
    sent: dict[tuple[int, Pass], int | None] = {}
    while any(left):
        written = len(sent)
        for number, stage in enumerate(stages):
            while left[number]:
                source = config.neighbour(number, left[number][0], by=-1)
                if source and source not in sent:
                    break
                this = left[number].popleft()
                sent[number, this] = stage.run(this, sent[source] if source else None)
        assert len(sent) > written, "the pipeline schedule deadlocks"
    return in_time_order(timed)
