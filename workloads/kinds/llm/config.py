"""Everything that determines an `llm` iteration, after its settings have been checked."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from stepwire.workloads.kinds.llm.placement import Placement
from stepwire.workloads.kinds.llm.schedules import Direction, Pass, PipelineSchedule
from stepwire.workloads.plan.tasks import Tuning
from stepwire.workloads.transformer.shape import Shape
from stepwire.workloads.transformer.stacks import Stack
from stepwire.workloads.transformer.times import Batch, ComputeTimes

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
    blocking_sends: bool  # a pipeline's send starts once both stages have reached it, and holds up both
    skew: float
    seed: int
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
        return self.placement.degrees["pp"]

    @cached_property
    def _chunk_layers(self) -> list[range]:
        chunks = self.schedule.model_chunks
        counts = layers_by_chunk(self.shape.num_hidden_layers, self.stages * chunks)
        if self.layers:
            by_stage = [[(layers + chunk) // chunks for chunk in range(chunks)] for layers in self.layers]
            by_stage[-1].reverse()  # so that the head's chunk is a short one, as the embedding's is
            counts = [own[chunk] for chunk in range(chunks) for own in by_stage]
        return [range(*ends) for ends in pairwise([0, *accumulate(counts)])]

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
        shape = self.shape
        tp = self.placement.degrees["tp"]
        ep = self.placement.degrees["ep"]
        chunk = model_chunk * self.stages + stage
        parts = []
        for number in self._chunk_layers[chunk]:
            expert = shape.layers[number].expert_parameters if ep > 1 else 0
            parts.append(
                Part(f"layer {number}", number, (shape.layers[number].parameters - expert) / tp, expert / (tp * ep))
            )
        if chunk == 0:
            parts.insert(0, Part("embedding", None, shape.embedding_parameters / tp))
        if chunk == len(self._chunk_layers) - 1:
            head = shape.head_parameters
            if shape.tie_word_embeddings and self.stages > 1:  # the last stage needs its own copy of the embedding
                head += shape.vocab_size * shape.hidden_size
            parts.append(Part("head", None, head / tp))
        return parts
