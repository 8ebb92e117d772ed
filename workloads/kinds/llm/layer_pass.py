"""One part's pass, as compute and the tensor, context and expert parallelism between it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.items import Exchange, Item, Kernels, Tokens, UnevenExperts
from stepwire.workloads.kinds.llm.schedules.passes import Direction
from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.transformer.layer import Layer
from stepwire.workloads.transformer.times import BlockTimes, PassTimes


class _TensorSplit(NamedTuple):
    """The ranks that split a block's matrices, and the activations that they exchange."""

    over: str
    degree: int
    size_bytes: int


def _time_s(times: PassTimes, weights_s: float, direction: Direction) -> float:
    return {
        Direction.FORWARD: times.forward_s,
        Direction.BACKWARD: times.backward_s,
        Direction.INPUTS: times.backward_s - weights_s,
        Direction.WEIGHTS: weights_s,
    }[direction]


def _usual_split(config: TrainingConfig) -> _TensorSplit:
    return _TensorSplit("tp", config.batch.tp, config.activation_bytes)


def _tensor(config: TrainingConfig, split: _TensorSplit, op: Op, name: str, beside_s: float = 0.0) -> Iterator[Item]:
    yield Exchange(split.over, op, split.size_bytes, f"{op.replace('_', '-')} {name}", beside_s)
    if beside_s and config.tensor_overlap == "all":
        yield Kernels(split.size_bytes * (2 if op == "all_reduce" else 1) * config.times.overlap_s)


def _tensor_ops(
    config: TrainingConfig, split: _TensorSplit, direction: Direction
) -> tuple[list[tuple[Op, float]], list[tuple[Op, float]]]:
    """The collectives before a block and after it, each with the share of the weights' time that it runs beside.

    With sequence parallelism, the all-reduce after a block becomes an all-gather before it and a reduce-scatter.
    """
    weights = 0.0 if config.tensor_overlap == "none" else 1.0
    chunked = 0.5 if config.tensor_overlap == "all" else 0.0  # a block has two matmuls, each beside one collective
    is_split = config.batch.sequence_parallel or split.over == "etp"
    before: list[tuple[Op, float]] = []
    if is_split and direction is not Direction.WEIGHTS:
        before.append(("all_gather", chunked))
    if is_split and direction.gives_gradients and config.stack and config.stack.asynchronous_backward:
        before.append(("all_gather", weights / 2))
    if direction is Direction.WEIGHTS:
        return before, []
    share = chunked
    if direction is Direction.BACKWARD:
        share = weights if config.stack is None or chunked else weights / 2
    return before, [("reduce_scatter" if is_split else "all_reduce", share)]


def _block(
    config: TrainingConfig,
    name: str,
    times: BlockTimes,
    core: Sequence[Item],
    split: _TensorSplit,
    direction: Direction,
) -> list[Item]:
    left_s = _time_s(times.whole, times.weights_s, direction) - sum(item.compute_s for item in core)
    before: list[Item] = []
    after: list[Item] = []
    if split.degree > 1:
        for items, ops in zip((before, after), _tensor_ops(config, split, direction), strict=True):
            for op, share in ops:
                beside_s = max(min(share * times.weights_s, left_s), 0.0)
                items += _tensor(config, split, op, name, beside_s)
                left_s -= beside_s
    return [*before, *core, Kernels(max(left_s, 0.0)), *after]


def _shared_heads(config: TrainingConfig, name: str, layer: Layer, direction: Direction) -> list[Item]:
    """With more tensor ranks than key-value heads, Megatron gathers the queries, keys and values on all of them."""
    if config.batch.tp <= config.shape.key_value_heads:
        return []
    width = layer.attention.query_width + layer.attention.key_value_width
    split = _TensorSplit("tp", config.batch.tp, config.batch.tokens * width * config.value_bytes)
    op: Op = "all_gather" if direction is Direction.FORWARD else "reduce_scatter"
    return list(_tensor(config, split, op, f"{name} heads"))


def _ring_attention(config: TrainingConfig, name: str, layer: Layer, direction: Direction) -> list[Item]:
    """Keys and values go round the context-parallel group beside the scores. Going back, their gradients follow."""
    batch = config.batch
    if batch.cp == 1:
        return []
    is_forward = direction is Direction.FORWARD
    scores = config.times.layers[layer].attention.core
    whole_bytes = batch.tokens * batch.cp * layer.attention.key_value_width * config.value_bytes
    size_bytes = whole_bytes // min(batch.tp, config.shape.key_value_heads)
    beside_s = (scores.forward_s if is_forward else scores.backward_s / 2) * (batch.cp - 1) / batch.cp
    gather = Exchange("cp", "all_gather", size_bytes, f"all-gather {name} keys and values", beside_s)
    scatter = Exchange("cp", "reduce_scatter", size_bytes, f"reduce-scatter {name} keys and values", beside_s)
    return [gather] if is_forward else [gather, scatter]


