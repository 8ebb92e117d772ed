"""The order of each stage's passes: GPipe (Huang et al., 2019) or 1F1B (Narayanan et al., 2021)."""

from collections import deque

from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.stage import PipelineStage
from stepwire.workloads.kinds.llm.streams import TimedTasks, in_time_order
from stepwire.workloads.plan.tasks import Task


def passes(schedule: str, stage: int, stages: int, micro_batches: int) -> list[tuple[bool, int]]:
    """Whether each is backward, and its micro-batch.

    >>> [("FB"[backward] + str(batch)) for backward, batch in passes("1f1b", 0, 2, 3)]
    ['F0', 'F1', 'B0', 'F2', 'B1', 'B2']
    """
    ahead = micro_batches if schedule == "gpipe" else min(stages - stage, micro_batches)
    order = [(False, batch) for batch in range(ahead)]
    for batch in range(micro_batches):
        order += [(True, batch), *[(False, batch + ahead)] * (batch + ahead < micro_batches)]
    return order


def tasks(config: TrainingConfig) -> tuple[Task, ...]:
    count, draft = config.placement.degrees["pp"], TimedTasks()
    stages = [PipelineStage(config, number, draft) for number in range(count)]
    schedule = config.schedule if count > 1 else "1f1b"
    left = [deque(passes(schedule, number, count, config.micro_batches)) for number in range(count)]
    sent: dict[tuple[int, bool, int], int | None] = {}
    while any(left):
        for number, stage in enumerate(stages):
            while left[number]:
                backward, batch = left[number][0]
                source = number + (1 if backward else -1), backward, batch
                if 0 <= source[0] < count and source not in sent:
                    break
                sent[number, *left[number].popleft()] = stage.run(backward, batch, sent.get(source))
    return in_time_order(draft)
