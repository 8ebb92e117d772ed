"""What each rank did in a rehearsal. A trace.json of format 1 holds these classes, so their fields must stay."""

from dataclasses import dataclass
from typing import Literal

from stepwire.workloads.plan.tasks import Op


@dataclass(frozen=True)
class Work:
    """What a rank did between two other events."""

    cpu_s: float
    slept_s: float
    flops: int


@dataclass(frozen=True)
class Issued:
    """A collective, or either end of a send."""

    op: Op
    members: tuple[int, ...]  # the root first; for a send, the sender
    channel: str  # its process group, and for a send its tag
    size_bytes: int


@dataclass(frozen=True)
class Event:
    """Work, and then a call, a wait for one, or the end of the step."""

    work: Work
    issued: Issued | None = None
    awaited: int | None = None  # the call's number within the step


Step = list[Event]


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    ranks: list[list[Step]]  # each rank's steps
    tail: bool  # the last of them is only what follows the last iteration
    ended_by: Literal["marker", "optimizer", "exit"]
    overruns: bool  # some call was still under way when its step ended
    timed: bool  # its CPU times are from a run that was not watched
    wall_s: float
    memory_bytes: int  # that the ranks added, together
    flop_s: float | None = None  # what a FLOP was charged, unless compute was as measured
    warmup: int = 0
    for_gpus: bool = False  # it asked for NCCL or CUDA, and got gloo and the CPU

    @property
    def steps(self) -> int:
        return len(self.ranks[0]) - 1 if self.tail else len(self.ranks[0])