def _attention(config: TrainingConfig, number: int, direction: Direction) -> list[Item]:
    layer = config.shape.layers[number]
    name = f"layer {number}"
    core = []
    if direction is not Direction.WEIGHTS:
        core = [*_shared_heads(config, name, layer, direction), *_ring_attention(config, name, layer, direction)]
    times = config.times.layers[layer].attention
    return _block(config, f"{name} attention", times, core, _usual_split(config), direction)


def _routed_experts(config: TrainingConfig, number: int, times: BlockTimes, direction: Direction) -> list[Item]:
    """Tokens go to their experts and come back.

    With overlap, the shared expert runs while they go. Going back, the weights' gradients run while they return.
    """
    loads = config.expert_loads
    variant = loads.variant(number) if loads else None
    even_s = _time_s(times.core, times.expert_weights_s, direction)
    going_s = 0.0
    returning_s = 0.0
    if config.overlaps_experts:
        going_s = _time_s(times.shared_expert, times.shared_expert.backward_s / 2, direction)
        if direction is Direction.BACKWARD:
            returning_s = times.expert_weights_s * (loads.least if loads else 1)
    compute: Item = Kernels(even_s - returning_s) if variant is None else UnevenExperts(variant, even_s, returning_s)
    if direction is Direction.WEIGHTS:
        return [compute]

    def exchange(name: str, value_bytes: float, is_returning: bool, beside_s: float) -> Exchange:
        tokens = Tokens(config.shape.hidden_size * value_bytes, is_returning, variant)
        size_bytes = int(config.batch.own_tokens * tokens.each_bytes)
        return Exchange("ep", "all_to_all", size_bytes, f"{name} layer {number}", beside_s, tokens=tokens)

    dispatch = exchange("dispatch", config.dispatch_value_bytes, False, going_s)
    return [dispatch, compute, exchange("combine", config.value_bytes, loads is not None, returning_s)]


def _feed_forward(config: TrainingConfig, number: int, direction: Direction) -> list[Item]:
    layer = config.shape.layers[number]
    batch = config.batch
    times = config.times.layers[layer].feed_forward
    name = f"layer {number} feed-forward"
    usual = _usual_split(config)
    if not (layer.experts and config.placement.degrees.experts_apart):
        return _block(config, name, times, [], usual, direction)
    core = _routed_experts(config, number, times, direction) if batch.ep > 1 else []
    if not batch.sequence_parallel and batch.etp == batch.tp:
        return _block(config, name, times, core, usual, direction)
    # The experts' tensor groups gather the tokens that reached them. A shared expert gathers the layer's own.
    routed_bytes = config.activation_bytes * layer.top_k * batch.etp // batch.tp
    split = _TensorSplit(config.placement.expert_tensor_kind, batch.etp, routed_bytes)
    items = _block(config, name, times, core, split, direction)
    if layer.dense and batch.tp > 1 and direction is not Direction.WEIGHTS:
        shared = f"layer {number} shared expert"
        items = [
            *_tensor(config, usual, "all_gather", shared),
            *items,
            *_tensor(config, usual, "reduce_scatter", shared),
        ]
    return items


def _layer(config: TrainingConfig, number: int, direction: Direction) -> list[Item]:
    attention = _attention(config, number, direction)
    feed_forward = _feed_forward(config, number, direction)
    return attention + feed_forward if direction is Direction.FORWARD else feed_forward + attention


def _end(config: TrainingConfig, part: Part, direction: Direction) -> list[Item]:
    """The embedding's output and the gradient of the head's input are sums over the split vocabulary."""
    is_head = part.name == "head"
    times = config.times.head if is_head else config.times.embedding
    weights_s = config.times.head_weights_s if is_head else times.backward_s
    items: list[Item] = [Kernels(_time_s(times, weights_s, direction))]
    op: Op | None = "all_reduce" if (direction is not Direction.FORWARD) == is_head else None
    if config.batch.sequence_parallel:
        op = "reduce_scatter" if op else "all_gather"
    if op and config.stack and config.batch.tp > 1 and direction is not Direction.WEIGHTS:
        items += _tensor(config, _usual_split(config), op, part.name)
    return items


def _recomputed(config: TrainingConfig, number: int) -> list[Item]:
    if config.recompute == "none":
        return []
    if config.recompute == "full":
        return _layer(config, number, Direction.FORWARD)
    items: list[Item] = [Kernels(sum(block.selective_s for block in config.times.layers[config.shape.layers[number]]))]
    if config.stack and config.stack.selective_by_operator and config.batch.sequence_parallel:
        for block in ("attention", "feed-forward"):
            items += _tensor(config, _usual_split(config), "all_gather", f"layer {number} {block} again")
    return items


def pass_over(config: TrainingConfig, part: Part, direction: Direction) -> list[Item]:
    if part.layer is None:
        return _end(config, part, direction)
    again = _recomputed(config, part.layer) if direction in (Direction.BACKWARD, Direction.INPUTS) else []
    return again + _layer(config, part.layer, direction)
