"""Where PyTorch would run other kernels or collectives on a GPU than on the processor, this makes it take the GPU's."""

import sys
from collections.abc import Callable
from functools import wraps
from math import ceil
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.attention.flex_attention as flex
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import _collective_utils, placement_types
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from stepwire.workloads.fake.costs import Costs
from stepwire.workloads.fake.values import Values
from stepwire.workloads.script.cuda_stand_in import is_called_from_pytorch

CAUSAL_MASK = "a flex_attention mask that is computed from fake tensors is causal"
_aten = torch.ops.aten


def _fused_attention(query: Any, key: Any, value: Any, is_causal: bool, scale: float | None) -> tuple[Any, Any]:
    """The output and its log-sum-exp. The kernel takes one head size, so narrower values are padded."""
    if torch.is_autocast_enabled("cpu"):
        query, key, value = (each.to(torch.get_autocast_dtype("cpu")) for each in (query, key, value))
    width = value.shape[-1]
    if width != query.shape[-1]:
        value = functional.pad(value, (0, query.shape[-1] - width))
    output, log_sum, *_ = _aten._scaled_dot_product_flash_attention(query, key, value, 0.0, is_causal, scale=scale)
    return (output if width == query.shape[-1] else output[..., :width]), log_sum


def _use_fused_attention() -> None:
    on_the_cpu = functional.scaled_dot_product_attention

    @wraps(on_the_cpu)
    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **more: Any,
    ) -> Any:
        if query.dim() != 4 or value.shape[-1] > query.shape[-1] or query.is_meta:
            return on_the_cpu(query, key, value, attn_mask, dropout_p, is_causal, **more)
        return _fused_attention(query, key, value, is_causal, more.get("scale"))[0]

    vars(functional)["scaled_dot_product_attention"] = attention


def _use_fused_norm() -> None:
    on_the_cpu = torch.rms_norm

    def rms_norm(tensor: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
        if weight is None or weight.dtype != tensor.dtype or hasattr(tensor, "placements"):
            return on_the_cpu(tensor, shape, weight, eps)
        return _FusedNorm.apply(tensor, weight)  # type: ignore[no-untyped-call]

    vars(torch)["rms_norm"] = rms_norm


class _FusedNorm(torch.autograd.Function):
    """It moves the bytes that CUDA's kernel does: one pass forward, and two going back."""

    @staticmethod
    def forward(context: Any, tensor: Any, weight: Any) -> Any:
        context.save_for_backward(tensor, weight)
        return tensor * weight

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        tensor, weight = context.saved_tensors
        return gradients[0] * tensor, gradients[0].reshape(-1, *weight.shape).sum(0)


def _use_sampled_flex_attention(costs: Costs, values: Values) -> None:
    """A mask is asked about one score in each block, and attention is charged for the blocks that it keeps."""

    def create_block_mask(
        mask_mod: Callable[..., Any], B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, *_: Any, **named: Any
    ) -> Any:
        size = named.get("BLOCK_SIZE", 128)
        rows, columns = (size, size) if isinstance(size, int) else size

        def sampled(batch: Any, head: Any, row: Any, column: Any) -> Any:
            query = (row * rows + rows - 1).clamp(max=Q_LEN - 1)
            nearest_key = query.clamp(column * columns, (column * columns + columns - 1).clamp(max=KV_LEN - 1))
            return mask_mod(batch, head, query, nearest_key)

        shape = ceil(Q_LEN / rows), ceil(KV_LEN / columns)
        with _disable_current_modes():
            try:
                kept = flex.create_mask(sampled, B, H, *shape, device="cpu").clone()
                assert type(kept) is torch.Tensor
            except (AssertionError, RuntimeError):
                values.stand_ins[CAUSAL_MASK] = None
                kept = torch.ones(B or 1, H or 1, *shape, dtype=torch.bool).tril()
            counts, places = flex._dense_to_ordered(kept)
            lengths = Q_LEN, KV_LEN
            return flex.BlockMask.from_kv_blocks(
                counts, places, BLOCK_SIZE=size, mask_mod=mask_mod, seq_lengths=lengths
            )

    def flex_attention(
        query: Any, key: Any, value: Any, score_mod: Any = None, block_mask: Any = None, scale: Any = None, **more: Any
    ) -> Any:
        with _disable_current_modes():
            share = 1 - block_mask.sparsity() / 100 if block_mask else 1.0
        own_scale = -max(share, 1e-9)  # no real attention has this, so its backward pass can be told from others
        costs.flex_shares[query.shape, key.shape, own_scale] = share
        output, log_sum = _fused_attention(query, key, value, False, own_scale)
        if (wanted := more.get("return_aux")) is not None:
            return output, flex.AuxOutput(log_sum if wanted.lse else None, log_sum if wanted.max_scores else None)
        return (output, log_sum) if more.get("return_lse") else output

    vars(flex).update(create_block_mask=create_block_mask, flex_attention=flex_attention)


def _use_all_to_all() -> None:
    """On the processor, DTensor would gather everything and keep a part."""

    def shard_dim_alltoall(tensor: Any, gather_dim: int, shard_dim: int, mesh: Any, mesh_dim: int) -> Any:
        return torch.ops._dtensor.shard_dim_alltoall(tensor, gather_dim, shard_dim, mesh.get_group(mesh_dim).group_name)

    for module in (_collective_utils, placement_types):
        vars(module)["shard_dim_alltoall"] = shard_dim_alltoall


def _ignore_the_scripts_own_fake_mode() -> None:
    """Its tensors are fake already."""
    mode_class: Any = FakeTensorMode
    enter = mode_class.__enter__
    leave = mode_class.__exit__
    mode_class.__enter__ = lambda mode: enter(mode) if is_called_from_pytorch(sys._getframe(1)) else mode
    mode_class.__exit__ = lambda mode, *how: leave(mode, *how) if is_called_from_pytorch(sys._getframe(1)) else None


def _let_modules_convert_their_parameters() -> None:
    """`Module.to` swaps each fake tensor with its copy, which PyTorch refuses while its own caches refer to them."""
    vars(torch.utils)["weakref"] = SimpleNamespace(getweakrefs=lambda _: [])


def take_gpu_paths(costs: Costs, values: Values) -> None:
    _use_fused_attention()
    _use_fused_norm()
    _use_sampled_flex_attention(costs, values)
    _use_all_to_all()
    _ignore_the_scripts_own_fake_mode()
    _let_modules_convert_their_parameters()
