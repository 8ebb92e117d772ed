"""Pipeline schedules as data: the order in which each stage runs its passes."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple


class Direction(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"


class Pass(NamedTuple):
    direction: Direction
    micro_batch: int
    model_chunk: int = 0  # which of the stage's ranges of layers


class PipelineSchedule(NamedTuple):
    passes: Callable[[int, int, int], list[Pass]]  # from the stage, the number of stages and that of micro-batches
    model_chunks: int = 1  # the ranges of layers that each stage holds


def _gpipe(_stage: int, _stages: int, micro_batches: int) -> list[Pass]:
    """All forward passes, and then all backward passes (Huang et al., 2019)."""
    return [Pass(direction, batch) for direction in Direction for batch in range(micro_batches)]


def _one_forward_one_backward(stage: int, stages: int, micro_batches: int) -> list[Pass]:
    """Fill the pipeline, and then alternate (Narayanan et al., 2021).

    >>> [f"{each.direction[0]}{each.micro_batch}" for each in _one_forward_one_backward(0, 2, 3)]
    ['f0', 'f1', 'b0', 'f2', 'b1', 'b2']
    """
    ahead = min(stages - stage, micro_batches)
    order = [Pass(Direction.FORWARD, batch) for batch in range(ahead)]
    for batch in range(micro_batches):
        order.append(Pass(Direction.BACKWARD, batch))
        if batch + ahead < micro_batches:
            order.append(Pass(Direction.FORWARD, batch + ahead))
    return order


def _interleaved(chunks: int, stage: int, stages: int, micro_batches: int) -> list[Pass]:
    """Micro-batches go through each model chunk in groups of one for each stage (Narayanan et al., 2021).

    Any that are left over join the last group.

    >>> " ".join(f"{p.direction[0]}{p.micro_batch}.{p.model_chunk}" for p in _interleaved(2, 1, 2, 2))
    'f0.0 f1.0 f0.1 b0.1 f1.1 b1.1 b0.0 b1.0'
    """
    starts = range(0, max(micro_batches - stages, 0) + 1, stages)
    groups = [range(*ends) for ends in pairwise([*starts, micro_batches])]
    order = [(batch, chunk) for group in groups for chunk in range(chunks) for batch in group]
    forwards = [Pass(Direction.FORWARD, batch, chunk) for batch, chunk in order]
    backwards = [Pass(Direction.BACKWARD, batch, chunks - 1 - chunk) for batch, chunk in order]
    ahead = 2 * (stages - stage - 1) + (chunks - 1) * len(groups[-1])
    steady = [each for both in zip(forwards[ahead:], backwards, strict=False) for each in both]
    return forwards[:ahead] + steady + backwards[len(steady) // 2 :]


def interleaved(chunks: int) -> PipelineSchedule:
    return PipelineSchedule(partial(_interleaved, chunks), chunks)


SCHEDULES = {"gpipe": PipelineSchedule(_gpipe), "1f1b": PipelineSchedule(_one_forward_one_backward)}


def peak_in_flight(passes: Iterable[Pass], chunk_sizes: Sequence[float] = (1,)) -> float:
    """The most activations that a stage holds at once, given the size of one pass's for each model chunk.

    >>> peak_in_flight(_gpipe(0, 2, 8)), peak_in_flight(_one_forward_one_backward(0, 2, 8))
    (8, 2)
    """
    signs = {Direction.FORWARD: 1, Direction.BACKWARD: -1}
    return max(accumulate(signs[each.direction] * chunk_sizes[each.model_chunk] for each in passes))
