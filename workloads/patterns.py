"""The workloads that are spelt out by hand: one `collective`, or a list of `steps`."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stepwire.errors import SettingError
from stepwire.settings import Rank, Settings, Size, Time
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.plan import Cluster, Collective, Compute, Groups, Key, Plan, Task, Tuning


class WorkloadSettings(Settings):
    kind: str

    @abstractmethod
    def build(self, cluster: Cluster) -> Plan: ...

    def simpler(self, cluster: Cluster) -> Plan | None:
        """A plan with fewer messages, which may stand in if it takes the same time."""
        return None


class CollectiveSettings(TuningSettings, WorkloadSettings):
    kind: Literal["collective"]
    op: Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"]
    size: Size
    algorithm: AlgorithmName = "ring"

    def build(self, cluster: Cluster) -> Plan:
        ranks = cluster.ranks
        if ranks < 2:
            raise SettingError("op", "a collective needs two GPUs or more, and the fabric has one; add GPUs")
        task = Collective(
            name=self.op,
            groups=Groups.everyone(ranks),
            op=self.op,
            size_bytes=self.size,
            algorithm=self.algorithm,
            tuning=self.tuning([self.algorithm]),
        )
        return Plan(ranks, (task,))


class StepSettings(TuningSettings):
    name: str | None = None
    compute: Time | None = None
    ranks: tuple[Rank, ...] | None = Field(default=None, min_length=1)
    op: Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "send"] | None = None
    size: Size | None = None
    algorithm: AlgorithmName | None = None
    groups: tuple[Annotated[tuple[Rank, ...], Field(min_length=1)], ...] | None = Field(default=None, min_length=1)
    src: Rank | None = None
    dst: Rank | None = None

    @model_validator(mode="after")
    def _one_kind_of_step(self) -> Self:
        if self.compute is not None:
            what, needed, optional = "compute", ["compute"], ["ranks"]
        elif self.op == "send":
            what, needed, optional = "send", ["op", "size", "src", "dst"], []
        elif self.op is not None:
            what, needed, optional = self.op, ["op", "size"], ["algorithm", "groups", "chunks", "chunk_order"]
        else:
            raise ValueError("a step needs compute or op; write it like {compute: 30 ms}")
        for key, value in self:
            if value is None and key in needed:
                raise SettingError(key, f"missing; a {what} step needs {', '.join(needed)}")
            if value is not None and key not in (*needed, *optional, "name"):
                raise SettingError(key, f"a {what} step takes only {', '.join(needed + optional)}; remove it")
        return self

    def members(self) -> list[list[tuple[Key, int]]] | None:
        """The ranks that it names, group by group, each with its key."""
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

    def build(self, cluster: Cluster) -> Plan:
        ranks = cluster.ranks
        everyone = Groups.everyone(ranks)
        self.tuning([step.algorithm or self.algorithm for step in self.steps])
        tasks = tuple(self._task(index, self._groups(index, ranks) or everyone) for index in range(len(self.steps)))
        if not any(
            task.duration_s if isinstance(task, Compute) else max(map(len, task.groups.members)) > 1 for task in tasks
        ):
            raise SettingError("steps", "no step takes any time; add compute, or a group of two ranks or more")
        return Plan(ranks, tasks)

    def _groups(self, index: int, ranks: int) -> Groups | None:
        members = self.steps[index].members()
        if members is None:
            return None
        seen = set()
        for key, rank in (member for group in members for member in group):
            if rank >= ranks:
                raise SettingError(("steps", index, *key), f"there is no rank {rank}; use 0 to {ranks - 1}")
            if rank in seen:
                raise SettingError(("steps", index, *key), f"rank {rank} is in this step twice; name it once")
            seen.add(rank)
        return Groups(tuple(tuple(rank for _, rank in group) for group in members))

    def _task(self, index: int, groups: Groups) -> Task:
        step = self.steps[index]
        name = step.name or f"step {index} {step.op or 'compute'}"
        if step.compute is not None:
            return Compute(name=name, groups=groups, duration_s=step.compute)
        assert step.op is not None and step.size is not None
        algorithm = "direct" if step.op == "send" else step.algorithm or self.algorithm
        own = step.tuning([algorithm], ("steps", index))
        return Collective(
            name=name,
            groups=groups,
            op=step.op,
            size_bytes=step.size,
            algorithm=algorithm,
            tuning=Tuning(own.chunks or self.chunks, own.chunk_order or self.chunk_order),
            origin=("steps", index, "algorithm"),
        )
