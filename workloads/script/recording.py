"""Turns a rehearsal into plans, one for each distinct pattern of calls among the script's iterations."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from stepwire.notices import Notice, note
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.script.joining import charged_s, joined
from stepwire.workloads.script.program import Program
from stepwire.workloads.script.rehearsed import Event, Rehearsal, Step, Work
from stepwire.workloads.trace.trace import Trace


@dataclass(frozen=True)
class Pattern:
    plan: Plan
    calls: list[list[int]]  # for each rank, the tasks of its calls in the order in which it makes them
    real_work: list[list[tuple[float, Work]]]  # for each rank: charged times, with the real work that must fit in each


@dataclass(frozen=True)
class Recording:
    program: Program | None
    rehearsal: Rehearsal
    commonest: Trace  # of the measured iterations
    patterns: list[Pattern]  # the commonest of the measured iterations first
    order: list[int]  # for each step, warm-up and tail included

    @property
    def iterations(self) -> range:
        return range(-self.rehearsal.warmup, self.rehearsal.steps - self.rehearsal.warmup)

    def with_plans(self, change: Callable[[Plan], Plan]) -> "Recording":
        return replace(self, patterns=[replace(pattern, plan=change(pattern.plan)) for pattern in self.patterns])

    def pattern_of(self, iteration: int) -> int:
        return self.order[iteration + self.rehearsal.warmup]

    @property
    def measured(self) -> list[int]:
        return [self.pattern_of(number) for number in range(self.iterations.stop)]

    def notices(self) -> Iterator[Notice]:
        if any(self.measured):
            text = "The program's iterations differ. Alpha-beta, and links' planned bytes, are for the commonest."
            yield note("iterations-differ", text)
        if self.rehearsal.for_gpus:
            text = (
                "The script was written for GPUs. Its NCCL process groups run on gloo, with gloo's algorithms, and its "
                "CUDA tensors stay on the CPU."
            )
            yield note("written-for-gpus", text, "workload.command")
        if self.rehearsal.overruns:
            text = "Some calls outlast their iteration in the program. Here each iteration waits for its own."
            yield note("calls-overrun", text)


def _typical(instances: Sequence[Step]) -> Step:
    """One step whose work before each event is the median over these instances."""

    def middle(events: Sequence[Event]) -> Event:
        works = [event.work for event in events]
        cpu_s = median(work.cpu_s for work in works)
        slept_s = median(work.slept_s for work in works)
        return replace(events[0], work=Work(cpu_s, slept_s, round(median(work.flops for work in works))))

    return [middle(events) for events in zip(*instances, strict=True)]


def _real_work(events: Step, flop_s: float | None) -> list[tuple[float, Work]]:
    """What comes before the first call or after the last holds nothing up, and is left out."""
    made = [place for place, event in enumerate(events) if event.issued] or [0]
    return [(charged_s(event.work, flop_s), event.work) for event in events[made[0] + 1 : made[-1] + 1]]


def record(program: Program | None, rehearsal: Rehearsal) -> Recording:
    """Raises `ValueError` if the calls do not match up. Unmeasured steps get no compute time."""
    shapes: dict[object, list[int]] = defaultdict(list)
    for number, steps in enumerate(zip(*rehearsal.ranks, strict=True)):
        shapes[tuple(tuple((event.issued, event.awaited) for event in step) for step in steps)].append(number)
    measured = range(rehearsal.warmup, rehearsal.steps)
    traces: list[Trace] = []
    patterns: list[Pattern] = []
    order = [0] * len(rehearsal.ranks[0])
    for numbers in sorted(shapes.values(), key=lambda numbers: -sum(number in measured for number in numbers)):
        timed = [number for number in numbers if number in measured]
        typical = [_typical([steps[number] for number in timed or numbers]) for steps in rehearsal.ranks]
        if timed == [0]:  # before its first call, a script is setting itself up
            typical = [[replace(step[0], work=Work(0, 0, 0)), *step[1:]] if step[1:] else step for step in typical]
        for number in numbers:
            order[number] = len(patterns)
        flop_s = rehearsal.flop_s if timed else 0.0
        trace, calls = joined(typical, flop_s)
        traces.append(trace)
        patterns.append(Pattern(trace.plan(), calls, [_real_work(events, flop_s) for events in typical]))
    collectives = (task for number in measured for task in patterns[order[number]].plan.collectives)
    if len(rehearsal.ranks) > 1 and not any(task.groups.largest > 1 for task in collectives):
        fix = "check that it has steps left to do, and that they use torch.distributed"
        raise ValueError(f"its ranks do not communicate in any measured iteration; {fix}")
    if not (patterns[0].plan.collectives or patterns[0].plan.compute_time_s()):
        raise ValueError("its iterations make no collective and take no time; check that it uses torch.distributed")
    commonest = traces[0]
    alike = sum(order[number] == 0 for number in measured)
    if alike < len(measured):
        text = f"Only the commonest kind of iteration is replayed: {alike} of the {len(measured)} recorded."
        commonest = replace(commonest, notices=(note("commonest-iteration", text),))
    return Recording(program, rehearsal, commonest, patterns, order)
