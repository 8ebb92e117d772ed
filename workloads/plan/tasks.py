"""A plan: one iteration's compute and whole collectives, as plain data.

As on a GPU, each task belongs to a stream. A rank runs the tasks of one stream in the plan's order, and different
streams side by side. `after` makes a task wait for earlier tasks of other streams, on each rank that has both.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from math import ceil, inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from stepwire.notices import Notice

if TYPE_CHECKING:
    from stepwire.gpus import GpuProfile
    from stepwire.workloads.plan.schedule import Method

Op = Literal[
    "all_reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "send",
    "barrier",
    "reduce",
    "gather",
    "scatter",
]
IDLE = "idle"  # the phase of a wait that is no work
SYNC = "sync"  # the phase, and the kind of parallelism, of what sites do only every so many steps
Key = tuple[str | int, ...]  # of a setting


class Cluster(NamedTuple):
    """What a workload may know about its ranks: the site and the server of each, and their GPU if it is real."""

    site_of: Sequence[int]
    server_of: Sequence[int]
    seed: int
    gpu: "GpuProfile | None" = None
    circuits: bool = False  # whether optical circuits join the servers

    @property
    def ranks(self) -> int:
        return len(self.site_of)

    def part(self, ranks: Sequence[int]) -> "Cluster":
        return self._replace(site_of=[self.site_of[r] for r in ranks], server_of=[self.server_of[r] for r in ranks])


@dataclass(frozen=True, eq=False)
class Groups:
    """Disjoint groups of ranks that do the same task side by side. Tasks share one object, and its caches."""

    members: tuple[tuple[int, ...], ...]

    @classmethod
    def everyone(cls, ranks: int) -> "Groups":
        return cls((tuple(range(ranks)),))

    @cached_property
    def largest(self) -> int:
        return max(map(len, self.members))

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
    job: int = 0
    turn: int = 0  # which of its job's iterations it belongs to


@dataclass(frozen=True, kw_only=True)
class Compute(_Task):
    duration_s: float
    from_start: bool = False  # a wait that ends this long after the iteration's start, however late it began


@dataclass(frozen=True, eq=False)
class Skew:
    """An uneven all-to-all. Tasks share one object, and its caches."""

    shares: tuple[tuple[float, ...], ...]  # from each position to each, as a multiple of an even piece

    @cached_property
    def starts(self) -> list[list[float]]:
        """Where each position's pieces start in its buffer, and where the last ends, in even pieces."""
        return [[0.0, *accumulate(row)] for row in self.shares]


class Tuning(NamedTuple):
    """The settings that a scenario gives an algorithm, beyond its name."""

    chunks: int | None = None
    chunk_order: str | None = None
    channels: int | None = None

    def with_defaults(self, defaults: "Tuning") -> "Tuning":
        """Fill in whatever this one leaves unset."""
        return Tuning._make(default if own is None else own for own, default in zip(self, defaults, strict=True))


class FoldedWait(NamedTuple):
    sending_s: float = 0.0
    windows_s: float = 0.0
    delay_s: float = 0.0


_NOT_FOLDED = FoldedWait()


class ConnectionLimit(NamedTuple):
    """What holds back each connection between servers, apart from its links."""

    window_bytes: float  # in flight
    set_by: str  # a key of `nccl`, or of the interconnect
    rate_bps: float = inf
    turn_bytes: float = inf  # that a long message sends before a later one gets its turn at their NIC

    @property
    def is_tcps_own(self) -> bool:
        """Whether the kernel keeps to it, for all that two ranks send. If not, each channel has its credits."""
        return self.set_by == "tcp_window"

    def round_trips(self, size_bytes: float) -> int:
        """How often so many bytes wait for the window to reopen. What is only rounding needs no further trip."""
        return max(ceil(0.999 * size_bytes / self.window_bytes) - 1, 0)

    def scaled(self, byte_factor: float, time_factor: float) -> "ConnectionLimit":
        return self._replace(
            window_bytes=self.window_bytes / byte_factor,
            rate_bps=self.rate_bps / (byte_factor * time_factor),
            turn_bytes=self.turn_bytes / byte_factor,
        )


class Slice(NamedTuple):
    """A part of a message that is sent by itself."""

    start: int  # within the message
    stop: int
    credits_needed: int = 0  # that its connection must have had, in this iteration, before it leaves
    returns_credit: bool = False
    is_tail: bool = False  # it leaves after the rest of all its step's messages
    nic: int = -1  # the hop by which it leaves its server
    nic_s: float = 0.0  # for how long it takes that NIC


