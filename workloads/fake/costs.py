"""What each of PyTorch's operators asks of a GPU: its arithmetic, its memory traffic and its launches."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from stepwire.workloads.transformer.kernel_work import KernelWork
from stepwire.workloads.transformer.kernels import FLASH_BACKWARD, TILE, padded_width

_aten = torch.ops.aten
_NO_KERNEL = {
    *(_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty, _aten.new_empty_strided),
    *(_aten._unsafe_view, _aten.lift_fresh, _aten.resize_, _aten.set_, _aten.unsafe_split, _aten.is_same_size),
    _aten.empty_permuted,
}
_READS_NOTHING = {_aten.zeros_like, _aten.ones_like, _aten.full_like, _aten.new_zeros, _aten.new_ones, _aten.new_full}
_OVERWRITES_ITS_FIRST = {_aten.copy_, _aten.fill_, _aten.zero_, _aten._foreach_copy_, _aten._foreach_zero_}
_READS_ONLY_WHAT_IT_PICKS = {_aten.embedding, _aten.index, _aten.index_select, _aten.gather, _aten.nll_loss_forward}
_FUSED_BY_THE_COMPILER = {
    *(_aten._to_copy, _aten.clone, _aten.copy_, _aten.cat, _aten.stack, _aten.slice_backward, _aten.select_backward),
    *(_aten._softmax, _aten._softmax_backward_data, _aten._log_softmax, _aten._log_softmax_backward_data),
    *(_aten.nll_loss_forward, _aten.nll_loss_backward, _aten.native_layer_norm, _aten.native_layer_norm_backward),
    *(_aten._fused_rms_norm, _aten._fused_rms_norm_backward, _aten.native_dropout, _aten.native_dropout_backward),
    *(_aten.sum, _aten.mean, _aten.zeros, _aten.embedding, _aten.constant_pad_nd, *_READS_NOTHING),
}
_ATTENTION = _aten._scaled_dot_product_flash_attention
_ATTENTION_BACKWARD = _aten._scaled_dot_product_flash_attention_backward
Tensors = Sequence[torch.Tensor]


def has_a_kernel(func: Any) -> bool:
    return not (func.is_view or func.overloadpacket in _NO_KERNEL or func.namespace in ("prim", "profiler"))


def is_fusable(func: Any) -> bool:
    tags = torch.Tag.pointwise, torch.Tag.reduction
    return func.overloadpacket in _FUSED_BY_THE_COMPILER or any(tag in func.tags for tag in tags)


def size_of(tensors: Iterable[torch.Tensor]) -> int:
    """A broadcast value is read once."""

    def elements(each: torch.Tensor) -> int:
        if each.layout != torch.strided or 0 not in each.stride():
            return each.numel()
        return prod(size for size, stride in zip(each.shape, each.stride(), strict=True) if stride)

    return sum(elements(each) * each.element_size() for each in tensors)


def read_by(func: Any, inputs: Tensors, written: Tensors) -> Tensors:
    """The tensors whose bytes it reads."""
    op = func.overloadpacket
    if op in _READS_NOTHING:
        return ()
    if op in _READS_ONLY_WHAT_IT_PICKS:
        return [*written, *inputs[1:]]
    if op in _OVERWRITES_ITS_FIRST or "out" in func._overloadname or "out" in (a.name for a in func._schema.arguments):
        return [each for each in inputs if not any(each is other for other in written)]
    return inputs


def _matmul(flops: float, dtype: torch.dtype, memory_bytes: float) -> KernelWork:
    """PyTorch keeps fp32 matmuls off the tensor cores, unless it is told otherwise."""
    kind = {1: "matmul_fp8", 2: "matmul_16_bit"}.get(dtype.itemsize)
    if kind is None:
        kind = "matmul_tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "matmul_fp32"
    return KernelWork(**{kind: flops}, memory_bytes=memory_bytes, launches=1)


def _grouped_flops(left: torch.Tensor, right: torch.Tensor) -> int:
    """Each row of the left matrix meets one group's matrix."""
    return 2 * left.numel() * right.shape[-1] // (left.shape[0] if (left.dim(), right.dim()) == (3, 2) else 1)


class Costs:
    def __init__(self) -> None:
        # By the shapes of a flex_attention's queries and keys, and its scale: the share of scores that its mask keeps.
        self.flex_shares: dict[object, float] = {}

    def _attention(
        self, query: torch.Tensor, key: torch.Tensor, is_causal: bool, named: Any, times: float
    ) -> KernelWork:
        """As for an `llm`, whole tiles are computed and heads are padded."""
        keys = key.shape[-2]
        flex_share = self.flex_shares.get((query.shape, key.shape, named.get("scale")))
        mean_keys = min(keys / 2 + TILE, keys) if is_causal else keys * (flex_share or 1)
        flops = times * 4 * prod(query.shape[:-1]) * mean_keys * padded_width(query.shape[-1], 1)
        if flex_share is None and torch.backends.cuda.cudnn_sdp_enabled():  # type: ignore[no-untyped-call]
            return KernelWork(attention=flops, launches=1)
        return KernelWork(flash_2=flops, launches=1)

    def of(self, func: Any, args: Any, named: Any, result: Any, inputs: Tensors, written: Tensors) -> KernelWork:
        op = func.overloadpacket
        if op is _ATTENTION:
            return self._attention(args[0], args[1], any(args[4:5]), named, 1)
        if op is _ATTENTION_BACKWARD:
            return self._attention(args[1], args[2], args[11], named, FLASH_BACKWARD)
        if func._schema.name == "fsdp::all_gather_copy_in":  # it fills only its own shard of the output
            return KernelWork(memory_bytes=2 * size_of(args[0]), launches=1)
        memory_bytes = size_of(read_by(func, inputs, written)) + size_of(written)
        if op in (_aten._grouped_mm, _aten._scaled_grouped_mm):
            return _matmul(_grouped_flops(*args[:2]), args[0].dtype, memory_bytes)
        if op in flop_registry:
            dtype = min((each.dtype for each in inputs), key=lambda each: each.itemsize)
            return _matmul(flop_registry[op](*args, **named, out_val=result), dtype, memory_bytes)
        return KernelWork(memory_bytes=memory_bytes, launches=1)
