"""Data-parallel strategies. Each states its groups, the collectives that it issues and the memory that it needs."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from math import ceil

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.schedules import Direction, Pass
from stepwire.workloads.kinds.llm.streams import Streams
from stepwire.workloads.plan.tasks import SYNC, Groups, Op

MAX_BUCKETS = 100_000
_DEFAULT_BUCKETS = 8
_STATE_BYTES = 16  # for each parameter: itself, its gradient, and Adam's three values in fp32
_MAIN_STREAM, _GRADIENT_STREAM, _PARAMETER_STREAM = 0, 1, 3
# The kinds of parallelism over which each kind of parameter is reduced. Each rank of an expert-parallel group has
# its own batch, so gradients of non-expert parameters are reduced across dp × ep ranks.
_REDUCED_OVER = {"dense": ("dp", "ep"), "expert": ("dp",)}
_NAME_SUFFIX = {"dense": "", "expert": " experts"}

Unit = Sequence[Part]  # the parts whose parameters are fetched, or whose gradients are finished, together


def _parameters(parts: Sequence[Part], kind: str) -> float:
    return sum(part.dense if kind == "dense" else part.expert for part in parts)


class DataParallel(ABC):
    """One pipeline stage's data parallelism. The stage calls it as each pass goes through the stage's units."""

    communicates_in_every_pass = False

    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        self._config, self._stage, self._streams, self._prefix = config, stage, streams, prefix
        parts, by_site = config.parts(stage), config.sync_every > 1
        self._totals = {kind: total for kind in _REDUCED_OVER if (total := _parameters(parts, kind))}
        self._groups = {
            kind: config.placement.groups(stage, *_REDUCED_OVER[kind], by_site=by_site) for kind in self._totals
        }
        self._shared_kinds = [kind for kind, groups in self._groups.items() if groups.largest > 1]
        self._reductions: list[int] = []

    @staticmethod
    @abstractmethod
    def state_bytes(config: TrainingConfig, parts: Sequence[Part]) -> float:
        """One GPU's memory for the parameters, gradients and optimizer state of these parts."""

    @abstractmethod
    def units(self, parts: Sequence[Part]) -> list[Unit]: ...

    @abstractmethod
    def when_available(self, units: Sequence[Unit], this: Pass) -> Iterator[Unit]:
        """Yield each unit of a pass, once its parameters are on the GPU."""

    @abstractmethod
    def after_backward(self, unit: Unit, last_micro_batch: bool) -> None:
        """A backward pass has gone through this unit."""

    @abstractmethod
    def end_of_step(self) -> None:
        """The stage's last backward pass has ended."""

    @abstractmethod
    def _spread_synced(self, name: str, kind: str) -> None:
        """Each rank holds its own share of the synced parameters. Give it all that it needs for the next step."""

    def sync_between_sites(self) -> None:
        """Each rank averages its share of the stage with the ranks that hold that share at the other sites."""
        config, streams = self._config, self._streams
        streams.wait(*self._reductions[-len(_REDUCED_OVER) :])
        streams.flush()
        streams.phase = SYNC
        for kind, total in self._totals.items():
            name = f"{self._prefix}sync{_NAME_SUFFIX[kind]}"
            across = config.placement.across_sites(self._stage, *_REDUCED_OVER[kind])
            share_bytes = total * config.gradient_bytes / self._groups[kind].largest
            self._issue(_MAIN_STREAM, name, "all_reduce", across, share_bytes, SYNC)
            self._spread_synced(name, kind)

    def _issue(self, stream: int, name: str, op: Op, groups: Groups, size: float, parallelism: str = "dp") -> int:
        return self._streams.collective(
            stream,
            name=name,
            op=op,
            groups=groups,
            size_bytes=ceil(size),
            algorithm=self._config.algorithm,
            tuning=self._config.tuning,
            parallelism=parallelism,
        )


