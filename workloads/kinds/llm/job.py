"""An `llm` job on a cluster: how its work is shared out, and what memory it needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from stepwire.errors import SettingError
from stepwire.notices import Notice, note, routine, warning
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.pipeline import Pipeline
from stepwire.workloads.kinds.llm.replicas import MemoryUse, Replicas, in_blocks

_SHOWN = 16


def _listing(counts: Sequence[int]) -> str:
    return ", ".join(map(str, counts[:_SHOWN])) + (", ..." if len(counts) > _SHOWN else "")


@dataclass(frozen=True)
class TrainingJob:
    config: TrainingConfig  # with the first kind of GPU, and an even share of the work
    replicas: Replicas
    given_layers: tuple[int, ...] | None
    given_micro_batches: tuple[int, ...] | None
    slowdowns: Mapping[int, float]  # by rank

    @cached_property
    def layers(self) -> tuple[int, ...] | None:
        given = self.given_layers
        stages = self.config.stages
        total = self.config.shape.num_hidden_layers
        if given and (len(given), sum(given)) != (stages, total):
            problem = f"it has {sum(given)} layers in {len(given)} stages"
            raise SettingError("layers", f"{problem}; list {stages} numbers that add up to {total}")
        if given:
            return given
        balanced = self.replicas.layers(self.slowdowns)
        counts = [self.config.micro_batches] * self.config.placement.degrees.replicas
        if balanced and not self.replicas.memory(balanced, counts).fits and self.replicas.memory(None, counts).fits:
            return None
        return balanced

    @cached_property
    def micro_batches(self) -> list[int]:
        if self.given_micro_batches is None:
            return self.replicas.micro_batches(self.layers, self.slowdowns)
        if len(set(self.given_micro_batches)) > 1 and self.config.zero > 1:
            problem = "from ZeRO 2 on, every micro-batch has collectives that all replicas join"
            raise SettingError("micro_batches", f"{problem}; give one number, or use zero: 0 or 1")
        return in_blocks(self.given_micro_batches, self.config.placement.degrees.replicas, "micro_batches", "replicas")

    @cached_property
    def pipelines(self) -> list[Pipeline]:
        return self.replicas.pipelines(self.layers, self.micro_batches)

    @cached_property
    def memory(self) -> MemoryUse:
        return self.replicas.memory(self.layers, self.micro_batches)

    @property
    def sequences(self) -> int:
        """In one step."""
        return sum(self.micro_batches) * self.config.placement.degrees.in_replica * self.config.batch.sequences

    def memory_warning(self, subject: str) -> Iterator[Notice]:
        if not self.memory.fits and self.memory.available_bytes:
            text = (
                f"{subject} needs about {self.memory.needed_bytes / 2**30:,.0f} GiB of memory on a GPU, which "
                f"has {self.memory.available_bytes / 2**30:,.0f}. Shard it, recompute, or raise tp or pp."
            )
            yield warning("too-little-memory", text, "workload.parallel")

    def notices(self) -> Iterator[Notice]:
        yield from self.memory_warning("the model")
        if self.layers and not self.given_layers:
            text = (
                f"To suit the output head and their GPUs, the stages have {_listing(self.layers)} layers. `layers` "
                "sets another split, such as the even one that Megatron makes unless it is told otherwise."
            )
            yield routine("layers-balanced", text, "workload.layers")
        if len(set(self.micro_batches)) > 1:
            lead = "The" if self.given_micro_batches else "To suit their GPUs, the"
            text = (
                f"{lead} replicas take {_listing(self.micro_batches)} of the {sum(self.micro_batches):,} "
                "micro-batches. Each one's gradients must be weighted by its share."
            )
            yield note("uneven-replicas", text, "workload.micro_batches")
