"""Qi et al. (2024): the weights' gradients are put off, and fill the bubble. The orders are those of PyTorch."""

from stepwire.workloads.kinds.llm.schedules.classic import in_groups
from stepwire.workloads.kinds.llm.schedules.counter import NextPass
from stepwire.workloads.kinds.llm.schedules.passes import (
    Pass,
)


def zero_bubble(chunks: int, stage: int, stages: int, micro_batches: int) -> list[Pass]:
    """ZB-H1: as 1F1B, but stage n has n weights' passes in hand.

    >>> " ".join(f"{each.direction[0]}{each.micro_batch}" for each in zero_bubble(1, 1, 2, 3))
    'f0 i0 f1 i1 w0 f2 i2 w1 w2'
    """
    rounds = max(micro_batches // stages, 1)
    forwards, backwards, group = in_groups(chunks, micro_batches // rounds, micro_batches)
    ahead = (chunks - 1) * group + stages - 1 - stage
    following = NextPass()
    order = forwards[:ahead]
    for number, backward in enumerate(backwards):
        order += forwards[ahead + number : ahead + number + 1]
        order.append(following.backward(backward.model_chunk, split=True))
        if len(following.put_off) > stage:
            order.append(following.weights())
    return order + list(following.put_off)


def zero_bubble_v(stage: int, stages: int, micro_batches: int) -> list[Pass]:
    """ZB-V: two chunks in a V. Too few micro-batches keep their places in the order of as many as fill it."""
    filling = max(2 * stages - 1, micro_batches)
    following = NextPass()

    def backward(chunk: int) -> list[Pass]:
        return [following.backward(chunk, split=True), following.weights(chunk)]

    order = [following.forward(0) for _ in range(2 * (stages - stage) - 1)]
    for _ in range(stage):
        order += [following.forward(1), following.forward(0)]
    for _ in range(stages - stage):
        order += [following.forward(1), *backward(1)]
    while following.forwards[1] < filling:
        if following.forwards[0] < filling:
            order.append(following.forward(0))
        order += [*backward(0), following.forward(1), *backward(1)]
    for _ in range(stage):
        order += [following.backward(0, split=True), following.backward(1, split=True)]
    for _ in range(stages - stage):
        order += backward(0)
    order += sorted(following.put_off, key=lambda each: -each.model_chunk)
    return [each for each in order if each.micro_batch < micro_batches]
