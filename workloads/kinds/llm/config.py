"""Everything that determines an `llm` iteration, after its settings have been checked."""

from dataclasses import dataclass
from typing import NamedTuple

from stepwire.workloads.kinds.llm.compute import Times
from stepwire.workloads.kinds.llm.placement import Placement
from stepwire.workloads.kinds.llm.schedules import Direction, Pass, PipelineSchedule
from stepwire.workloads.kinds.llm.shape import Shape
from stepwire.workloads.plan.tasks import Tuning


class Part(NamedTuple):
    """The embedding, a layer or the head, with the parameters that one rank holds before any sharding."""

    name: str
    layer: int | None
    forward_s: float
    dense: float
    expert: float = 0.0


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    shape: Shape
    times: Times
    placement: Placement
    sequence: int
    micro_batch: int
    micro_batches: int
    schedule: PipelineSchedule
    reshard: bool
    overlap: bool
    merged: bool  # a pass's tensor-parallel all-reduces are sent as one
    scatter_gather: bool  # each tensor-parallel rank sends a slice down the pipeline, and the receivers gather them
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

    @property
    def stages(self) -> int:
        return self.placement.degrees["pp"]

    @property
    def layers_per_chunk(self) -> int:
        return self.shape.num_hidden_layers // (self.stages * self.schedule.model_chunks)

    def passes(self, stage: int) -> list[Pass]:
        return self.schedule.passes(stage, self.stages, self.micro_batches)

    def neighbour(self, stage: int, this: Pass, by: int) -> tuple[int, Pass] | None:
        """The stage and pass that come next (`by` is 1) or just before (-1) on a micro-batch's way, if any.

        Model chunks are dealt to the stages in turn, so the last stage's chunk leads to the first stage's next.
        """
        step = by if this.direction is Direction.FORWARD else -by
        chunk, other = divmod(this.model_chunk * self.stages + stage + step, self.stages)
        return (other, this._replace(model_chunk=chunk)) if 0 <= chunk < self.schedule.model_chunks else None

    def parts(self, stage: int) -> list[Part]:
        return [part for chunk in range(self.schedule.model_chunks) for part in self.chunk_parts(stage, chunk)]

    def chunk_parts(self, stage: int, model_chunk: int) -> list[Part]:
        shape, tp, ep = self.shape, self.placement.degrees["tp"], self.placement.degrees["ep"]
        expert = shape.expert_parameters if ep > 1 else 0
        dense_share, expert_share = (shape.layer_parameters - expert) / tp, expert / (tp * ep)
        first = (model_chunk * self.stages + stage) * self.layers_per_chunk
        layers = range(first, first + self.layers_per_chunk)
        parts = [Part(f"layer {n}", n, self.times.layer_forward_s, dense_share, expert_share) for n in layers]
        if layers.start == 0:
            parts.insert(0, Part("embedding", None, 0.0, shape.embedding_parameters / tp))
        if layers.stop == shape.num_hidden_layers:
            head = shape.head_parameters
            if shape.tie_word_embeddings and self.stages > 1:  # the last stage needs its own copy of the embedding
                head += shape.vocab_size * shape.hidden_size
            parts.append(Part("head", None, self.times.head_forward_s, head / tp))
        return parts
