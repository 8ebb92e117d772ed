"""All that decides an `llm` iteration, once its settings have been checked."""

from dataclasses import dataclass
from typing import NamedTuple

from stepwire.workloads.kinds.llm.compute import Times
from stepwire.workloads.kinds.llm.placement import Placement
from stepwire.workloads.kinds.llm.shape import Shape
from stepwire.workloads.plan.tasks import Tuning

_STATE_BYTES = 16  # for each parameter: itself, its gradient, and Adam's three in fp32
_ACTIVATION_VALUES = 17  # for each token, layer and unit of width (Korthikanti et al., 2022, without attention scores)


class Part(NamedTuple):
    """The embedding, a layer or the head, with the parameters that one rank has of it before any sharding."""

    name: str
    layer: int | None
    forward_s: float
    dense: float
    expert: float = 0.0


@dataclass(frozen=True)
class TrainingConfig:
    shape: Shape
    times: Times
    placement: Placement
    sequence: int
    micro_batch: int
    micro_batches: int
    schedule: str
    sharded: bool
    reshard: bool
    overlap: bool
    merged: bool  # a pass's tensor-parallel all-reduces are sent as one
    skew: float
    seed: int
    value_bytes: int  # of a parameter or an activation
    gradient_bytes: int
    buckets: int | None
    bucket_parameters: int | None
    sync_every: int
    algorithm: str
    tuning: Tuning

    @property
    def activation_bytes(self) -> int:
        return self.micro_batch * self.sequence * self.shape.hidden_size * self.value_bytes

    def parts(self, stage: int) -> list[Part]:
        shape, degrees = self.shape, self.placement.degrees
        tp, ep, pp, each = degrees["tp"], degrees["ep"], degrees["pp"], shape.num_hidden_layers // degrees["pp"]
        expert = shape.expert_parameters * (ep > 1)
        sizes = (shape.layer_parameters - expert) / tp, expert / (tp * ep)
        layers = range(stage * each, (stage + 1) * each)
        parts = [Part(f"layer {layer}", layer, self.times.layer_forward_s, *sizes) for layer in layers]
        if stage == 0:
            parts.insert(0, Part("embedding", None, 0.0, shape.embedding_parameters / tp))
        if stage == pp - 1:  # which needs a copy of its own of a tied embedding
            tied = shape.vocab_size * shape.hidden_size * (shape.tie_word_embeddings and pp > 1)
            parts.append(Part("head", None, self.times.head_forward_s, (shape.head_parameters + tied) / tp))
        return parts

    def memory_bytes(self) -> float:
        """On the fullest GPU, roughly, with no activations recomputed."""
        degrees, needs = self.placement.degrees, []
        for stage in {0, degrees["pp"] - 1}:
            parts = self.parts(stage)
            dense, expert = sum(part.dense for part in parts), sum(part.expert for part in parts)
            needed = _STATE_BYTES * (dense + expert)
            if self.sharded:
                copies = degrees["dp"] / (len(set(self.placement.site_of)) if self.sync_every > 1 else 1)
                whole = (self.value_bytes + self.gradient_bytes) * (dense + expert) * (not self.reshard)
                needed = min(_STATE_BYTES * (dense / degrees["ep"] + expert) / copies + whole, needed)
            held = self.micro_batches if self.schedule == "gpipe" else min(degrees["pp"] - stage, self.micro_batches)
            layers = sum(part.layer is not None for part in parts)
            needs.append(needed + held * layers * _ACTIVATION_VALUES * self.activation_bytes / degrees["tp"])
        return max(needs)