@dataclass(frozen=True, kw_only=True)
class Collective(_Task):
    """A collective or a send. A group's first rank is the root, and a send's group is its sender and its receiver."""

    op: Op
    size_bytes: int  # one rank's whole buffer
    algorithm: str
    parallelism: str = ""
    skew: Skew | None = None
    tuning: Tuning = field(default_factory=Tuning)
    origin: Key = ("algorithm",)  # the setting that named the algorithm
    # By each group's first rank, where the algorithm depends on the fabric. Alike tasks share one mapping.
    methods: "Mapping[int, Method] | None" = field(default=None, repr=False)
    parts: int = 1  # into which those cut each rank's piece
    calls: int = 1  # it stands for this many equal calls, one after another
    wait_s: float = 0.0  # the library's own time, which each rank waits before it sends
    merging_s: float = 0.0  # of that wait, the links' delays that its calls would each have met
    lead_s: float = 0.0  # if merged: how much sooner its calls, in all, can end on one rank than on another
    folded: FoldedWait = _NOT_FOLDED  # of that wait, what stands for ranks that were folded away
    limit: ConnectionLimit | None = None
    awaits_ready: bool = False  # a send that leaves only once its receiver has signalled that it is ready
    meets: bool = False  # it starts once its whole group has reached it. That word goes outside the fabric, at once
    recorded_s: float | None = None  # on real GPUs
    awaits_receipt: bool = False  # a send that ends only once its receiver has signalled that all has arrived
    # By each group's first rank: the switches that reduce for it. Their positions follow those of the group's ranks.
    switches: Mapping[int, tuple[int, ...]] | None = field(default=None, repr=False)

    @property
    def pattern(self) -> object:
        """A key that is equal for tasks with the same peers in the same rounds, whatever their sizes."""
        return self.groups, self.op, self.algorithm, self.skew, id(self.methods), self.signals, self.limit

    @property
    def signals(self) -> int:
        """How many one-byte messages a send's receiver returns."""
        return self.awaits_ready + self.awaits_receipt

    def nodes(self, group: tuple[int, ...]) -> tuple[int, ...]:
        """The node at each position: the group's ranks, and then any switches that reduce for them."""
        return group + self.switches.get(group[0], ()) if self.switches else group


Task = Compute | Collective
_AnyTask = TypeVar("_AnyTask", bound=_Task)


def changed(task: _AnyTask, **fields: object) -> _AnyTask:
    """A copy with other values. It is nine times faster than `dataclasses.replace`, for plans of 300,000 tasks."""
    copy = object.__new__(type(task))
    object.__setattr__(copy, "__dict__", task.__dict__ | fields)
    return copy


class Training(NamedTuple):
    tokens: int  # in one iteration
    sync_every: int
    train_tokens: float | None


class JobPlace(NamedTuple):
    name: str
    ranks: tuple[int, ...]
    repeat: int
    start_s: float


@dataclass(frozen=True)
class Plan:
    ranks: int
    tasks: tuple[Task, ...]
    parameters: int | None = None  # of the model, where there is one
    slice_bytes: int | None = None  # messages leave in parts of at most this size
    slices: Mapping[str, tuple[Slice, ...]] = field(default_factory=dict, repr=False)  # by flow, in a run's plan
    jobs: tuple[JobPlace, ...] = ()  # where several share the fabric; never scaled
    training: Training | None = None
    notices: tuple[Notice, ...] = ()
    memory_bytes: int | None = None  # that training needs on its fullest GPU
    recorded_s: float | None = None  # the iteration on real GPUs, where this replays a profile
    simplified: bool = False  # it is a workload's `simpler` plan, which the scenario did not ask for

    @cached_property
    def collectives(self) -> list[Collective]:
        return [task for task in self.tasks if isinstance(task, Collective)]

    @cached_property
    def distinct_collectives(self) -> list[tuple[Collective, int]]:
        """The first of each set of collectives that send the same messages, with the size of that set."""
        alike: defaultdict[object, list[Collective]] = defaultdict(list)
        for task in self.collectives:
            alike[task.pattern, task.size_bytes].append(task)
        return [(tasks[0], len(tasks)) for tasks in alike.values()]

    @cached_property
    def reducers(self) -> list[int]:
        """The switches that reduce, by their node's number. Each takes part in its collectives as a rank does."""
        listed = (task.switches.values() for task, _ in self.distinct_collectives if task.switches)
        return sorted({node for by_group in listed for nodes in by_group for node in nodes})

    @cached_property
    def expanded(self) -> dict[int, Any]:
        """Room for each node's actions, since one prediction simulates a plan several times."""
        return {}

    @property
    def nodes(self) -> list[int]:
        return [*range(self.ranks), *self.reducers]

    def compute_time_s(self) -> float:
        """The total compute time of the busiest rank, on its busiest stream."""
        by_groups: defaultdict[tuple[Groups, int], float] = defaultdict(float)
        for task in self.tasks:
            if isinstance(task, Compute) and task.phase != IDLE:
                by_groups[task.groups, task.stream] += task.duration_s
        totals: defaultdict[tuple[int, int], float] = defaultdict(float)
        for (groups, stream), duration_s in by_groups.items():
            for rank in groups.place:
                totals[rank, stream] += duration_s
        return max(totals.values(), default=0.0)

    def scaled(self, byte_factor: int, time_factor: float) -> "Plan":
        return replace(
            self,
            tasks=tuple(
                replace(task, duration_s=task.duration_s * time_factor)
                if isinstance(task, Compute)
                else replace(
                    task,
                    size_bytes=scaled_size(task, byte_factor),
                    wait_s=task.wait_s * time_factor,
                    limit=task.limit and task.limit.scaled(byte_factor, time_factor),
                )
                for task in self.tasks
            ),
        )


def scaled_size(task: Collective, byte_factor: int) -> int:
    """A collective's size after byte scaling.

    Each part of each rank's piece keeps one byte, so no message disappears.
    """
    return max(round(task.size_bytes / byte_factor), min(task.size_bytes, task.groups.largest * task.parts))
