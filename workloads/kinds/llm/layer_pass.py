"""One part's forward or backward pass, as compute and the tensor, context and expert parallelism between it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.transformer.layer import Layer
from stepwire.workloads.transformer.times import BlockTimes


class Kernels(NamedTuple):
    duration_s: float


class Exchange(NamedTuple):
    """A collective inside a layer. Whatever follows it waits for it."""

    parallelism: str
    op: Op
    size_bytes: int
    name: str
    beside_s: float = 0.0  # compute that runs at the same time
    calls: int = 1


class RoutedExperts(NamedTuple):
    """Tokens go to their experts, are computed there, and come back."""

    layer: int
    size_bytes: int
    duration_s: float


Item = Kernels | Exchange | RoutedExperts


def _tensor(config: TrainingConfig, op: Op, size_bytes: int, name: str, beside_s: float) -> Iterator[Item]:
    yield Exchange("tp", op, size_bytes, f"{op.replace('_', '-')} {name}", beside_s)
    if beside_s and config.tensor_overlap == "all":
        yield Kernels(size_bytes * (2 if op == "all_reduce" else 1) * config.times.overlap_s)


def _block(
    config: TrainingConfig, name: str, times: BlockTimes, core: Sequence[Item], size_bytes: int, backward: bool
) -> Iterator[Item]:
    """With sequence parallelism, the all-reduce after a block becomes an all-gather before it and a reduce-scatter."""
    left_s = times.whole.backward_s if backward else times.whole.forward_s
    left_s -= sum(item.beside_s if isinstance(item, Exchange) else item.duration_s for item in core)
    weights = 0.0 if config.tensor_overlap == "none" else 1.0
    chunked = 0.5 if config.tensor_overlap == "all" else 0.0  # a block has two matmuls, each beside one collective
    shares: list[tuple[Op, float]] = []  # of the weights' time, which each collective runs beside
    if config.batch.sequence_parallel:
        again = backward and config.stack is not None and config.stack.asynchronous_backward
        shares += [("all_gather", share) for share in ((chunked, weights / 2) if again else (chunked,))]
    if config.batch.tp > 1:
        last_share = weights if config.stack is None or chunked else weights / 2
        shares.append(("reduce_scatter" if shares else "all_reduce", last_share if backward else chunked))
    exchanges = []
    for op, share in shares:
        beside_s = max(min(share * times.weights_s, left_s), 0.0)
        exchanges.append(list(_tensor(config, op, size_bytes, name, beside_s)))
        left_s -= beside_s
    yield from (item for items in exchanges[:-1] for item in items)
    yield from core
    yield Kernels(max(left_s, 0.0))
    yield from (item for items in exchanges[-1:] for item in items)


def _ring_attention(config: TrainingConfig, name: str, layer: Layer, times: BlockTimes, backward: bool) -> list[Item]:
    """Keys and values go round the context-parallel group beside the scores. Going back, their gradients follow."""
    batch = config.batch
    if batch.cp == 1:
        return []
    size_bytes = batch.tokens * batch.cp * layer.attention.key_value_width * config.value_bytes // batch.tp
    beside_s = (times.core.backward_s / 2 if backward else times.core.forward_s) * (batch.cp - 1) / batch.cp
    gather = Exchange("cp", "all_gather", size_bytes, f"all-gather {name} keys and values", beside_s)
    scatter = Exchange("cp", "reduce_scatter", size_bytes, f"reduce-scatter {name} keys and values", beside_s)
    return [gather, scatter] if backward else [gather]


def _layer(config: TrainingConfig, number: int, backward: bool) -> list[Item]:
    layer = config.shape.layers[number]
    batch = config.batch
    size_bytes = config.activation_bytes
    times = config.times.layers[layer]
    name = f"layer {number}"
    core = _ring_attention(config, name, layer, times.attention, backward)
    attention = list(_block(config, f"{name} attention", times.attention, core, size_bytes, backward))
    core = []
    if layer.experts and batch.ep > 1:
        routed_bytes = size_bytes * layer.top_k
        experts = times.feed_forward.core
        own_bytes = routed_bytes // batch.tp if batch.sequence_parallel else routed_bytes
        core = [RoutedExperts(number, own_bytes, experts.backward_s if backward else experts.forward_s)]
        size_bytes = routed_bytes if batch.sequence_parallel else size_bytes
    feed_forward = list(_block(config, f"{name} feed-forward", times.feed_forward, core, size_bytes, backward))
    return feed_forward + attention if backward else attention + feed_forward


def _end(config: TrainingConfig, part: Part, backward: bool) -> list[Item]:
    """The embedding's output and the gradient of the head's input are sums over the split vocabulary."""
    is_head = part.name == "head"
    times = config.times.head if is_head else config.times.embedding
    items: list[Item] = [Kernels(times.backward_s if backward else times.forward_s)]
    op: Op | None = "all_reduce" if backward == is_head else None
    if config.batch.sequence_parallel:
        op = "reduce_scatter" if op else "all_gather"
    if op and config.stack and config.batch.tp > 1:
        items += _tensor(config, op, config.activation_bytes, part.name, 0.0)
    return items


def _gathered_again(config: TrainingConfig, number: int) -> list[Item]:
    if not (config.stack and config.stack.selective_by_operator and config.batch.sequence_parallel):
        return []
    names = (f"layer {number} {block} again" for block in ("attention", "feed-forward"))
    return [item for name in names for item in _tensor(config, "all_gather", config.activation_bytes, name, 0.0)]


def pass_over(config: TrainingConfig, part: Part, backward: bool) -> list[Item]:
    if part.layer is None:
        return _end(config, part, backward)
    again: list[Item] = []
    if backward and config.recompute == "full":
        again = _layer(config, part.layer, backward=False)
    elif backward and config.recompute == "selective":
        again = [Kernels(sum(block.selective_s for block in config.times.layers[config.shape.layers[part.layer]]))]
        again += _gathered_again(config, part.layer)
    return again + _layer(config, part.layer, backward)


def merged(items: Sequence[Item], even_experts: bool) -> list[Item]:
    """All the compute, and then one collective for each set of like ones, beside all that they ran beside.

    Like ones run beside equally long compute, or one's spare compute would hide another's messages.
    Routed experts stay apart where their loads are skewed, since the busiest rank differs from layer to layer.
    """
    work_s = 0.0
    kept: list[Item] = []
    alike: defaultdict[object, list[Exchange]] = defaultdict(list)
    for item in items:
        if isinstance(item, Exchange):
            alike[item[:3], item.beside_s].append(item._replace(name=item.op.replace("_", "-")))
        elif isinstance(item, RoutedExperts) and not even_experts:
            kept.append(item)
        else:
            work_s += item.duration_s
            if isinstance(item, RoutedExperts):
                alike[item.size_bytes] += [Exchange("ep", "all_to_all", item.size_bytes, "dispatch and combine")] * 2
    return [*kept, Kernels(work_s), *map(_as_one, alike.values())]


def _as_one(exchanges: Sequence[Exchange]) -> Exchange:
    first = exchanges[0]
    calls = len(exchanges)
    return first._replace(size_bytes=first.size_bytes * calls, beside_s=sum(e.beside_s for e in exchanges), calls=calls)
