"""Data-parallel strategies. Each states its groups, and the collectives that it issues."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from math import ceil, gcd

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.placement import DATA
from stepwire.workloads.kinds.llm.schedules.passes import Direction, Pass
from stepwire.workloads.kinds.llm.streams import Streams
from stepwire.workloads.plan.tasks import SYNC, Collective, Groups, Op

MAX_BUCKETS = 100_000
_DEFAULT_BUCKETS = 8
_MAIN_STREAM = 0
_GRADIENT_STREAM = 1
_PARAMETER_STREAM = 3
# The kinds of parallelism over which each kind of parameter is reduced. Context-parallel ranks have their own tokens.
_REDUCED_OVER = {"dense": (*DATA, "cp"), "expert": ("expert data",)}
_NAME_SUFFIX = {"dense": "", "expert": " experts"}

Unit = tuple[Part, ...]  # the parts whose parameters are fetched, or whose gradients are finished, together


def parameters_of(parts: Sequence[Part], kind: str) -> float:
    return sum(part.dense if kind == "dense" else part.expert for part in parts)


def replica_groups(config: TrainingConfig, stage: int, kind: str) -> Groups:
    """The ranks that reduce the same gradients in every step."""
    return config.placement.whole.groups(stage, *_REDUCED_OVER[kind], by_site=config.sync_every > 1)


def shards(config: TrainingConfig, stage: int, kind: str) -> int:
    """Into how many shards ZeRO cuts one copy."""
    replicas = replica_groups(config, stage, kind).largest
    return gcd(config.shard_group or replicas, replicas) if config.zero else 1


class DataParallel(ABC):
    """One pipeline stage's data parallelism. The stage calls it as each pass goes through the stage's units."""

    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        self._config = config
        self._stage = stage
        self._streams = streams
        self._prefix = prefix
        self._totals = {kind: total for kind in _REDUCED_OVER if (total := parameters_of(config.parts(stage), kind))}
        self._groups = {kind: replica_groups(config, stage, kind) for kind in self._totals}
        self._shared_kinds = [kind for kind, groups in self._groups.items() if groups.largest > 1]
        self._reductions: list[int] = []

    @abstractmethod
    def communicates_in(self, this: Pass) -> bool:
        """Whether this pass must go unit by unit, through `when_available` and `after_backward`."""

    @abstractmethod
    def units(self, parts: Unit) -> list[Unit]: ...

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

    @property
    def owned_parameters(self) -> float:
        """Those that one rank's optimizer updates."""
        return sum(total / shards(self._config, self._stage, kind) for kind, total in self._totals.items())

    def await_reductions(self) -> None:
        self._streams.wait(*self._reductions[-1:])

    def step_optimizer(self) -> None:
        """Each rank updates the parameters that it owns, once their gradients have been reduced."""
        config = self._config
        streams = self._streams
        if config.times.optimizer_s:
            self.await_reductions()
            streams.name = f"{self._prefix}optimizer"
            streams.phase = "optimizer"
            streams.compute(self.owned_parameters * config.times.optimizer_s)
            streams.flush()

    def sync_between_sites(self) -> None:
        """Each rank averages its share of the stage with the ranks that hold that share at the other sites."""
        config = self._config
        streams = self._streams
        streams.wait(*self._reductions[-len(_REDUCED_OVER) :])
        streams.flush()
        streams.phase = SYNC
        for kind, total in self._totals.items():
            name = f"{self._prefix}sync{_NAME_SUFFIX[kind]}"
            across = config.placement.whole.across_sites(self._stage, *_REDUCED_OVER[kind])
            share_bytes = total * config.gradient_bytes / self._groups[kind].largest
            self._issue(_MAIN_STREAM, name, "all_reduce", across, share_bytes, SYNC)
            self._spread_synced(name, kind)

    def _reduce_scatter(self, unit: Unit, groups: Mapping[str, Groups]) -> None:
        tasks = self._for_unit(_GRADIENT_STREAM, "reduce_scatter", unit, groups, self._config.gradient_bytes)
        self._reductions += tasks
        if not self._config.overlap:
            self._streams.wait(*tasks)

    def _for_unit(self, stream: int, op: Op, unit: Unit, groups: Mapping[str, Groups], value_bytes: float) -> list[int]:
        covered = f"{unit[0].name} to {unit[-1].name}" if len(unit) > 1 else unit[0].name
        name = f"{self._streams.name}: {op.replace('_', '-')} {covered}"
        return [
            self._issue(stream, name + _NAME_SUFFIX[kind], op, each, parameters_of(unit, kind) * value_bytes)
            for kind, each in groups.items()
            if each.largest > 1 and parameters_of(unit, kind)
        ]

    def _issue(self, stream: int, name: str, op: Op, groups: Groups, size: float, parallelism: str = "dp") -> int:
        like = Collective(
            name=name,
            op=op,
            groups=groups,
            size_bytes=ceil(size),
            algorithm=self._config.algorithm,
            tuning=self._config.tuning,
            parallelism=parallelism,
        )
        return self._streams.collective(stream, name, like)


