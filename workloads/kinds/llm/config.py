"""Everything that determines an `llm` iteration, after its settings have been checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from stepwire.workloads.kinds.llm.expert_loads import ExpertLoads
from stepwire.workloads.kinds.llm.placement import Placement
from stepwire.workloads.kinds.llm.schedules.passes import Pass, PipelineSchedule, Turn
from stepwire.workloads.plan.tasks import Tuning
from stepwire.workloads.transformer.shape import Shape
from stepwire.workloads.transformer.stacks import Stack
from stepwire.workloads.transformer.times import Batch, ComputeTimes

Dispatch = Literal["all-to-all", "deepep"]
# When a pipeline's stage posts a receive: beforehand, in step with the sender, or on reaching it, which holds up both.
Sends = Literal["eager", "in step", "blocking"]
Recompute = Literal["none", "selective", "full"]
# What hides behind matmuls: no tensor-parallel collective, those beside the weights' gradients, or all of them.
TensorOverlap = Literal["none", "weights", "all"]


def layers_by_chunk(layers: int, chunks: int) -> list[int]:
    """Extra layers go to the middle chunks first, since the ends also have the embedding and the head.

    >>> layers_by_chunk(14, 4), layers_by_chunk(11, 3), layers_by_chunk(2, 4)
    ([3, 4, 4, 3], [4, 4, 3], [0, 1, 1, 0])
    """
    each, extra = divmod(layers, chunks)
    longer = [*range(1, chunks - 1), 0][:extra]
    return [each + 1 if chunk in longer else each for chunk in range(chunks)]


class Part(NamedTuple):
    """The embedding, a layer or the head, with the parameters that one rank holds before any sharding."""

    name: str
    layer: int | None
    dense: float
    expert: float = 0.0


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    shape: Shape
    times: ComputeTimes
    stack: Stack | None  # without one, the job is the textbook's
    placement: Placement
    batch: Batch
    micro_batches: int
    schedule: PipelineSchedule
    recompute: Recompute
    flash_attention: bool
    zero: int
    shard_group: int | None
    reshard: bool
    overlap: bool  # of data-parallel traffic
    tensor_overlap: TensorOverlap
    merged: bool  # a pass's like collectives are sent as one
    scatter_gather: bool  # each tensor-parallel rank sends a slice down the pipeline, and the receivers gather them
    sends: Sends
    expert_loads: ExpertLoads | None  # unless they are even
    dispatch: Dispatch
    dispatch_value_bytes: float
    overlaps_experts: bool  # their traffic runs beside compute
    beside_experts: float  # how many times longer that compute takes
    is_on_real_gpus: bool
    value_bytes: int  # of a parameter or an activation
    gradient_bytes: int
    buckets: int | None
    bucket_parameters: int | None
    sync_every: int
    algorithm: str
    tuning: Tuning
    scale_up_byte_s: float = 0.0  # on real GPUs; it only guides how work is shared out
    layers: tuple[int, ...] | None = None  # of each stage; by default they are as even as can be

    @property
    def activation_bytes(self) -> int:
        return self.batch.tokens * self.shape.hidden_size * self.value_bytes

    @property
    def stages(self) -> int:
        return self.placement.degrees.pp

    @property
    def last_micro_batch(self) -> int:
        """Of each model chunk."""
        return self.micro_batches // self.schedule.copies - 1

    @cached_property
    def _layers_by_position(self) -> list[range]:
        schedule = self.schedule
        counts = layers_by_chunk(self.shape.num_hidden_layers, schedule.positions(self.stages))
        chunks = schedule.model_chunks // schedule.copies
        for stage, layers in enumerate(self.layers or ()):
            own = [(layers + chunk) // chunks for chunk in range(chunks)]
            if schedule.position(stage, chunks - 1, self.stages) == len(counts) - 1:
                own.reverse()  # so that the head's chunk is a short one
            for chunk, count in enumerate(own):
                counts[schedule.position(stage, chunk, self.stages)] = count
        return [range(*ends) for ends in pairwise([0, *accumulate(counts)])]

    def turns(self, stage: int) -> Sequence[Turn]:
        return self.schedule.turns(stage, self.stages, self.micro_batches)

    def neighbour(self, stage: int, this: Pass, by: int) -> tuple[int, Pass] | None:
        return self.schedule.neighbour(stage, this, by, self.stages)

    def parts(self, stage: int) -> list[Part]:
        return [part for chunk in range(self.schedule.model_chunks) for part in self.chunk_parts(stage, chunk)]

    def parts_of_one_copy(self, stage: int) -> list[Part]:
        """Those that a stage's entry in `layers` counts."""
        return self.chunk_parts(stage, 0) if self.schedule.copies > 1 else self.parts(stage)

    @property
    def has_tied_copy(self) -> bool:
        """Whether the head is on another stage than the embedding that it shares, and so needs a copy."""
        last = self.schedule.positions(self.stages) - 1
        chunks = range(self.schedule.model_chunks)
        is_on_the_first = any(self.schedule.position(0, chunk, self.stages) == last for chunk in chunks)
        return self.shape.tie_word_embeddings and not is_on_the_first

    def chunk_parts(self, stage: int, model_chunk: int) -> list[Part]:
        shape = self.shape
        degrees = self.placement.degrees
        position = self.schedule.position(stage, model_chunk, self.stages)
        parts = []
        for number in self._layers_by_position[position]:
            layer = shape.layers[number]
            expert = layer.expert_parameters if degrees.experts_apart else 0
            dense = layer.parameters - expert
            parts.append(Part(f"layer {number}", number, dense / degrees.tp, expert / (degrees.etp * degrees.ep)))
        if position == 0:
            parts.insert(0, Part("embedding", None, shape.embedding_parameters / degrees.tp))
        if position == len(self._layers_by_position) - 1:
            head = shape.head_parameters + (shape.vocab_size * shape.hidden_size if self.has_tied_copy else 0)
            parts.append(Part("head", None, head / degrees.tp))
        return parts
