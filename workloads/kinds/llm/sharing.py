"""Shares out layers among unequal stages, and micro-batches among unequal replicas."""

from collections.abc import Sequence, Set
from heapq import heapify, heapreplace

from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.items import Exchange, Item
from stepwire.workloads.kinds.llm.layer_pass import pass_over
from stepwire.workloads.kinds.llm.schedules.passes import Direction


def _item_s(config: TrainingConfig, item: Item) -> float:
    if not isinstance(item, Exchange):
        return item.compute_s
    passes = 2 if item.op == "all_reduce" else 1
    if item.over != "tp":
        passes = 0
    return max(item.compute_s, passes * item.size_bytes * (1 - 1 / config.batch.tp) * config.scale_up_byte_s)


def passes_s(config: TrainingConfig, parts: Sequence[Part]) -> float:
    """One micro-batch's compute, forward and backward, and its tensor-parallel rings inside a real server."""
    directions = Direction.FORWARD, Direction.BACKWARD
    items = (item for part in parts for direction in directions for item in pass_over(config, part, direction))
    return sum(_item_s(config, item) for item in items)


def soonest_first(count: int, starts_s: Sequence[float], each_s: Sequence[float], least: Sequence[int]) -> list[int]:
    """Give each of `count` equal jobs to the worker that would finish it soonest. No other split ends earlier.

    >>> soonest_first(8, [0, 0], [10, 30], [1, 1])
    [6, 2]
    """
    counts = list(least)
    ends_s = [(start_s + (counts[n] + 1) * each_s[n], counts[n], n) for n, start_s in enumerate(starts_s)]
    heapify(ends_s)
    for _ in range(count - sum(least)):
        end_s, _, n = ends_s[0]
        counts[n] += 1
        heapreplace(ends_s, (end_s + each_s[n], counts[n], n))
    return counts


def layers_to_suit(kinds: Sequence[TrainingConfig], stages: Sequence[Set[tuple[int, float]]]) -> tuple[int, ...]:
    """The layers of each stage that make the slowest stage fastest.

    Each stage comes with its kinds of GPU, and each of those with how many times slower than usual it is.
    """
    config = kinds[0]
    count = config.shape.num_hidden_layers
    chunks = config.schedule.model_chunks // config.schedule.copies
    layers = [Part("", number, 0) for number in range(count)]
    mean_layer_s = [passes_s(kind, layers) / count for kind in kinds]
    ends_s = []
    layer_s = []
    for number, gpus in enumerate(stages):
        ends = [part for part in config.parts_of_one_copy(number) if part.layer is None]
        ends_s.append(max(factor * passes_s(kinds[kind], ends) for kind, factor in gpus))
        layer_s.append(max(factor * mean_layer_s[kind] for kind, factor in gpus))
    least = [chunks if count >= chunks * len(stages) else 0] * len(stages)
    return tuple(soonest_first(count, ends_s, layer_s, least))


def micro_batches_to_suit(count: int, stage_times_s: Sequence[Sequence[float]]) -> list[int]:
    """For each replica, given its stages' times. One micro-batch crosses them all; each other adds the slowest's."""
    slowest_s = [max(each) for each in stage_times_s]
    return soonest_first(count, [sum(each) - max(each) for each in stage_times_s], slowest_s, [1] * len(slowest_s))
