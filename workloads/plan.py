"""A plan: one iteration's compute and whole collectives, as plain data.

As on a GPU, each task belongs to a stream. A rank runs the tasks of one stream in the plan's order, and different
streams side by side. `after` makes a task wait for earlier tasks of other streams, on each rank that has both.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

Op = Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "send"]


@dataclass(frozen=True, eq=False)
class Groups:
    """Disjoint groups of ranks that do the same task side by side. Tasks share one object, and its caches."""

    members: tuple[tuple[int, ...], ...]

    @classmethod
    def everyone(cls, ranks: int) -> "Groups":
        return cls((tuple(range(ranks)),))

    @cached_property
    def place(self) -> dict[int, tuple[tuple[int, ...], int]]:
        """Each rank's group, and its position there."""
        return {rank: (group, position) for group in self.members for position, rank in enumerate(group)}


@dataclass(frozen=True, kw_only=True)
class _Task:
    name: str
    groups: Groups
    phase: str = ""
    stream: int = 0
    after: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Compute(_Task):
    duration_s: float


@dataclass(frozen=True, kw_only=True)
class Collective(_Task):
    """A broadcast comes from a group's first rank. A send is a group of two: sender, then receiver."""

    op: Op
    size_bytes: int  # one rank's whole buffer
    algorithm: str
    parallelism: str = ""


Task = Compute | Collective


@dataclass(frozen=True)
class Plan:
    ranks: int
    tasks: tuple[Task, ...]
    parameters: int | None = None  # of the model, where there is one
    slice_bytes: int | None = None  # messages leave in parts of at most this size

    @property
    def collectives(self) -> list[Collective]:
        return [task for task in self.tasks if isinstance(task, Collective)]

    def compute_time_s(self) -> float:
        """On the busiest rank."""
        by_groups: dict[Groups, float] = {}
        for task in self.tasks:
            if isinstance(task, Compute):
                by_groups[task.groups] = by_groups.get(task.groups, 0.0) + task.duration_s
        totals = [0.0] * self.ranks
        for groups, duration_s in by_groups.items():
            for rank in groups.place:
                totals[rank] += duration_s
        return max(totals)

    def scaled(self, byte_factor: int, time_factor: float) -> "Plan":
        return replace(
            self,
            tasks=tuple(
                replace(task, duration_s=task.duration_s * time_factor)
                if isinstance(task, Compute)
                else replace(task, size_bytes=scaled_size(task, byte_factor))
                for task in self.tasks
            ),
        )


def scaled_size(task: Collective, byte_factor: int) -> int:
    """Never under a byte for each rank, so that scaling removes no message."""
    largest_group = max(map(len, task.groups.members))
    return max(round(task.size_bytes / byte_factor), min(task.size_bytes, largest_group))
