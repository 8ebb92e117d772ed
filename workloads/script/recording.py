"""Turns a trace into plans, one for each distinct pattern of calls among the script's iterations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import count
from statistics import fmean, median

from stepwire.notices import Notice, note
from stepwire.workloads.plan.tasks import Collective, Compute, Groups, Plan, Task
from stepwire.workloads.script.program import Program
from stepwire.workloads.trace.trace import Event, Issued, Step, Trace, Work


@dataclass(frozen=True)
class Pattern:
    plan: Plan
    calls: list[list[int]]  # for each rank, the tasks of its calls in the order in which it makes them
    real_work: list[list[tuple[float, Work]]]  # for each rank: charged times, with the real work that must fit in each


@dataclass(frozen=True)
class Recording:
    program: Program | None
    trace: Trace
    patterns: list[Pattern]  # the commonest of the measured iterations first
    order: list[int]  # for each step, warm-up and tail included

    @property
    def iterations(self) -> range:
        return range(-self.trace.warmup, self.trace.steps - self.trace.warmup)

    def with_plans(self, change: Callable[[Plan], Plan]) -> "Recording":
        return replace(self, patterns=[replace(pattern, plan=change(pattern.plan)) for pattern in self.patterns])

    def pattern_of(self, iteration: int) -> int:
        return self.order[iteration + self.trace.warmup]

    @property
    def measured(self) -> list[int]:
        return [self.pattern_of(number) for number in range(self.iterations.stop)]

    def notices(self) -> Iterator[Notice]:
        if any(self.measured):
            text = "The program's iterations differ. Alpha-beta, and links' planned bytes, are for the commonest."
            yield note("iterations-differ", text)
        if self.trace.for_gpus:
            text = (
                "The script was written for GPUs. Its NCCL process groups run on gloo, with gloo's algorithms, and its "
                "CUDA tensors stay on the CPU."
            )
            yield note("written-for-gpus", text, "workload.command")
        if self.trace.overruns:
            text = "Some calls outlast their iteration in the program. Here each iteration waits for its own."
            yield note("calls-overrun", text)


@dataclass
class _Node:
    """A compute task or a call, while the plan is put together."""

    ranks: list[int] = field(default_factory=list)
    after: list[object] = field(default_factory=list)
    duration_s: float = 0.0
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
                nodes[rank, place] = _Node([rank], last + awaited, duration_s)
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


def _pattern(steps: Sequence[Step], flop_s: float | None) -> Pattern:
    nodes, calls, behind = _nodes(steps, flop_s)
    for node in nodes.values():
        if node.ends:
            _check_met(node)
    order = _in_time_order(nodes)
    groups: dict[tuple[int, ...], Groups] = {}
    tasks: list[Task] = []
    index = {key: number for number, key in enumerate(order)}
    streams: dict[object, dict[int, object]] = defaultdict(dict)  # by channel or pair: each stream's last call
    new_streams = count(1)
    names: Counter[str] = Counter()
    for key in order:
        node = nodes[key]
        members = node.ends[0].members if node.ends else tuple(node.ranks)
        group = groups.setdefault(members, Groups((members,)))
        after = tuple(sorted({index[each] for each in node.after}))
        if not node.ends:
            tasks.append(Compute(name="compute", groups=group, after=after, duration_s=node.duration_s))
            continue
        op = node.ends[0].op
        own = streams[members if node.ends[0].op == "send" else node.ends[0].channel]
        # Sends do not queue, so one shares a stream only with those that are known to be over.
        free = (stream for stream, last in own.items() if op != "send" or last in behind[key])
        stream = next(free, None) or next(new_streams)
        own[stream] = key
        size = round(fmean(end.size_bytes for end in node.ends))
        call = Collective(
            name=f"{op} {names[op]}",
            groups=group,
            after=after,
            stream=stream,
            op=op,
            size_bytes=size,
            algorithm="gloo",
            parallelism="pp" if op == "send" else "",
        )
        tasks.append(call)
        names[op] += 1
    real_work = []
    for events in steps:  # what comes before the first call or after the last holds nothing up
        made = [place for place, event in enumerate(events) if event.issued] or [0]
        real_work.append([(charged_s(e.work, flop_s), e.work) for e in events[made[0] + 1 : made[-1] + 1]])
    return Pattern(Plan(len(steps), tuple(tasks)), [[index[key] for key in keys] for keys in calls], real_work)


def _typical(instances: Sequence[Step]) -> Step:
    """One step whose work before each event is the median over these instances."""

    def middle(events: Sequence[Event]) -> Event:
        works = [event.work for event in events]
        cpu_s = median(work.cpu_s for work in works)
        slept_s = median(work.slept_s for work in works)
        return replace(events[0], work=Work(cpu_s, slept_s, round(median(work.flops for work in works))))

    return [middle(events) for events in zip(*instances, strict=True)]


def record(program: Program | None, trace: Trace) -> Recording:
    """Turn a trace into plans.

    Raises `ValueError` if the calls do not match up. Unmeasured steps get no compute time.
    """
    shapes: dict[object, list[int]] = defaultdict(list)
    for number, steps in enumerate(zip(*trace.ranks, strict=True)):
        shapes[tuple(tuple((event.issued, event.awaited) for event in step) for step in steps)].append(number)
    measured = range(trace.warmup, trace.steps)
    patterns: list[Pattern] = []
    order = [0] * len(trace.ranks[0])
    for numbers in sorted(shapes.values(), key=lambda numbers: -sum(number in measured for number in numbers)):
        timed = [number for number in numbers if number in measured]
        typical = [_typical([steps[number] for number in timed or numbers]) for steps in trace.ranks]
        if timed == [0]:  # before its first call, a script is setting itself up
            typical = [[replace(step[0], work=Work(0, 0, 0)), *step[1:]] if step[1:] else step for step in typical]
        for number in numbers:
            order[number] = len(patterns)
        patterns.append(_pattern(typical, trace.flop_s if timed else 0.0))
    calls = (task for number in measured for task in patterns[order[number]].plan.collectives)
    if len(trace.ranks) > 1 and not any(task.groups.largest > 1 for task in calls):
        fix = "check that it has steps left to do, and that they use torch.distributed"
        raise ValueError(f"its ranks do not communicate in any measured iteration; {fix}")
    if not (patterns[0].plan.collectives or patterns[0].plan.compute_time_s()):
        raise ValueError("its iterations make no collective and take no time; check that it uses torch.distributed")
    return Recording(program, trace, patterns, order)
