"""The intermediate form of every imported workload: a graph of work, which is then put in order as a trace."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple, cast

from stepwire.workloads.kinds.steps import strided
from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.trace.trace import GroupTable, Members, Trace, TracedCall, TracedCompute, TracedTask

# Streams.
GPU = 0
CPU = 1
FIRST_NETWORK = 2
_PICOSECOND_DIGITS = 12


class Dimension(NamedTuple):
    """Groups of `size` ranks that are `stride` apart, in the network's dimension of this number."""

    number: int
    size: int
    stride: int


@dataclass
class GraphNode:
    name: str
    op: str  # "compute", "wait", "send" or a collective
    amount: float  # seconds, or the bytes of one rank's whole buffer
    after: list[int] = field(default_factory=list)
    stream: int = GPU
    members: Members | None = None  # by default, every rank
    dimensions: tuple[Dimension, ...] = ()  # which a collective without members spans
    algorithm: str | None = None
    channels: int = 1
    estimate_s: float = 0.0  # of a transfer. It settles the order, and nothing else
    then_wait_s: float = 0.0
    urgency: int = 0  # the lowest goes first, of those that are ready

    @property
    def timed(self) -> bool:
        return self.op in ("compute", "wait")


def in_order(graph: Sequence[GraphNode]) -> list[int]:
    """The order in which the work would start if each stream took whatever is ready.

    A simulator decides that as it goes. Real ranks that did so could deadlock, so it is fixed beforehand.
    """
    unmet = [len(set(work.after)) for work in graph]
    followers = defaultdict(list)
    for index, work in enumerate(graph):
        for earlier in set(work.after):
            followers[earlier].append(index)
    ready: dict[object, list[tuple[int, float, int]]] = defaultdict(list)
    busy: set[object] = set()
    ends: list[tuple[float, int]] = []
    order: list[int] = []
    places = [(work.stream, work.members) for work in graph]
    now_s = 0.0
    freed = [index for index, count in enumerate(unmet) if not count]
    touched: list[object] = []
    while True:
        for index in freed:
            heappush(ready[places[index]], (graph[index].urgency, now_s, index))
        for place in [*touched, *(places[index] for index in freed)]:
            if place not in busy and ready[place]:
                index = heappop(ready[place])[2]
                work = graph[index]
                busy.add(place)
                order.append(index)
                heappush(ends, (now_s + (work.amount if work.timed else work.estimate_s) + work.then_wait_s, index))
        if not ends:
            return order
        now_s = ends[0][0]
        freed = []
        touched = []
        while ends and ends[0][0] == now_s:
            index = heappop(ends)[1]
            busy.remove(places[index])
            touched.append(places[index])
            for follower in followers[index]:
                unmet[follower] -= 1
                if not unmet[follower]:
                    freed.append(follower)


def _members(work: GraphNode, ranks: int) -> Members:
    if work.timed:
        some = sorted(rank for group in work.members or () for rank in group)
        return (tuple(some),) if some else strided(ranks, ranks, 1)
    if work.members:
        return work.members
    dimension = work.dimensions[0]
    return strided(ranks, dimension.size, dimension.stride)


def _task(work: GraphNode, groups: int, after: tuple[int, ...]) -> TracedTask:
    if work.timed:
        return TracedCompute(
            name=work.name,
            op="compute" if work.op == "compute" else "wait",
            groups=groups,
            stream=work.stream,
            after=after,
            duration_s=round(work.amount, _PICOSECOND_DIGITS),
        )
    return TracedCall(
        name=work.name,
        op=cast(Op, work.op),
        groups=groups,
        stream=work.stream,
        after=after,
        size_bytes=max(round(work.amount), 1),
        algorithm=work.algorithm or "direct",
        chunks=1 if work.algorithm == "tree" else None,
        channels=work.channels if work.channels > 1 else None,
    )


def as_trace(graph: Sequence[GraphNode], ranks: int) -> Trace:
    """Each collective must span one dimension, or list its members."""
    table = GroupTable()
    tasks: list[TracedTask] = []
    numbers: dict[int, int] = {}
    for index in in_order(graph):
        work = graph[index]
        after = sorted({numbers[earlier] for earlier in work.after if graph[earlier].stream != work.stream})
        tasks.append(_task(work, table.number(_members(work, ranks)), tuple(after)))
        if work.then_wait_s:
            wait = GraphNode(f"step {len(tasks)} wait", "wait", work.then_wait_s, [], work.stream, work.members)
            tasks.append(_task(wait, table.number(_members(wait, ranks)), ()))
        numbers[index] = len(tasks) - 1
    return Trace(ranks=ranks, groups=table.groups, tasks=tuple(tasks))
