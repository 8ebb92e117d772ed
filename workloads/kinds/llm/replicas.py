"""A job's replicas, where their GPUs or their shares of the work differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.memory import stage_memory_bytes
from stepwire.workloads.kinds.llm.pipeline import Pipeline
from stepwire.workloads.kinds.llm.sharing import layers_to_suit, micro_batches_to_suit, passes_s
from stepwire.workloads.transformer.times import ComputeTimes

_Item = TypeVar("_Item")
_LEAST_GAIN = 0.005  # of a step, for which the layers are split unevenly


class GpuKind(NamedTuple):
    times: ComputeTimes
    memory_bytes: int | None


class MemoryUse(NamedTuple):
    needed_bytes: int
    available_bytes: int | None

    @property
    def fits(self) -> bool:
        return self.available_bytes is None or self.needed_bytes <= self.available_bytes


def in_blocks(listed: Sequence[_Item], count: int, key: str, what: str) -> list[_Item]:
    """A short list gives each item to an equal block.

    >>> in_blocks("ab", 4, "gpu", "servers")
    ['a', 'a', 'b', 'b']
    """
    if count % len(listed):
        raise SettingError(key, f"it lists {len(listed)}, for {count} {what}; list one for each, or for equal blocks")
    return [item for item in listed for _ in range(count // len(listed))]


class Replicas:
    """The ranks that work on one stage of one replica go in step, at the pace of the slowest GPU among them."""

    def __init__(self, config: TrainingConfig, kinds: Sequence[GpuKind], kind_of: Sequence[int]) -> None:
        """`kind_of` is for each rank."""
        self._config = config
        self._kinds = kinds
        placement = config.placement
        self._cells: dict[tuple[int, int], set[int]] = defaultdict(set)
        for rank, kind in enumerate(kind_of if len(kinds) > 1 else ()):
            self._cells[placement.place(rank, "replica"), placement.place(rank, "pp")].add(kind)
        self._stage_s = cache(self._time_stage)

    def _with(self, kind: int, layers: tuple[int, ...] | None) -> TrainingConfig:
        return replace(self._config, times=self._kinds[kind].times, layers=layers)

    def _time_stage(self, kind: int, stage: int, layers: tuple[int, ...] | None) -> float:
        config = self._with(kind, layers)
        return passes_s(config, config.parts_of_one_copy(stage))

    def _slowest(self, replica: int, stage: int) -> int:
        kinds = self._cells.get((replica, stage), {0})
        return max(kinds, key=lambda kind: self._stage_s(kind, stage, None)) if len(kinds) > 1 else min(kinds)

    def _factors(self, slowdowns: Mapping[int, float]) -> dict[tuple[int, int], float]:
        factors: defaultdict[tuple[int, int], float] = defaultdict(lambda: 1.0)
        placement = self._config.placement
        for rank, factor in slowdowns.items():
            cell = placement.place(rank, "replica"), placement.place(rank, "pp")
            factors[cell] = max(factors[cell], factor)
        return factors

    def layers(self, slowdowns: Mapping[int, float]) -> tuple[int, ...] | None:
        """To suit the head and each stage's slowest GPUs, or None if an even split is as good."""
        if self._config.stages == 1:
            return None
        factors = self._factors(slowdowns)
        replicas = range(self._config.placement.degrees.replicas if self._cells or slowdowns else 1)
        stages = [{(self._slowest(r, n), factors[r, n]) for r in replicas} for n in range(self._config.stages)]
        configs = [self._with(kind, None) for kind in range(len(self._kinds))]
        balanced = layers_to_suit(configs, stages)

        def pipeline_s(layers: tuple[int, ...] | None) -> float:
            times_s = [
                max(factor * self._stage_s(kind, number, layers) for kind, factor in gpus)
                for number, gpus in enumerate(stages)
            ]
            bubble_s = (sum(times_s) - max(times_s)) / self._config.schedule.model_chunks
            return self._config.micro_batches * max(times_s) + bubble_s

        return balanced if pipeline_s(balanced) < (1 - _LEAST_GAIN) * pipeline_s(None) else None

    def micro_batches(self, layers: tuple[int, ...] | None, slowdowns: Mapping[int, float]) -> list[int]:
        """To suit each replica's speed. From ZeRO 2 on, every micro-batch has collectives that all must join.

        Schedules that are not loops take only some numbers of micro-batches.
        """
        config = self._config
        factors = self._factors(slowdowns)
        replicas = self._config.placement.degrees.replicas
        if config.zero > 1 or config.schedule.layout != "loop" or (len(self._kinds) == 1 and not slowdowns):
            return [config.micro_batches] * replicas
        times_s = [
            [factors[r, n] * self._stage_s(self._slowest(r, n), n, layers) for n in range(config.stages)]
            for r in range(replicas)
        ]
        return micro_batches_to_suit(replicas * config.micro_batches, times_s)

    def _alike(self, micro_batches: Sequence[int]) -> dict[tuple[int, tuple[frozenset[int], ...]], list[int]]:
        alike = defaultdict(list)
        stages = range(self._config.stages)
        only = (frozenset([0]),) * len(stages)
        for replica, count in enumerate(micro_batches):
            kinds = tuple(frozenset(self._cells[replica, stage]) for stage in stages) if self._cells else only
            alike[count, kinds].append(replica)
        return alike

    def pipelines(self, layers: tuple[int, ...] | None, micro_batches: Sequence[int]) -> list[Pipeline]:
        """One for each set of replicas that are alike."""
        alike = self._alike(micro_batches)
        whole = self._config.placement
        pipelines: list[Pipeline] = []
        for (count, _), replicas in alike.items():
            placement = whole if len(alike) == 1 else whole.of_replicas(set(replicas))
            kinds = range(len(self._kinds))
            by_kind = [replace(self._with(kind, layers), micro_batches=count, placement=placement) for kind in kinds]
            pipelines.append([by_kind[self._slowest(replicas[0], stage)] for stage in range(self._config.stages)])
        return pipelines

    def memory(self, layers: tuple[int, ...] | None, micro_batches: Sequence[int]) -> MemoryUse:
        """On the GPU that has least to spare.

        Among even stages, the first has most activations, the second may have more layers, and the last has the head.
        """
        last = self._config.stages - 1
        uses = []
        for count, by_stage in self._alike(micro_batches):
            config = replace(self._config, micro_batches=count, layers=layers)
            may_be_any = layers or self._cells or not config.schedule.is_plain
            for stage in range(last + 1) if may_be_any else {0, min(1, last), last}:
                needed_bytes = round(stage_memory_bytes(config, stage))
                uses += [MemoryUse(needed_bytes, self._kinds[kind].memory_bytes) for kind in by_stage[stage]]
        return max(uses, key=lambda use: use.needed_bytes / (use.available_bytes or 2**80))
