"""The terms in which a schedule is written."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import accumulate
from typing import Literal, NamedTuple


class Direction(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    # The two halves of a backward pass. Only the first is needed by the stage before.
    INPUTS = "inputs"
    WEIGHTS = "weights"

    @property
    def gives_gradients(self) -> bool:
        """Of the parameters."""
        return self in (Direction.BACKWARD, Direction.WEIGHTS)


class Pass(NamedTuple):
    direction: Direction
    micro_batch: int
    model_chunk: int = 0  # which of the stage's ranges of layers


class Overlapped(NamedTuple):
    """Two passes that run together, so that each one's expert traffic can hide behind the other's compute."""

    forward: Pass
    backward: Pass


Turn = Pass | Overlapped
# How model chunks lie on the stages. `loop` deals them out in turn, and `v` goes down the stages and back.
# `two-way` has the model twice, once each way round, and half of the micro-batches take each.
Layout = Literal["loop", "v", "two-way"]


def passes_in(turns: Iterable[Turn]) -> Iterator[Pass]:
    for turn in turns:
        yield from turn if isinstance(turn, Overlapped) else (turn,)


class PipelineSchedule(NamedTuple):
    """`turns` takes the stage, the number of stages and that of micro-batches. It may raise `SettingError`."""

    turns: Callable[[int, int, int], Sequence[Turn]]
    model_chunks: int = 1  # the ranges of layers that each stage holds
    layout: Layout = "loop"
    is_plain: bool = True  # its passes are whole, and run one at a time

    @property
    def copies(self) -> int:
        """Of the model, in one pipeline."""
        return 2 if self.layout == "two-way" else 1

    def positions(self, stages: int) -> int:
        """Into how many ranges the model's layers are cut."""
        return stages * self.model_chunks // self.copies

    def is_reversed(self, chunk: int) -> bool:
        """Whether forward passes through this chunk go from higher stages to lower."""
        return self.layout != "loop" and chunk % 2 == 1

    def position(self, stage: int, chunk: int, stages: int) -> int:
        """Which range of layers a stage's chunk is."""
        place = stages - 1 - stage if self.is_reversed(chunk) else stage
        return place if self.layout == "two-way" else chunk * stages + place

    def neighbour(self, stage: int, this: Pass, by: int, stages: int) -> tuple[int, Pass] | None:
        """The stage and pass that come next (`by` is 1) or just before (-1) on a micro-batch's way, if any.

        A backward pass is named as a whole one, whether or not that stage splits it.
        """
        if this.direction is Direction.WEIGHTS:
            return None
        is_forward = this.direction is Direction.FORWARD
        position = self.position(stage, this.model_chunk, stages) + (by if is_forward else -by)
        if not 0 <= position < self.positions(stages):
            return None
        chunk = this.model_chunk if self.layout == "two-way" else position // stages
        other = stages - 1 - position % stages if self.is_reversed(chunk) else position % stages
        return other, Pass(Direction.FORWARD if is_forward else Direction.BACKWARD, this.micro_batch, chunk)


def as_whole(this: Pass) -> Pass:
    return this._replace(direction=Direction.BACKWARD) if this.direction is Direction.INPUTS else this


def peak_in_flight(turns: Iterable[Turn], kept: Sequence[float], for_weights: Sequence[float]) -> float:
    """The most activations that a stage holds at once.

    By model chunk, `kept` is what a forward pass leaves, and `for_weights` what the first half of a backward pass does.
    """

    def change(this: Pass) -> float:
        chunk = this.model_chunk
        return {
            Direction.FORWARD: kept[chunk],
            Direction.BACKWARD: -kept[chunk],
            Direction.INPUTS: for_weights[chunk] - kept[chunk],
            Direction.WEIGHTS: -for_weights[chunk],
        }[this.direction]

    return max(accumulate(map(change, passes_in(turns))))
