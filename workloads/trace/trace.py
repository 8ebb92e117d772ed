"""A trace: one iteration's compute and calls on streams, with the ranks' calls already matched to each other.

A script, a profile and an imported workload each become one. It is stored as trace.json, so later versions must read
what this one writes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from stepwire.notices import Notice
from stepwire.workloads.plan.tasks import IDLE, Collective, Compute, Groups, Op, Plan, Task, Tuning
from stepwire.workloads.transformer.kernel_work import KernelWork

TRACE_VERSION = 2
Index = Annotated[int, Field(ge=0)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Members = tuple[tuple[Index, ...], ...]  # disjoint groups that do the same task side by side


@dataclass(frozen=True, kw_only=True)
class _Traced:
    name: str
    groups: Index  # into the trace's
    stream: Index = 0
    after: tuple[Index, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TracedCompute(_Traced):
    op: Literal["compute", "wait"] = "compute"
    duration_s: Seconds
    flops: Index | None = None  # where they were counted
    kernels: KernelWork | None = None  # on fake tensors, in place of a duration


@dataclass(frozen=True, kw_only=True)
class TracedCall(_Traced):
    """A collective or a send. A group's first rank is the root, or the sender."""

    op: Op
    size_bytes: Annotated[int, Field(ge=0, le=2**60)]
    algorithm: str
    chunks: Annotated[int, Field(ge=1, le=4096)] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    parallelism: str = ""
    awaits_receiver: bool = False  # a send that leaves only once its receiver has reached it
    recorded_s: Seconds | None = None  # on real GPUs


TracedTask = TracedCompute | TracedCall


@dataclass(frozen=True, kw_only=True)
class Trace:
    format_version: int = TRACE_VERSION
    ranks: int
    groups: tuple[Members, ...]
    tasks: tuple[Annotated[TracedTask, Field(discriminator="op")], ...]
    flop_s: float | None = None  # what a FLOP was charged, unless compute was as measured
    notices: tuple[Notice, ...] = ()
    recorded_s: Seconds | None = None  # the step's time on real GPUs
    memory_bytes: Index | None = None  # that the fullest rank's tensors took at once

    def plan(self, charged_s: Callable[[TracedCompute], float | None] = lambda _: None) -> Plan:
        """`charged_s` gives a compute task's time, or None to keep its own."""
        groups = [Groups(members) for members in self.groups]
        tasks = tuple(_planned(task, groups[task.groups], charged_s) for task in self.tasks)
        return Plan(self.ranks, tasks, notices=self.notices, memory_bytes=self.memory_bytes, recorded_s=self.recorded_s)


class GroupTable:
    """Numbers each distinct set of groups, while a trace is put together."""

    def __init__(self) -> None:
        self._numbers: dict[Members, int] = {}

    def number(self, members: Members) -> int:
        return self._numbers.setdefault(members, len(self._numbers))

    @property
    def groups(self) -> tuple[Members, ...]:
        return tuple(self._numbers)


def _planned(task: TracedTask, groups: Groups, charged_s: Callable[[TracedCompute], float | None]) -> Task:
    if isinstance(task, TracedCompute):
        own_s = charged_s(task)
        duration_s = task.duration_s if own_s is None else own_s
        phase = IDLE if task.op == "wait" else ""
        return Compute(
            name=task.name, groups=groups, stream=task.stream, after=task.after, phase=phase, duration_s=duration_s
        )
    return Collective(
        name=task.name,
        groups=groups,
        stream=task.stream,
        after=task.after,
        op=task.op,
        size_bytes=task.size_bytes,
        algorithm=task.algorithm,
        parallelism=task.parallelism,
        awaits_ready=task.awaits_receiver,
        recorded_s=task.recorded_s,
        tuning=Tuning(chunks=task.chunks, channels=task.channels),
    )
