"""Compute times kernel by kernel: matmuls by shape, attention at its own rate, and the rest by memory traffic."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from statistics import NormalDist

from stepwire.gpus import GpuProfile
from stepwire.workloads.transformer.layer import Attention, Layer, Matrix, weights
from stepwire.workloads.transformer.shape import Shape
from stepwire.workloads.transformer.stacks import Stack
from stepwire.workloads.transformer.times import Batch, BlockTimes, ComputeTimes, LayerTimes, PassTimes

FLASH_BACKWARD = 2.5  # it has five matmuls where the forward pass has two (Dao, 2023)
TILE = 128  # tokens; flash attention computes whole tiles, including their masked part
_HEAD_TILE = 32  # FlashAttention-2 has a kernel for each multiple of this head size, and pads the rest
_NORM_AND_RESIDUAL = 5  # values moved for each unit of width: the norm's input and output, and the residual's three
_ELEMENTWISE_BACKWARD = 1.5  # a gradient's kernel also reads what the forward kernel read
FP8_EFFICIENCY = 0.9  # of a 16-bit matmul's share of its peak
_FP8_CAST_BYTES = 4  # to read a value, and write it in fp8 both ways round


@dataclass(frozen=True, kw_only=True)
class KernelModel:
    shape: Shape
    gpu: GpuProfile
    stack: Stack
    batch: Batch
    dtype: str
    flash_attention: bool
    gpus: int  # of the whole job

    @property
    def _value_bytes(self) -> int:
        return 4 if self.dtype == "fp32" else 2

    @property
    def _peak_flops(self) -> float:
        """fp32 matmuls run as TF32, at half the rate."""
        return self.gpu.peak_tflops * 1e12 * 2 / self._value_bytes

    @cached_property
    def _slowdown(self) -> float:
        return self.gpu.compute_slowdown * slowest_of(self.gpus, self.gpu.speed_spread)

    def _kernel_s(self, size_bytes: float, arithmetic_s: float = 0.0, launches: float = 1) -> float:
        moving_s = 8 * size_bytes / self.gpu.memory_bandwidth
        return (arithmetic_s + moving_s + launches * self.gpu.kernel_launch) * self._slowdown

    def matmul_s(self, rows: float, inner: float, columns: float, fp8: bool = False) -> float:
        """Small or thin matrices are slower, since their memory traffic and launch weigh more."""
        flops = 2 * rows * inner * columns
        size_bytes = (rows * inner + inner * columns + rows * columns) * 2
        rate = self._peak_flops * self.gpu.matmul_efficiency
        if fp8 and self.gpu.fp8_tflops > self.gpu.peak_tflops:
            rate *= FP8_EFFICIENCY * self.gpu.fp8_tflops / self.gpu.peak_tflops
            size_bytes += _FP8_CAST_BYTES * rows * (inner + columns) / 3 - (rows + columns) * inner
        return self._kernel_s(size_bytes * self._value_bytes / 2, flops / rate)

    def _matmuls_s(self, matrices: tuple[Matrix, ...], tokens: float, tp: int) -> float:
        """The forward pass. The gradients of the input and of the weights each have the same three sizes."""
        return sum(self.matmul_s(tokens, *each.shard(tp), fp8=self.dtype == "fp8") for each in matrices)

    def _elementwise_s(self, values: float, kernels: int) -> float:
        passes = self.stack.elementwise_passes
        return self._kernel_s(values * self._value_bytes * passes, launches=kernels * passes)

    def scores(self, attention: Attention) -> PassTimes:
        batch = self.batch
        widths = (attention.query_width + attention.value_width) / self.batch.tp
        if self.flash_attention:
            share = self.gpu.attention_efficiency if self.stack.vendor_attention else self.gpu.flash_2_efficiency
            padded = sum(
                padded_width(width, attention.heads) for width in (attention.query_width, attention.value_width)
            )
            flops = 2 * batch.tokens * (attention.mean_keys(batch.sequence) + TILE) * padded / batch.tp
            forward_s = self._kernel_s(0, flops / (self._peak_flops * share), batch.cp)
            return PassTimes(forward_s, FLASH_BACKWARD * forward_s)
        scores = batch.tokens * batch.sequence  # of each head; none is skipped for the mask
        arithmetic_s = 2 * scores * widths / (self._peak_flops * self.gpu.matmul_efficiency)
        size_bytes = scores * attention.heads / batch.tp * self.stack.score_bytes
        return PassTimes(
            self._kernel_s(size_bytes, arithmetic_s, launches=4),
            self._kernel_s(size_bytes * _ELEMENTWISE_BACKWARD, 2 * arithmetic_s, launches=6),
        )

    def _linear(self, matmul_s: float, elementwise_s: float, parameters: float) -> PassTimes:
        gradients_s = self._kernel_s(parameters / self.batch.tp * self.stack.parameter_bytes, launches=0)
        return PassTimes(matmul_s + elementwise_s, 2 * matmul_s + _ELEMENTWISE_BACKWARD * elementwise_s + gradients_s)

    def _selective_s(self, every_second_s: float, elementwise_s: float, scores_s: float = 0.0) -> float:
        """torchtitan keeps the scores and every other matmul's output: those of q, v, the gate and the last."""
        return every_second_s + elementwise_s if self.stack.selective_by_operator else scores_s

    @property
    def _outer_values(self) -> float:
        return _NORM_AND_RESIDUAL * self.batch.own_tokens * self.shape.hidden_size

    def _attention(self, attention: Attention) -> BlockTimes:
        tokens = self.batch.tokens
        scores = self.scores(attention)
        # Rotary embeddings, or else a change of layout, read and write the queries and keys.
        rotated = tokens * (2 * attention.query_width + attention.key_value_width) / self.batch.tp
        matmul_s = self._matmuls_s(attention.matrices, tokens, self.batch.tp)
        elementwise_s = self._elementwise_s(self._outer_values + rotated, 3)
        whole = _together(self._linear(matmul_s, elementwise_s, weights(attention.matrices)), scores)
        keys_and_output = self.shape.hidden_size * (attention.key_value_width / 2 + attention.value_width)
        redone_s = matmul_s * min(keys_and_output / weights(attention.matrices), 1)
        return BlockTimes(whole, scores, matmul_s, self._selective_s(redone_s, elementwise_s, scores.forward_s))

    def _activation_values(self, matrices: tuple[Matrix, ...], tokens: float) -> float:
        return tokens * (matrices[0].outputs + matrices[1].inputs) / self.batch.tp if matrices else 0.0

    def _feed_forward(self, layer: Layer) -> BlockTimes:
        batch = self.batch
        routed = self.batch.tokens * layer.top_k
        # Tokens are sorted by expert and back, and an expert's output is weighted.
        values = self._outer_values + self._activation_values(layer.dense, batch.tokens)
        values += 4 * layer.top_k * batch.own_tokens * self.shape.hidden_size
        matmul_s = self._matmuls_s(layer.dense + layer.router, batch.tokens, batch.tp)
        elementwise_s = self._elementwise_s(values, 3)
        outer = self._linear(matmul_s, elementwise_s, weights(layer.dense))
        core = PassTimes(0, 0)
        experts_s = 0.0
        shared_s = 0.0
        if local := layer.experts // batch.ep:
            # A GPU does the same FLOPs whatever `etp` is: on more tokens and thinner matrices, or the reverse.
            split = batch.etp / batch.tp
            experts_s = local * self._matmuls_s(layer.expert, routed * split / local, batch.etp)
            shared_s = self._matmuls_s(layer.dense, batch.tokens, batch.tp)
            activations_s = self._elementwise_s(self._activation_values(layer.expert, routed), 1)
            core = self._linear(experts_s, activations_s, local * weights(layer.expert) / split)
            matmul_s += experts_s
            elementwise_s += activations_s
        first, last = layer.dense or layer.expert
        up_s = matmul_s * (first.weights - last.weights) / (first.weights + last.weights)  # none without a gate
        return BlockTimes(
            whole=_together(outer, core),
            core=core,
            weights_s=matmul_s,
            selective_s=self._selective_s(up_s, elementwise_s),
            expert_weights_s=experts_s,
            shared_expert=PassTimes(shared_s, 2 * shared_s),
        )

    @property
    def _head_matmul_s(self) -> float:
        return self.matmul_s(self.batch.tokens, self.shape.hidden_size, self.shape.vocab_size / self.batch.tp)

    def _head(self) -> PassTimes:
        tokens = self.batch.tokens
        hidden = self.shape.hidden_size
        vocabulary = self.shape.vocab_size
        loss_s = self._kernel_s(tokens * vocabulary / self.batch.tp * self.stack.loss_bytes, launches=6)
        return self._linear(self._head_matmul_s, loss_s / (1 + _ELEMENTWISE_BACKWARD), hidden * vocabulary)

    def times(self) -> ComputeTimes:
        shape = self.shape
        gpu = self.gpu
        look_up_s = self._elementwise_s(2 * self.batch.tokens * shape.hidden_size, 1)
        return ComputeTimes(
            layers={
                each: LayerTimes(self._attention(each.attention), self._feed_forward(each))
                for each in set(shape.layers)
            },
            embedding=self._linear(0.0, look_up_s, shape.embedding_parameters),
            head=self._head(),
            head_weights_s=self._head_matmul_s,
            optimizer_s=self._kernel_s(self.stack.optimizer_bytes, launches=0),
            overlap_s=self.stack.overlap_cost * 8 / (gpu.scale_up_rate * gpu.scale_up_efficiency),
        )


def padded_width(width: int, heads: int) -> int:
    return heads * _HEAD_TILE * ceil(width / heads / _HEAD_TILE)


def slowest_of(gpus: int, spread: float) -> float:
    """How much longer the slowest of so many GPUs computes than the slowest of one server's eight.

    Every step waits for it. Speeds are normal, and the largest of n is taken at its quantile (Blom, 1958).

    >>> round(slowest_of(8, 0.02), 3), round(slowest_of(16384, 0.02), 3)
    (1.0, 1.049)
    """
    largest, of_eight = (NormalDist().inv_cdf((n - 0.375) / (n + 0.25)) for n in (max(gpus, 8), 8))
    return (1 + spread * largest) / (1 + spread * of_eight)


def _together(first: PassTimes, second: PassTimes) -> PassTimes:
    return PassTimes(first.forward_s + second.forward_s, first.backward_s + second.backward_s)
