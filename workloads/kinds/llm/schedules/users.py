"""A user's own schedule, which is checked before anything runs."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from stepwire.errors import SettingError
from stepwire.users_code import failure_in, load_named
from stepwire.workloads.kinds.llm.schedules.passes import (
    Direction,
    Layout,
    Overlapped,
    Pass,
    PipelineSchedule,
    Turn,
    passes_in,
)


def _checked_pass(given: object) -> Pass:
    if not (isinstance(given, Pass) and given.direction in tuple(Direction)):
        raise ValueError(f"{given!r} is not a Pass whose direction is one of: {', '.join(Direction)}")
    return given._replace(direction=Direction(given.direction))


def _checked_turn(given: object) -> Turn:
    if not isinstance(given, Overlapped):
        return _checked_pass(given)
    pair = Overlapped(*map(_checked_pass, given))
    if (pair.forward.direction, pair.backward.direction) != (Direction.FORWARD, Direction.BACKWARD):
        raise ValueError("an Overlapped holds a forward pass, and then a whole backward pass")
    return pair


def _check_complete(stage: int, turns: Sequence[Turn], chunks: int, micro_batches: int) -> None:
    """Each chunk takes every micro-batch forward, then to its inputs' gradients, and then to its weights'."""
    kinds = Direction.FORWARD, Direction.INPUTS, Direction.WEIGHTS
    done: Counter[tuple[int, Direction]] = Counter()
    for this in passes_in(turns):
        chunk = this.model_chunk
        if chunk not in range(chunks) or this.micro_batch not in range(micro_batches):
            limits = f"{micro_batches} micro-batches and {chunks} virtual_stages"
            raise ValueError(f"stage {stage} has {_described(this)}, but there are {limits}")
        for kind in kinds[1:] if this.direction is Direction.BACKWARD else (this.direction,):
            is_ready = kind is Direction.FORWARD or done[chunk, kinds[kinds.index(kind) - 1]] > this.micro_batch
            if this.micro_batch != done[chunk, kind] or not is_ready:
                raise ValueError(f"stage {stage} has {_described(this)} twice or out of order")
            done[chunk, kind] += 1
    for chunk in range(chunks):
        for kind in kinds:
            if done[chunk, kind] < micro_batches:
                raise ValueError(f"stage {stage} lacks {_described(Pass(kind, done[chunk, kind], chunk))}")


def _described(this: Pass) -> str:
    return f"the {this.direction} pass of micro-batch {this.micro_batch} in chunk {this.model_chunk}"


def _turns(reference: str, chunks: int, stage: int, stages: int, micro_batches: int) -> list[Turn]:
    try:
        given = list(load_named(reference)(stage, stages, micro_batches))
    except Exception as error:
        raise SettingError("schedule", f"{failure_in(reference, error)}; correct the schedule") from error
    try:
        turns = list(map(_checked_turn, given))
        _check_complete(stage, turns, chunks, micro_batches)
    except ValueError as error:
        raise SettingError("schedule", f"{error}; correct {reference}") from None
    return turns


def users_schedule(reference: str, chunks: int, layout: Layout) -> PipelineSchedule:
    return PipelineSchedule(cache(partial(_turns, reference, chunks)), chunks, layout, is_plain=False)
