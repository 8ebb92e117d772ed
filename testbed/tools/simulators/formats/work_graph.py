"""The intermediate form of every imported workload: a graph of work, which is then ordered and written as `steps`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any, NamedTuple

from stepwire.units import format_size, format_time

# Streams.
GPU = 0
CPU = 1
FIRST_NETWORK = 2
Members = tuple[tuple[int, ...], ...]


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


def time_text(time_s: float) -> str:
    return format_time(round(time_s, 12), exact=True)


def _what(work: GraphNode, ranks: int) -> dict[str, Any]:
    if work.timed:
        some = sorted(rank for group in work.members or () for rank in group)
        return {work.op: time_text(work.amount)} | ({"ranks": some} if 0 < len(some) < ranks else {})
    step: dict[str, Any] = {"op": work.op, "size": format_size(max(round(work.amount), 1), exact=True)}
    if work.members and work.op == "send":
        return step | dict(zip(("src", "dst"), work.members[0], strict=True))
    step["algorithm"] = work.algorithm
    if work.algorithm == "tree":
        step["chunks"] = 1
    if work.channels > 1:
        step["channels"] = work.channels
    if work.members:
        return step | {"groups": [list(group) for group in work.members]}
    (_, size, stride), *_ = work.dimensions
    return step | ({"group_size": size} if size < ranks else {}) | ({"group_stride": stride} if stride > 1 else {})


def as_steps(graph: Sequence[GraphNode], ranks: int) -> dict[str, Any]:
    """The graph as a `steps` workload. Each collective must span one dimension, or list its members."""
    steps: list[dict[str, Any]] = []
    numbers: dict[int, int] = {}
    for index in in_order(graph):
        work = graph[index]
        stream = {"stream": work.stream} if work.stream else {}
        after = sorted({numbers[earlier] for earlier in work.after if graph[earlier].stream != work.stream})
        steps.append({"name": work.name} | _what(work, ranks) | stream | ({"after": after} if after else {}))
        if work.then_wait_s:
            steps.append(_what(GraphNode("", "wait", work.then_wait_s, members=work.members), ranks) | stream)
        numbers[index] = len(steps) - 1
    return {"kind": "steps", "steps": steps}
