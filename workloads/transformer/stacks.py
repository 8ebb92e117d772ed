"""Software stacks: how each uses a GPU's kernels. docs/real-clusters.md says which figures were fitted, and to what."""

from dataclasses import dataclass, replace
from typing import Literal

StackName = Literal["megatron", "megatron-2022", "megatron-2021", "pytorch", "pytorch-compile"]


@dataclass(frozen=True, kw_only=True)
class Stack:
    elementwise_passes: float  # memory traffic of norms, activations and residuals, over that of fused kernels
    score_bytes: float  # moved for each attention score in a forward pass, without flash attention
    loss_bytes: float  # moved for each logit, forward and backward
    parameter_bytes: float  # moved for each parameter in each micro-batch, to accumulate, cast and copy
    optimizer_bytes: float  # moved for each parameter in a step
    overlap_cost: float  # the share of an overlapped tensor-parallel collective's time that its matmul loses
    vendor_attention: bool  # flash attention is cuDNN's, and not FlashAttention-2
    flash_attention: bool  # by default
    sequence_parallel: bool  # by default
    scatter_gather: bool  # by default, even without sequence parallelism
    fp16_gradients: bool  # an fp16 model's gradients are reduced in fp16. Any other's are reduced in fp32
    # Megatron since 2022 gathers a matmul's input again going back, and reduces beside the weights' gradients.
    asynchronous_backward: bool
    # Megatron's selective recomputation redoes the scores. PyTorch's keeps them, and redoes every second matmul,
    # the elementwise kernels, and sequence parallelism's all-gathers.
    selective_by_operator: bool = False


_MEGATRON = Stack(
    elementwise_passes=1.44,
    score_bytes=13,
    loss_bytes=20,
    parameter_bytes=6,
    optimizer_bytes=36,
    overlap_cost=0.24,
    vendor_attention=True,
    flash_attention=True,
    sequence_parallel=True,
    scatter_gather=False,
    fp16_gradients=True,
    asynchronous_backward=True,
)
_MEGATRON_2022 = replace(
    _MEGATRON,
    elementwise_passes=1.5,
    score_bytes=13.9,
    loss_bytes=40,
    optimizer_bytes=50,
    vendor_attention=False,
    flash_attention=False,
    sequence_parallel=False,
    scatter_gather=True,
)
_PYTORCH = Stack(
    elementwise_passes=3.2,
    score_bytes=25,
    loss_bytes=30,
    parameter_bytes=30,
    optimizer_bytes=36,
    overlap_cost=0.52,
    vendor_attention=False,
    flash_attention=True,
    sequence_parallel=True,
    scatter_gather=False,
    fp16_gradients=False,
    asynchronous_backward=False,
    selective_by_operator=True,
)
STACKS: dict[str, Stack] = {
    "megatron": _MEGATRON,
    "megatron-2022": _MEGATRON_2022,
    "megatron-2021": replace(
        _MEGATRON_2022, elementwise_passes=2, score_bytes=12.9, parameter_bytes=14, asynchronous_backward=False
    ),
    "pytorch": _PYTORCH,
    "pytorch-compile": replace(_PYTORCH, elementwise_passes=1.08, score_bytes=13, loss_bytes=10),
}
