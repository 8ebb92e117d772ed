"""Matches the calls in some ranks' timelines to each other, which gives a trace of the whole job."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import count
from statistics import fmean

from stepwire.workloads.plan.schedule import REDUCTIONS
from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.trace.alike_ranks import AlikeRanks
from stepwire.workloads.trace.timeline import Item, RankCall, Timeline
from stepwire.workloads.trace.trace import GroupTable, Trace, TracedCall, TracedCompute, TracedTask

MAX_TASKS = 1_000_000
# By the words in a process group's description, which come from a device mesh's names or from Megatron.
_PARALLELISMS = {
    "dp": r"dp|fsdp|efsdp|hsdp|data|batch|loss|replicate|shard",
    "ep": r"ep|expert|experts",
    "pp": r"pp|pipeline|embedding",
    "cp": r"cp|context",
    "tp": r"tp|etp|tensor",
}
# NCCL's rings move the same bytes for these.
_AS_SENT: dict[str, Op] = {"barrier": "all_reduce", "reduce": "broadcast"}


@dataclass(slots=True)
class _Node:
    """One task: a rank's own item, or a call as each recorded rank made it."""

    items: dict[int, Item] = field(default_factory=dict)  # by rank
    after: set[object] = field(default_factory=set)

    @property
    def first(self) -> Item:
        return next(iter(self.items.values()))

    @property
    def calls(self) -> list[RankCall]:
        return [item.call for item in self.items.values() if item.call]


def _line(call: RankCall) -> object:
    """Calls on one line happen in order."""
    return call.channel, call.members if call.op == "send" else min(call.members)


def _nodes(timelines: Sequence[Timeline]) -> dict[object, _Node]:
    nodes: dict[object, _Node] = {}
    for rank, items, _ in timelines:
        keys: list[object] = []
        made: Counter[object] = Counter()
        for number, item in enumerate(items):
            key: object = rank, number, "own"
            after = {keys[earlier] for earlier in item.after}
            if item.call:
                line = _line(item.call)
                key = line, made[line]
                after |= {(line, made[line] - 1)} if made[line] else set()
                made[line] += 1
            node = nodes.setdefault(key, _Node())
            node.items[rank] = item
            node.after |= after
            keys.append(key)
    return nodes


def _check_met(node: _Node, sources: dict[int, str]) -> None:
    rank = next(iter(node.items))
    call, *others = node.calls
    for missing in (each for each in call.members if each in sources and each not in node.items):
        raise ValueError(f"{sources[rank]} has one more {call.op} with rank {missing} than {sources[missing]} has")
    for other_rank, other in zip(list(node.items)[1:], others, strict=True):
        has_other_size = other.size_bytes != call.size_bytes and call.op != "all_to_all"
        if other.op != call.op or has_other_size:
            ours = f"{call.op} of {call.size_bytes:,} bytes"
            theirs = f"{other.op} of {other.size_bytes:,}"
            raise ValueError(f"where {sources[rank]} has {ours}, {sources[other_rank]} has {theirs}")


def _in_time_order(nodes: dict[object, _Node]) -> list[object]:
    """By when they would start if only compute took time. Kernels that have no time yet count by their launches."""
    starts: dict[object, float] = {}
    ends: dict[object, float] = {}
    try:
        for key in TopologicalSorter({key: node.after for key, node in nodes.items()}).static_order():
            item = nodes[key].first
            starts[key] = max((ends[each] for each in nodes[key].after), default=0.0)
            ends[key] = starts[key] + (item.kernels.launches if item.kernels else item.duration_s)
    except CycleError:
        raise ValueError("its ranks wait for each other's calls in a circle") from None
    return sorted(starts, key=starts.__getitem__)


@cache
def _named_parallelism(description: str) -> str:
    words = re.findall("[a-z]+", description.lower())
    return next((kind for kind, known in _PARALLELISMS.items() if any(re.fullmatch(known, w) for w in words)), "")


def _data_parallel_channel(calls: Sequence[RankCall]) -> str | None:
    """A group may have no telling name. It is then the one with large reductions whose ranks lie furthest apart."""
    reductions = [call for call in calls if call.op in REDUCTIONS]
    largest_bytes = max((call.size_bytes for call in reductions), default=0)
    large = [call for call in reductions if call.size_bytes >= largest_bytes / 1000]
    candidates = (call for call in large if _named_parallelism(call.description) in ("", "dp"))
    widest = max(candidates, key=lambda call: max(call.members) - min(call.members), default=None)
    return widest.channel if widest else None


def matched(timelines: Sequence[Timeline], ranks: int) -> Trace:
    """Each recorded rank stands for the ranks that are like it. Raises `ValueError`, which lacks only the fix."""
    if sum(len(timeline.items) for timeline in timelines) > MAX_TASKS:
        raise ValueError(f"its step has over {MAX_TASKS:,} runs of compute and calls")
    sources = {timeline.rank: timeline.source for timeline in timelines}
    alike = AlikeRanks(sorted(sources), ranks)
    nodes = _nodes(timelines)
    for node in nodes.values():
        if node.first.call:
            _check_met(node, sources)
    data_parallel = _data_parallel_channel([call for node in nodes.values() for call in node.calls[:1]])
    order = _in_time_order(nodes)
    index = {key: number for number, key in enumerate(order)}
    table = GroupTable()
    groups_of = cache(lambda *call: table.number(alike.groups(*call)))
    kind_of = cache(lambda rank: table.number((alike.of[rank],)))
    new_streams = count(1 + max(item.stream for timeline in timelines for item in timeline.items))
    stream_of = cache(lambda _line: next(new_streams))
    made: Counter[str] = Counter()

    def own_task(node: _Node, after: tuple[int, ...]) -> TracedCompute:
        ((rank, item),) = node.items.items()
        return TracedCompute(
            name=item.name,
            groups=kind_of(rank),
            stream=item.stream,
            after=after,
            op="wait" if item.is_wait else "compute",
            duration_s=item.duration_s,
            kernels=item.kernels,
        )

    def shared_task(node: _Node, after: tuple[int, ...]) -> TracedCall:
        call = node.calls[0]
        parallelism = "dp" if call.channel == data_parallel and call.op in REDUCTIONS else ""
        parallelism = _named_parallelism(call.description) or ("pp" if call.op == "send" else parallelism)
        name = f"{parallelism} {call.op}".strip()
        made[name] += 1
        op = _AS_SENT.get(call.op, call.op)
        return TracedCall(
            name=f"{name} {made[name] - 1}",
            groups=groups_of(call.op, call.members, tuple(node.items)),
            stream=stream_of(_line(call)),
            after=after,
            op=op,
            size_bytes=round(fmean(each.size_bytes for each in node.calls)),
            algorithm="gloo" if op in ("gather", "scatter") else "nccl",
            parallelism=parallelism,
            awaits_receiver=op == "send",
            # The others' times include their wait for the last rank.
            recorded_s=min((each.recorded_s for each in node.calls if each.recorded_s is not None), default=None),
        )

    tasks: list[TracedTask] = []
    for node in map(nodes.__getitem__, order):
        after = tuple(sorted(index[each] for each in node.after))
        tasks.append(shared_task(node, after) if node.first.call else own_task(node, after))
    return Trace(ranks=ranks, groups=table.groups, tasks=tuple(tasks))
