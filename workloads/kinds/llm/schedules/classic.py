"""GPipe, and one forward, one backward (1F1B), plain or interleaved."""

from itertools import pairwise

from stepwire.workloads.kinds.llm.schedules.passes import (
    Direction,
    Overlapped,
    Pass,
    Turn,
    passes_in,
)


def gpipe(_stage: int, _stages: int, micro_batches: int) -> list[Pass]:
    """All forward passes, and then all backward passes (Huang et al., 2019)."""
    return [
        Pass(direction, batch)
        for direction in (Direction.FORWARD, Direction.BACKWARD)
        for batch in range(micro_batches)
    ]


def one_forward_one_backward(stage: int, stages: int, micro_batches: int) -> list[Pass]:
    """Fill the pipeline, and then alternate (Narayanan et al., 2021).

    >>> [f"{each.direction[0]}{each.micro_batch}" for each in one_forward_one_backward(0, 2, 3)]
    ['f0', 'f1', 'b0', 'f2', 'b1', 'b2']
    """
    ahead = min(stages - stage, micro_batches)
    order = [Pass(Direction.FORWARD, batch) for batch in range(ahead)]
    for batch in range(micro_batches):
        order.append(Pass(Direction.BACKWARD, batch))
        if batch + ahead < micro_batches:
            order.append(Pass(Direction.FORWARD, batch + ahead))
    return order


def in_groups(chunks: int, size: int, micro_batches: int) -> tuple[list[Pass], list[Pass], int]:
    """Micro-batches go through each model chunk in groups. Any that are left over join the last group.

    Returns the forward passes, the backward passes, and the size of that group.
    """
    starts = range(0, max(micro_batches - size, 0) + 1, size)
    groups = [range(*ends) for ends in pairwise([*starts, micro_batches])]
    order = [(batch, chunk) for group in groups for chunk in range(chunks) for batch in group]
    forwards = [Pass(Direction.FORWARD, batch, chunk) for batch, chunk in order]
    backwards = [Pass(Direction.BACKWARD, batch, chunks - 1 - chunk) for batch, chunk in order]
    return forwards, backwards, len(groups[-1])


def interleaved(chunks: int, overlapped: bool, stage: int, stages: int, micro_batches: int) -> list[Turn]:
    """Narayanan et al. (2021). To overlap passes, Megatron warms up with one more, so that a pair's are independent.

    >>> " ".join(f"{p.direction[0]}{p.micro_batch}.{p.model_chunk}" for p in interleaved(2, False, 1, 2, 2))
    'f0.0 f1.0 f0.1 b0.1 f1.1 b1.1 b0.0 b1.0'
    """
    forwards, backwards, group = in_groups(chunks, stages, micro_batches)
    ahead = 2 * (stages - stage - 1) + (chunks - 1) * group + (1 if overlapped else 0)
    pairs = [Overlapped(*both) for both in zip(forwards[ahead:], backwards, strict=False)]
    steady = pairs if overlapped else passes_in(pairs)
    return [*forwards[:ahead], *steady, *backwards[len(pairs) :]]
