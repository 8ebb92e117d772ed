"""Turns one rank's step into a timeline: runs of kernels, calls, and the CPU that launches them.

Between two of its waits for the GPU, the CPU keeps its recorded times. A run of kernels is then exactly one task, which
starts no sooner than would let each of its kernels follow its launch.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from stepwire.workloads.profiler.calls import CallReader
from stepwire.workloads.profiler.events import CpuEvent, GpuWork, RankProfile
from stepwire.workloads.profiler.files import ProfileError
from stepwire.workloads.profiler.waits import SOON_US, Launched, Sync, WaitFinder
from stepwire.workloads.trace.timeline import Item, RankCall, Timeline

_CPU_STREAM = 1
_OTHER_TRAFFIC = ("internode", "intranode", "deep_ep", "nvshmem", "userbuffers", "multimem", "one_shot_all_reduce")


@dataclass(eq=False)
class _Run:
    """Kernels that follow one another on a stream, or one of NCCL's."""

    stream: int
    after: list["_Run"]
    calls: Sequence[RankCall] = ()
    release: float = -float("inf")  # on the CPU's clock
    duration: float = 0.0
    items: list[int] = field(default_factory=list)


@dataclass
class StepFacts:
    """What the import inferred and kept fixed, on one rank."""

    time_s: float
    inferred_waits: int = 0
    assumed: Counter[str] = field(default_factory=Counter)
    # By group: when its first call ended, from the step's start.
    first_ends_s: dict[object, float] = field(default_factory=dict)
    fixed_s: defaultdict[str, float] = field(
        default_factory=lambda: defaultdict(float)
    )  # by the name of a kernel that communicates outside NCCL


def _launched(profile: RankProfile, step: CpuEvent) -> list[Launched]:
    """A kernel belongs to the step that launched it."""
    launches = {call.correlation: call for call in profile.cpu_calls if step.start <= call.start < step.end}
    found = [Launched(work, launches[work.correlation]) for work in profile.work if work.correlation in launches]
    if not found:
        raise ProfileError(f"{profile.path}: {step.name} launches no kernel; record the CPU's activity and CUDA's")
    return sorted(found, key=lambda each: (each.launch.start, each.work.start))


class _Writer:
    def __init__(self, step: CpuEvent, streams: dict[int, int]) -> None:
        self.items = [Item(after=(), name="start", stream=_CPU_STREAM, is_wait=True)]
        self._streams = streams
        self._cpu_time = step.start
        self._cpu_items: tuple[int, ...] = (0,)

    def _add(self, item: Item) -> int:
        self.items.append(item)
        return len(self.items) - 1

    def cpu_until(self, time: float) -> tuple[int, ...]:
        if time > self._cpu_time:
            duration_s = (time - self._cpu_time) / 1e6
            wait = Item(after=self._cpu_items, name="CPU", stream=_CPU_STREAM, duration_s=duration_s, is_wait=True)
            self._cpu_items = (self._add(wait),)
            self._cpu_time = time
        return self._cpu_items

    def write(self, runs: Sequence[_Run]) -> None:
        """Those that the CPU launched since it last waited."""
        released = {run: self.cpu_until(run.release) for run in sorted(runs, key=lambda run: run.release)}
        for run in runs:
            after = (*released[run], *(item for earlier in run.after for item in earlier.items))
            if run.duration or not run.calls:
                stream = self._streams[run.stream]
                after = (self._add(Item(after=after, stream=stream, duration_s=run.duration / 1e6)),)
            run.items = [self._add(Item(after=after, call=call)) for call in run.calls] or list(after)

    def cpu_waits(self, sync: Sync, awaited: Sequence[_Run]) -> None:
        """What is left of the call, once its kernels have ended, stays the CPU's own time."""
        self._cpu_items = (*self.cpu_until(sync.call.start), *(item for run in awaited for item in run.items))
        self._cpu_time = max(self._cpu_time, *(min(each.work.end, sync.call.end) for each in sync.after))


def _stream_numbers(launched: Sequence[Launched]) -> dict[int, int]:
    busiest_first = Counter(each.work.stream for each in launched).most_common()
    others = count(_CPU_STREAM + 1)
    return {stream: next(others) if place else 0 for place, (stream, _) in enumerate(busiest_first)}


def _items(program: Sequence[Launched | Sync], calls: dict[GpuWork, list[RankCall]], writer: _Writer) -> None:
    awaited = {earlier for each in program for earlier in each.after}
    run_of: dict[Launched, _Run] = {}
    last: dict[int, _Run] = {}  # by stream
    still_open: set[_Run] = set()
    unwritten: list[_Run] = []
    for each in program:
        if isinstance(each, Sync):
            writer.write(unwritten)
            writer.cpu_waits(each, [run_of[earlier] for earlier in each.after])
            unwritten = []
            still_open = set()
            continue
        work = each.work
        own_calls = calls.get(work)
        run = last.get(work.stream)
        if run is None or run not in still_open or each.after or own_calls:
            run = _Run(work.stream, [*filter(None, [run]), *(run_of[earlier] for earlier in each.after)])
            unwritten.append(run)
        # The time before its start that nothing explains is the GPU's own, and is kept.
        gap = max(work.start - each.ready, 0.0)
        run.release = max(run.release, each.launch.start - run.duration)
        if own_calls:
            run.calls = own_calls
            run.duration = gap if gap > SOON_US else 0.0
        else:
            run.duration += gap + work.end - work.start
        run_of[each] = run
        last[work.stream] = run
        (still_open.discard if own_calls or each in awaited else still_open.add)(run)
    writer.write(unwritten)


def timeline_of(profile: RankProfile, step: CpuEvent) -> tuple[Timeline, StepFacts]:
    """Its first item is a wait of no time, which all others follow."""
    launched = _launched(profile, step)
    reader = CallReader(profile)
    of_nccl = [each for each in launched if each.work.is_nccl]
    read = reader.read([(each.work, each.launch) for each in of_nccl], step.start)
    for each, calls in zip(of_nccl, read, strict=True):
        each.is_reduce_scatter = any(call.op == "reduce_scatter" for call in calls)
    finder = WaitFinder(profile, launched, step)
    writer = _Writer(step, _stream_numbers(launched))
    _items(finder.program(), {each.work: calls for each, calls in zip(of_nccl, read, strict=True)}, writer)
    writer.cpu_until(step.end)
    facts = StepFacts((step.end - step.start) / 1e6, finder.inferred, reader.assumed)
    for each, calls in zip(of_nccl, read, strict=True):
        for call in calls:
            facts.first_ends_s.setdefault((call.channel, call.members), (each.work.end - step.start) / 1e6)
    for work in (each.work for each in launched):
        if any(word in work.name for word in _OTHER_TRAFFIC):
            name = re.split("[<(]", work.name.removeprefix("void "))[0][:60]
            facts.fixed_s[name] += (work.end - work.start) / 1e6
    return Timeline(profile.rank, writer.items, profile.path.name), facts
