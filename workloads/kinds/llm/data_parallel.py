"""One stage's data parallelism: buckets of gradients, sharded parameters, and the sync between sites."""

from collections import deque
from collections.abc import Iterator, Sequence
from math import ceil

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.streams import Streams
from stepwire.workloads.plan.tasks import SYNC, Groups, Op

MAX_BUCKETS = 100_000
_USUAL_BUCKETS = 8
_GRADIENTS, _PARAMETERS = 1, 3  # streams
# Each rank of an expert-parallel group has a batch of its own, so all of them share what is no expert.
_KINDS = {"dense": ("dp", "ep"), "expert": ("dp",)}


class DataParallel:
    def __init__(self, config: TrainingConfig, stage: int, streams: Streams, prefix: str) -> None:
        self._config, self._stage, self._streams, self._prefix = config, stage, streams, prefix
        parts, local = config.parts(stage), config.sync_every > 1
        self._totals = {kind: total for kind in _KINDS if (total := sum(getattr(part, kind) for part in parts))}
        self._groups = {kind: config.placement.groups(stage, *_KINDS[kind], by_site=local) for kind in self._totals}
        self._sharing = [kind for kind, groups in self._groups.items() if groups.largest > 1]
        self._buckets = {kind: deque(self._bucket_ends(ceil(self._totals[kind]))) for kind in self._sharing}
        self._done, self._sent = dict.fromkeys(self._sharing, 0.0), dict.fromkeys(self._sharing, 0)
        self._reductions: list[int] = []
        count = min(config.buckets or len(parts), len(parts)) if config.sharded else len(parts)
        self.units = [parts[len(parts) * i // count : len(parts) * (i + 1) // count] for i in range(count)]

    def _bucket_ends(self, parameters: int) -> list[int]:
        """Counted in the order in which the backward pass finishes them."""
        each, buckets = self._config.bucket_parameters, self._config.buckets or _USUAL_BUCKETS
        if each is None:
            return sorted({-(-parameters * (i + 1) // buckets) for i in range(buckets)})
        if parameters > each * MAX_BUCKETS:
            raise SettingError("bucket_size", f"this makes more than {MAX_BUCKETS:,} buckets; use a larger size")
        return [*range(each, parameters, each), parameters]

    def _issue(self, stream: int, name: str, op: Op, groups: Groups, size: float, kind: str = "dp") -> int:
        how = {"algorithm": self._config.algorithm, "tuning": self._config.tuning, "parallelism": kind}
        return self._streams.collective(stream, name=name, op=op, groups=groups, size_bytes=ceil(size), **how)

    def _sharded(self, stream: int, op: Op, unit: Sequence[Part], element_bytes: int) -> list[int]:
        name = f"{self._streams.name}: {op.replace('_', '-')} {unit[0].name}" + f" to {unit[-1].name}" * (len(unit) > 1)
        sizes = {kind: sum(getattr(part, kind) for part in unit) * element_bytes for kind in self._sharing}
        return [
            self._issue(stream, name + " experts" * (kind == "expert"), op, self._groups[kind], size)
            for kind, size in sizes.items()
            if size
        ]

    def gathered(self, units: Sequence[Sequence[Part]], needed: bool) -> Iterator[Sequence[Part]]:
        """Each unit in turn, once its parameters are there. With overlap, the next unit's are fetched meanwhile."""
        config, fetches = self._config, list[list[int]]()
        for index, unit in enumerate(units):
            if config.sharded and needed:
                for ahead in units[len(fetches) : index + 1 + config.overlap]:
                    fetches.append(self._sharded(_PARAMETERS, "all_gather", ahead, config.value_bytes))
                self._streams.wait(*fetches[index])
            yield unit

    def finished(self, unit: Sequence[Part]) -> None:
        """The backward pass that completes this unit's gradients is through with it."""
        config = self._config
        if config.sharded:
            self._reductions += (tasks := self._sharded(_GRADIENTS, "reduce_scatter", unit, config.gradient_bytes))
            self._streams.wait(*tasks * (not config.overlap))
            return
        for kind in self._sharing:
            self._done[kind] += sum(getattr(part, kind) for part in unit)
        if config.overlap:
            self.send_buckets()

    def send_buckets(self) -> None:
        for kind, ends in self._buckets.items() if not self._config.sharded else ():
            while ends and ends[0] <= ceil(self._done[kind] * (1 + 1e-14)):
                bucket, size = f"bucket {len(self._reductions)}", ends[0] - self._sent[kind]
                self._streams.flush(f"{self._streams.name} to {bucket}" if self._config.overlap else "")
                self._sent[kind], size_bytes = ends.popleft(), size * self._config.gradient_bytes
                task = self._issue(_GRADIENTS, self._prefix + bucket, "all_reduce", self._groups[kind], size_bytes)
                self._reductions.append(task)

    def sync(self) -> None:
        """Each rank averages its share of the stage with the other sites, and unless sharded passes that round."""
        config, streams = self._config, self._streams
        streams.wait(*self._reductions[-len(_KINDS) :])
        streams.flush()
        streams.phase = SYNC
        for kind, total in self._totals.items():
            name, local = f"{self._prefix}sync" + " experts" * (kind == "expert"), self._groups[kind]
            across = config.placement.across_sites(self._stage, *_KINDS[kind])
            self._issue(0, name, "all_reduce", across, total * config.gradient_bytes / local.largest, SYNC)
            if local.largest > 1 and not config.sharded:
                self._issue(0, f"{name}: all-gather", "all_gather", local, total * config.value_bytes, SYNC)