class Replicated(DataParallel):
    """As in PyTorch's DDP: every rank has all parameters, and gradients are all-reduced in buckets."""

    _reduction: Op = "all_reduce"

    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        super().__init__(config, stage, streams, prefix)
        self._buckets = {kind: deque(self._bucket_ends(ceil(self._totals[kind]))) for kind in self._shared_kinds}
        self._finished = dict.fromkeys(self._shared_kinds, 0.0)
        self._sent = dict.fromkeys(self._shared_kinds, 0)

    def communicates_in(self, this: Pass) -> bool:
        last = this.micro_batch == self._config.last_micro_batch
        return last and this.direction.gives_gradients and bool(self._shared_kinds)

    def units(self, parts: Unit) -> list[Unit]:
        """Where collectives are merged, a unit runs from one bucket's edge to the next."""
        config = self._config
        if not config.overlap:
            return [parts]
        every_part = not config.merged or config.zero == 2
        cuts = [at for at, part in enumerate(parts) if at and (every_part or part in self._at_bucket_edges)]
        return [parts[start:stop] for start, stop in pairwise([0, *cuts, len(parts)])]

    @cached_property
    def _at_bucket_edges(self) -> set[Part]:
        parts = self._config.parts(self._stage)[::-1]
        found: set[Part] = set()
        for kind, ends in self._buckets.items():
            finished = list(accumulate(parameters_of([part], kind) for part in parts))
            found |= {parts[bisect_left(finished, end - 1)] for end in ends}
        return found

    def when_available(self, units: Sequence[Unit], this: Pass) -> Iterator[Unit]:
        return iter(units)

    def after_backward(self, unit: Unit, last_micro_batch: bool) -> None:
        if last_micro_batch:
            for kind in self._shared_kinds:
                self._finished[kind] += parameters_of(unit, kind)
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
        each = self._config.bucket_parameters
        buckets = self._config.buckets or _DEFAULT_BUCKETS
        if each is None:
            return sorted({-(-parameters * (i + 1) // buckets) for i in range(buckets)})
        if parameters > each * MAX_BUCKETS:
            raise SettingError("bucket_size", f"this makes more than {MAX_BUCKETS:,} buckets; use a larger size")
        return [*range(each, parameters, each), parameters]

    def _send_full_buckets(self) -> None:
        for kind, ends in self._buckets.items():
            while ends and ends[0] <= ceil(self._finished[kind] * (1 + 1e-14)):
                bucket = f"bucket {len(self._reductions)}"
                size = ends[0] - self._sent[kind]
                self._streams.flush(f"{self._streams.name} to {bucket}" if self._config.overlap else "")
                self._sent[kind] = ends.popleft()
                size_bytes = size * self._config.gradient_bytes
                task = self._issue(
                    _GRADIENT_STREAM, self._prefix + bucket, self._reduction, self._groups[kind], size_bytes
                )
                self._reductions.append(task)


class ShardedOptimizer(Replicated):
    """ZeRO 1 and 2 (Rajbhandari et al., 2020), and Megatron's distributed optimizer.

    Gradients are reduce-scattered, with ZeRO 2 in every micro-batch. The updated parameters are all-gathered in
    buckets before the next step uses them, so an iteration begins with that.
    """

    _reduction = "reduce_scatter"

    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        super().__init__(config, stage, streams, prefix)
        self._used = dict.fromkeys(self._shared_kinds, 0.0)
        self._gathers = {kind: deque[tuple[int, int]]() for kind in self._shared_kinds}  # first parameter, and task
        spans = ((*ends, kind) for kind in self._shared_kinds for ends in pairwise(self._forward_edges(kind)))
        streams.phase = str(Direction.FORWARD)
        for number, (start, stop, kind) in enumerate(sorted(spans, key=lambda span: span[0] / self._totals[span[2]])):
            name = f"{prefix}all-gather bucket {number}"
            size_bytes = (stop - start) * config.value_bytes
            task = self._issue(_PARAMETER_STREAM, name, "all_gather", self._groups[kind], size_bytes)
            self._gathers[kind].append((start if config.overlap else -1, task))

    def _forward_edges(self, kind: str) -> list[int]:
        """The buckets' edges, with parameters counted in the order of the forward pass."""
        ends = self._buckets[kind]
        return [ends[-1] - end for end in (*reversed(ends), 0)]

    def communicates_in(self, this: Pass) -> bool:
        if this.direction is Direction.FORWARD:
            return this.micro_batch == 0 and bool(self._shared_kinds)
        in_every_pass = self._config.zero == 2 and this.direction.gives_gradients and bool(self._shared_kinds)
        return in_every_pass or super().communicates_in(this)

    def when_available(self, units: Sequence[Unit], this: Pass) -> Iterator[Unit]:
        for unit in units:
            if this.direction is Direction.FORWARD:
                for kind, gathers in self._gathers.items():
                    self._used[kind] += parameters_of(unit, kind)
                    while gathers and gathers[0][0] < self._used[kind] - 1:
                        self._streams.wait(gathers.popleft()[1])
            yield unit

    def after_backward(self, unit: Unit, last_micro_batch: bool) -> None:
        super().after_backward(unit, last_micro_batch)
        if not last_micro_batch:
            self._reduce_scatter(unit, self._groups)

    def _spread_synced(self, name: str, kind: str) -> None:
        """The next step's all-gathers do it."""


class Sharded(DataParallel):
    """ZeRO 3, as in PyTorch's FSDP: parameters are all-gathered before use, and gradients are reduce-scattered.

    With hybrid sharding that happens inside each shard group, and the groups all-reduce each shard once a step.
    """

    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        super().__init__(config, stage, streams, prefix)
        both = {
            kind: config.placement.shard_groups(each, shards(config, stage, kind))
            for kind, each in self._groups.items()
        }
        self._sharing = {kind: groups for kind, (groups, _) in both.items()}
        self._copies = {kind: groups for kind, (_, groups) in both.items()}

    def communicates_in(self, this: Pass) -> bool:
        edge = 0 if this.direction is Direction.FORWARD else self._config.last_micro_batch
        return self._config.reshard or this.micro_batch == edge

    def units(self, parts: Unit) -> list[Unit]:
        count = min(self._config.buckets or len(parts), len(parts))
        return [parts[len(parts) * i // count : len(parts) * (i + 1) // count] for i in range(count)]

    def when_available(self, units: Sequence[Unit], this: Pass) -> Iterator[Unit]:
        """With overlap, the next unit's parameters are fetched while this one computes."""
        first_pass = this.direction is Direction.FORWARD and this.micro_batch == 0
        if not (first_pass or self._config.reshard) or this.direction is Direction.WEIGHTS:
            yield from units
            return
        fetches: list[list[int]] = []
        prefetched = 1 if self._config.overlap else 0
        for index, unit in enumerate(units):
            for ahead in units[len(fetches) : index + 1 + prefetched]:
                fetches.append(
                    self._for_unit(_PARAMETER_STREAM, "all_gather", ahead, self._sharing, self._config.value_bytes)
                )
            self._streams.wait(*fetches[index])
            yield unit

    def after_backward(self, unit: Unit, last_micro_batch: bool) -> None:
        self._reduce_scatter(unit, self._sharing)
        if last_micro_batch:
            for kind, groups in self._copies.items():
                shard_bytes = self._config.gradient_bytes / self._sharing[kind].largest
                self._reductions += self._for_unit(_GRADIENT_STREAM, "all_reduce", unit, {kind: groups}, shard_bytes)

    def end_of_step(self) -> None:
        """Every unit's gradients have been sent already."""

    def _spread_synced(self, name: str, kind: str) -> None:
        """The next step's all-gathers do it."""


BY_ZERO_STAGE: dict[int, type[DataParallel]] = {0: Replicated, 1: ShardedOptimizer, 2: ShardedOptimizer, 3: Sharded}
