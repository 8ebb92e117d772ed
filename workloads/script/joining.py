"""Matches the calls that the ranks made in one step of a rehearsal, which gives a trace."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import count
from statistics import fmean

from stepwire.workloads.script.rehearsed import Issued, Step, Work
from stepwire.workloads.trace.trace import GroupTable, Trace, TracedCall, TracedCompute, TracedTask


@dataclass
class _Node:
    """A compute task or a call, while the plan is put together."""

    ranks: list[int] = field(default_factory=list)
    after: list[object] = field(default_factory=list)
    duration_s: float = 0.0
    flops: int = 0
    ends: list[Issued] = field(default_factory=list)  # of a call, as each rank made it


def _nodes(
    steps: Sequence[Step], flop_s: float | None
) -> tuple[dict[object, _Node], list[list[object]], dict[object, set[object]]]:
    """Build the task graph.

    Also returns each rank's calls in order, and for each send the calls that had ended before it.
    """
    nodes: dict[object, _Node] = defaultdict(_Node)
    calls: list[list[object]] = [[] for _ in steps]
    behind: dict[object, set[object]] = {}
    for rank, events in enumerate(steps):
        numbers: Counter[object] = Counter()
        last: list[object] = []
        awaited: list[object] = []
        done: set[object] = set()
        for place, event in enumerate(events):
            duration_s = charged_s(event.work, flop_s)
            if duration_s or (awaited and event.issued) or (not last and not event.issued):
                nodes[rank, place] = _Node([rank], last + awaited, duration_s, event.work.flops)
                last = [(rank, place)]
                awaited = []
            if event.awaited is not None:
                awaited.append(calls[rank][event.awaited])
                done.add(awaited[-1])
            elif issued := event.issued:
                line = (issued.channel, issued.members) if issued.op == "send" else issued.channel
                key = (line, numbers[line])
                node = nodes[key]
                node.ranks.append(rank)
                node.ends.append(issued)
                node.after += last
                if numbers[line] > 0 and issued.op != "send":
                    node.after.append((line, numbers[line] - 1))
                numbers[line] += 1
                calls[rank].append(key)
                if issued.op == "send":
                    behind[key] = behind.get(key, done) & done
    return nodes, calls, behind


def charged_s(work: Work, flop_s: float | None) -> float:
    return work.cpu_s + work.slept_s if flop_s is None else work.flops * flop_s


def _in_time_order(nodes: dict[object, _Node]) -> list[object]:
    """Sort the nodes by when they would start if calls took no time."""
    times_s: dict[object, float] = {}
    try:
        for key in TopologicalSorter({key: node.after for key, node in nodes.items()}).static_order():
            times_s[key] = max((times_s[each] + nodes[each].duration_s for each in nodes[key].after), default=0.0)
    except CycleError:
        raise ValueError("its ranks wait for each other's calls in a circle; make them in the same order") from None
    return sorted(times_s, key=times_s.__getitem__)


def _check_met(call: _Node) -> None:
    first = call.ends[0]
    is_alike = all((end.op, end.members) == (first.op, first.members) for end in call.ends)
    if not is_alike or sorted(first.members) != call.ranks:
        problem = f"rank {call.ranks[0]}'s {first.op} is not met by all of its group in the same iteration"
        raise ValueError(f"{problem}; end each iteration with stepwire.step(), at the same place on every rank")


def joined(steps: Sequence[Step], flop_s: float | None) -> tuple[Trace, list[list[int]]]:
    """One step of each rank as a trace. Also returns each rank's calls, as tasks, in the order in which it makes them.

    Raises `ValueError` if the calls do not match up.
    """
    nodes, calls, behind = _nodes(steps, flop_s)
    for node in nodes.values():
        if node.ends:
            _check_met(node)
    order = _in_time_order(nodes)
    table = GroupTable()
    tasks: list[TracedTask] = []
    index = {key: number for number, key in enumerate(order)}
    streams: dict[object, dict[int, object]] = defaultdict(dict)  # by channel or pair: each stream's last call
    new_streams = count(1)
    names: Counter[str] = Counter()
    for key in order:
        node = nodes[key]
        members = node.ends[0].members if node.ends else tuple(node.ranks)
        groups = table.number((members,))
        after = tuple(sorted({index[each] for each in node.after}))
        if not node.ends:
            compute = TracedCompute(
                name="compute", groups=groups, after=after, duration_s=node.duration_s, flops=node.flops
            )
            tasks.append(compute)
            continue
        op = node.ends[0].op
        own = streams[members if op == "send" else node.ends[0].channel]
        # Sends do not queue, so one shares a stream only with those that are known to be over.
        free = (stream for stream, last in own.items() if op != "send" or last in behind[key])
        stream = next(free, None) or next(new_streams)
        own[stream] = key
        call = TracedCall(
            name=f"{op} {names[op]}",
            groups=groups,
            after=after,
            stream=stream,
            op=op,
            size_bytes=round(fmean(end.size_bytes for end in node.ends)),
            algorithm="gloo",
            parallelism="pp" if op == "send" else "",
        )
        tasks.append(call)
        names[op] += 1
    trace = Trace(ranks=len(steps), groups=table.groups, tasks=tuple(tasks), flop_s=flop_s)
    return trace, [[index[key] for key in keys] for keys in calls]
