"""The `steps` workload: compute, collectives and messages, listed in order or as a dependency graph."""

from functools import cache, lru_cache
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from stepwire.errors import SettingError
from stepwire.settings import Count, Rank, Size, Time
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings, point_to_point
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import IDLE, Cluster, Collective, Compute, Groups, Key, Plan, Task, Tuning


@lru_cache(maxsize=64)
def strided(ranks: int, size: int, stride: int) -> tuple[tuple[int, ...], ...]:
    """
    >>> strided(8, size=2, stride=2)
    ((0, 2), (1, 3), (4, 6), (5, 7))
    """
    firsts = (block + offset for block in range(0, ranks, size * stride) for offset in range(stride))
    return tuple(tuple(range(first, first + size * stride, stride)) for first in firsts)


class StepSettings(TuningSettings):
    name: str | None = None
    compute: Time | None = None
    wait: Time | None = None
    ranks: tuple[Rank, ...] | None = Field(default=None, min_length=1)
    op: Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "send"] | None = None
    size: Size | None = None
    algorithm: AlgorithmName | None = None
    groups: tuple[Annotated[tuple[Rank, ...], Field(min_length=1)], ...] | None = Field(default=None, min_length=1)
    src: Rank | None = None
    dst: Rank | None = None
    group_size: Count | None = None
    group_stride: Count | None = None
    stream: Annotated[int, Field(ge=0, le=2**20)] | None = None
    after: tuple[Annotated[int, Field(ge=0)], ...] | None = None

    @model_validator(mode="after")
    def _one_kind_of_step(self) -> Self:
        if self.compute is not None or self.wait is not None:
            what = "wait" if self.compute is None else "compute"
            needed = [what]
            optional = ["ranks"]
        elif self.op == "send":
            what = "send"
            needed = ["op", "size", "src", "dst"]
            optional = []
        elif self.op is not None:
            what = self.op
            needed = ["op", "size"]
            optional = ["algorithm", *Tuning._fields]
            optional += ["group_size", "group_stride"] if self.group_size else ["groups"]
        else:
            raise ValueError("a step needs compute or op; write it like {compute: 30 ms}")
        for key, value in self:
            if value is None and key in needed:
                raise SettingError(key, f"missing; a {what} step needs {', '.join(needed)}")
            if value is not None and key not in (*needed, *optional, "name", "stream", "after"):
                raise SettingError(key, f"a {what} step takes only {', '.join(needed + optional)}; remove it")
        return self

    def members(self) -> list[list[tuple[Key, int]]] | None:
        """The ranks that the step names, group by group, each with its key in the scenario."""
        if self.src is not None and self.dst is not None:
            return [[(("src",), self.src), (("dst",), self.dst)]]
        if self.ranks:
            return [[(("ranks", i), rank) for i, rank in enumerate(self.ranks)]]
        if self.groups:
            return [[(("groups", g, i), r) for i, r in enumerate(group)] for g, group in enumerate(self.groups)]
        return None


class StepsSettings(TuningSettings, WorkloadSettings):
    kind: Literal["steps"]
    steps: tuple[StepSettings, ...] = Field(min_length=1)
    algorithm: AlgorithmName = "ring"
    real_defaults: ClassVar[dict[str, object]] = {"algorithm": "nccl"}

    def build(self, cluster: Cluster) -> Plan:
        ranks = cluster.ranks
        shared = cache(Groups)  # the models price alike groups once
        self.tuning([step.algorithm or self.algorithm for step in self.steps])
        tasks = tuple(self._task(index, shared(self._groups(index, ranks))) for index in range(len(self.steps)))
        if not any(
            task.duration_s if isinstance(task, Compute) else max(map(len, task.groups.members)) > 1 for task in tasks
        ):
            raise SettingError("steps", "no step takes any time; add compute, or a group of two ranks or more")
        return Plan(ranks, tasks)

    def _groups(self, index: int, ranks: int) -> tuple[tuple[int, ...], ...]:
        step = self.steps[index]
        if (members := step.members()) is None:
            size = step.group_size or ranks
            stride = step.group_stride or 1
            if ranks % (size * stride):
                problem = f"{ranks} ranks do not fall into groups of {size} that are {stride} apart"
                raise SettingError(("steps", index, "group_size"), f"{problem}; make size x stride divide them")
            return strided(ranks, size, stride)
        seen = set()
        for key, rank in (member for group in members for member in group):
            if rank >= ranks:
                raise SettingError(("steps", index, *key), f"there is no rank {rank}; use 0 to {ranks - 1}")
            if rank in seen:
                raise SettingError(("steps", index, *key), f"rank {rank} is in this step twice; name it once")
            seen.add(rank)
        return tuple(tuple(rank for _, rank in group) for group in members)

    def _task(self, index: int, groups: Groups) -> Task:
        step = self.steps[index]
        name = step.name or f"step {index} {step.op or ('compute' if step.wait is None else 'wait')}"
        stream = step.stream or 0
        after = step.after or ()
        if after and max(after) >= index:
            problem = f"step {max(after)} does not come before this one, which is step {index}"
            raise SettingError(("steps", index, "after"), f"{problem}; name earlier steps, counting from 0")
        if step.op is None:
            phase = "" if step.wait is None else IDLE
            duration_s = step.compute or step.wait or 0.0
            return Compute(name=name, groups=groups, stream=stream, after=after, phase=phase, duration_s=duration_s)
        assert step.size is not None
        algorithm = point_to_point(self.algorithm) if step.op == "send" else step.algorithm or self.algorithm
        own = step.tuning([algorithm], ("steps", index))
        return Collective(
            name=name,
            groups=groups,
            stream=stream,
            after=after,
            op=step.op,
            size_bytes=step.size,
            algorithm=algorithm,
            tuning=own.with_defaults(Tuning(self.chunks, self.chunk_order, self.channels)),
            origin=("steps", index, "algorithm"),
        )