class Replicated(DataParallel):
    """As in PyTorch's DDP: every rank has all parameters, and gradients are all-reduced in buckets."""

    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        super().__init__(config, stage, streams, prefix)
        self._buckets = {kind: deque(self._bucket_ends(ceil(self._totals[kind]))) for kind in self._shared_kinds}
        self._finished, self._sent = dict.fromkeys(self._shared_kinds, 0.0), dict.fromkeys(self._shared_kinds, 0)

    @staticmethod
    def state_bytes(config: TrainingConfig, parts: Sequence[Part]) -> float:
        return _STATE_BYTES * (_parameters(parts, "dense") + _parameters(parts, "expert"))

    def units(self, parts: Sequence[Part]) -> list[Unit]:
        return [[part] for part in parts]

    def when_available(self, units: Sequence[Unit], this: Pass) -> Iterator[Unit]:
        return iter(units)

    def after_backward(self, unit: Unit, last_micro_batch: bool) -> None:
        if last_micro_batch:
            for kind in self._shared_kinds:
                self._finished[kind] += _parameters(unit, kind)
            if self._config.overlap:
                self._send_full_buckets()

    def end_of_step(self) -> None:
        self._send_full_buckets()

    def _spread_synced(self, name: str, kind: str) -> None:
        if self._groups[kind].largest > 1:
            size_bytes = self._totals[kind] * self._config.value_bytes
            self._issue(_MAIN_STREAM, f"{name}: all-gather", "all_gather", self._groups[kind], size_bytes, SYNC)

    def _bucket_ends(self, parameters: int) -> list[int]:
        """Parameters are counted in the order in which the backward pass finishes them."""
        each, buckets = self._config.bucket_parameters, self._config.buckets or _DEFAULT_BUCKETS
        if each is None:
            return sorted({-(-parameters * (i + 1) // buckets) for i in range(buckets)})
        if parameters > each * MAX_BUCKETS:
            raise SettingError("bucket_size", f"this makes more than {MAX_BUCKETS:,} buckets; use a larger size")
        return [*range(each, parameters, each), parameters]

    def _send_full_buckets(self) -> None:
        for kind, ends in self._buckets.items():
            while ends and ends[0] <= ceil(self._finished[kind] * (1 + 1e-14)):
                bucket, size = f"bucket {len(self._reductions)}", ends[0] - self._sent[kind]
                self._streams.flush(f"{self._streams.name} to {bucket}" if self._config.overlap else "")
                self._sent[kind], size_bytes = ends.popleft(), size * self._config.gradient_bytes
                task = self._issue(
                    _GRADIENT_STREAM, self._prefix + bucket, "all_reduce", self._groups[kind], size_bytes
                )
                self._reductions.append(task)


class Sharded(DataParallel):
    """As in PyTorch's FSDP: parameters are all-gathered before use, and gradients are reduce-scattered."""

    communicates_in_every_pass = True

    @staticmethod
    def state_bytes(config: TrainingConfig, parts: Sequence[Part]) -> float:
        degrees, dense, expert = config.placement.degrees, _parameters(parts, "dense"), _parameters(parts, "expert")
        shards = degrees["dp"] / (len(set(config.placement.site_of)) if config.sync_every > 1 else 1)
        needed = _STATE_BYTES * (dense / degrees["ep"] + expert) / shards
        if not config.reshard:
            needed += (config.value_bytes + config.gradient_bytes) * (dense + expert)
        return min(needed, Replicated.state_bytes(config, parts))

    def units(self, parts: Sequence[Part]) -> list[Unit]:
        count = min(self._config.buckets or len(parts), len(parts))
        return [parts[len(parts) * i // count : len(parts) * (i + 1) // count] for i in range(count)]

    def when_available(self, units: Sequence[Unit], this: Pass) -> Iterator[Unit]:
        """With overlap, the next unit's parameters are fetched while this one computes."""
        first_pass = this.direction is Direction.FORWARD and this.micro_batch == 0
        if not (first_pass or self._config.reshard):
            yield from units
            return
        fetches, prefetched = list[list[int]](), 1 if self._config.overlap else 0
        for index, unit in enumerate(units):
            for ahead in units[len(fetches) : index + 1 + prefetched]:
                fetches.append(self._for_unit(_PARAMETER_STREAM, "all_gather", ahead, self._config.value_bytes))
            self._streams.wait(*fetches[index])
            yield unit

    def after_backward(self, unit: Unit, last_micro_batch: bool) -> None:
        if last_micro_batch or self._config.reshard:
            tasks = self._for_unit(_GRADIENT_STREAM, "reduce_scatter", unit, self._config.gradient_bytes)
            self._reductions += tasks
            if not self._config.overlap:
                self._streams.wait(*tasks)

    def end_of_step(self) -> None:
        """Every unit's gradients have been sent already."""

    def _spread_synced(self, name: str, kind: str) -> None:
        """The next step's all-gathers do it."""

    def _for_unit(self, stream: int, op: Op, unit: Unit, element_bytes: int) -> list[int]:
        covered = f"{unit[0].name} to {unit[-1].name}" if len(unit) > 1 else unit[0].name
        name = f"{self._streams.name}: {op.replace('_', '-')} {covered}"
        sizes = {kind: _parameters(unit, kind) * element_bytes for kind in self._shared_kinds}
        return [
            self._issue(stream, name + _NAME_SUFFIX[kind], op, self._groups[kind], size)
            for kind, size in sizes.items()
            if size
        ]
