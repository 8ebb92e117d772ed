"""How long each part of a model computes, for one micro-batch on one GPU."""

from collections.abc import Mapping
from typing import NamedTuple

from stepwire.workloads.transformer.layer import Layer


class Batch(NamedTuple):
    """A micro-batch, and how it is split among GPUs."""

    sequences: int
    sequence: int
    tp: int
    cp: int
    ep: int
    etp: int
    sequence_parallel: bool

    @property
    def tokens(self) -> int:
        """On each tensor-parallel group."""
        return self.sequences * self.sequence // self.cp

    @property
    def own_tokens(self) -> float:
        """Those whose norms and residuals one GPU computes."""
        return self.tokens / (self.tp if self.sequence_parallel else 1)


class PassTimes(NamedTuple):
    forward_s: float
    backward_s: float


class BlockTimes(NamedTuple):
    """A layer's attention or its feed-forward, with the norm and the residual."""

    whole: PassTimes
    core: PassTimes  # of that: the attention scores, or the routed experts
    weights_s: float  # of the backward pass: the weights' gradients, which nothing that follows needs
    selective_s: float  # what selective recomputation does again
    expert_weights_s: float = 0.0  # of `weights_s`: the routed experts'
    shared_expert: PassTimes = PassTimes(0, 0)  # of `whole`: its matmuls, in a layer that also has routed experts


class LayerTimes(NamedTuple):
    attention: BlockTimes
    feed_forward: BlockTimes


class ComputeTimes(NamedTuple):
    layers: Mapping[Layer, LayerTimes]
    embedding: PassTimes
    head: PassTimes  # with the loss
    head_weights_s: float  # of its backward pass
    optimizer_s: float = 0.0  # for each parameter that a GPU owns
    overlap_s: float = 0.0  # lost for each byte of a tensor-parallel collective that runs beside a matmul
