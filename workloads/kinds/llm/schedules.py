"""Pipeline schedules as data: the order in which each stage runs its passes."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import accumulate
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


SCHEDULES = {"gpipe": PipelineSchedule(_gpipe), "1f1b": PipelineSchedule(_one_forward_one_backward)}


def peak_in_flight(passes: Iterable[Pass]) -> int:
    """The most forward passes whose activations a stage holds at once.

    >>> peak_in_flight(_gpipe(0, 2, 8)), peak_in_flight(_one_forward_one_backward(0, 2, 8))
    (8, 2)
    """
    return max(accumulate(1 if each.direction is Direction.FORWARD else -1 for each in passes))
