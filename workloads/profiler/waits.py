"""Finds what each kernel of a step waited for. Most profiles do not record that, so it is inferred.

Every inferred wait fits the record: what it waits for had ended before it began.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwire.workloads.profiler.events import CpuEvent, GpuWork, RankProfile, StreamWait

SOON_US = 10.0  # a kernel that starts so soon after another's end, on a stream that was idle, waited for it
_ROUNDING_US = 1.0  # older files have whole microseconds
_CPU_WAKES_US = 100.0
_LOOKED_BACK = 64  # launches


@dataclass(slots=True, eq=False)
class Launched:
    """A kernel, a copy or a fill."""

    work: GpuWork
    launch: CpuEvent
    after: list["Launched"] = field(default_factory=list)  # on other streams
    ready: float = 0.0  # when, by the record, all that it is known to have waited for had ended
    is_reduce_scatter: bool = False


@dataclass(slots=True, eq=False)
class Sync:
    """A call in which the CPU waits for the GPU."""

    call: CpuEvent
    after: list[Launched]


class WaitFinder:
    def __init__(self, profile: RankProfile, launched: Sequence[Launched], step: CpuEvent) -> None:
        """`launched` is the step's work, in the order of its launches."""
        self._profile = profile
        self._launched = launched
        self._step = step
        self._own = {each.work: each for each in launched}
        self._by_end = sorted(profile.work, key=lambda work: work.end)
        self._ends = [work.end for work in self._by_end]
        self._idle_since: dict[GpuWork, float] = {}
        last: dict[int, float] = {}
        for work in profile.work:
            self._idle_since[work] = last.get(work.stream, -float("inf"))
            last[work.stream] = work.end
        self._explicit = {wait.correlation: wait for wait in profile.stream_waits}
        self._seen: list[Launched] = []
        self._last_on: dict[int, Launched] = {}  # by stream
        self._last_by: dict[int, Launched] = {}  # by thread
        self._unawaited: list[Launched] = []  # collectives
        self._asked: Counter[int] = Counter()  # each thread's waits between streams since its last launch
        self._due: defaultdict[int, list[Launched]] = defaultdict(list)  # for each stream's next kernel
        self._optimizers = [event for event in profile.optimizers if step.start <= event.start < step.end]
        self.inferred = 0

    def program(self) -> list[Launched | Sync]:
        """All that the CPU did, in order, with each one's waits filled in."""
        by_launch = defaultdict(list)
        for each in self._launched:
            by_launch[each.launch.correlation].append(each)
        threads = {each.launch.thread for each in self._launched}
        program: list[Launched | Sync] = []
        for call in self._profile.cpu_calls:
            if self._step.start <= call.start < self._step.end and call.thread in threads:
                for each in by_launch.get(call.correlation, ()):
                    self._add(each)
                    program.append(each)
                if "StreamWaitEvent" in call.name:
                    self._note_wait(call)
                elif awaited := self._awaited_by_the_cpu(call, by_launch.get(call.correlation, [])):
                    program.append(Sync(call, awaited))
        last = next((each for each in reversed(self._launched) if not each.work.is_nccl), None)
        if last and not self._explicit:
            self._await_collectives(last, len(self._unawaited))
        return program

    def _ended_before(self, time: float, within: float) -> list[GpuWork]:
        return self._by_end[bisect_left(self._ends, time - within) : bisect_right(self._ends, time + _ROUNDING_US)]

    def _wait(self, each: Launched, earlier: Launched, is_inferred: bool = True) -> None:
        if earlier.work.stream != each.work.stream and earlier not in each.after:
            each.after.append(earlier)
            each.ready = max(each.ready, earlier.work.end)
            self.inferred += is_inferred
            if earlier in self._unawaited:
                self._unawaited.remove(earlier)

    def _await_collectives(self, each: Launched, most: int) -> None:
        """The oldest first. Compute seldom waits for a reduce-scatter before the step's end, so those come last."""
        ended = [other for other in self._unawaited if other.work.end <= each.work.start + _ROUNDING_US]
        for earlier in sorted(ended, key=lambda other: other.is_reduce_scatter)[:most]:
            self._wait(each, earlier)

    def _add(self, each: Launched) -> None:
        work = each.work
        each.ready = max(self._idle_since[work], each.launch.start)
        for earlier in self._due.pop(work.stream, ()):
            self._wait(each, earlier, is_inferred=False)
        if not self._explicit:
            self._infer(each)
        self._seen.append(each)
        self._last_on[work.stream] = each
        self._last_by[each.launch.thread] = each
        if work.is_nccl:
            self._unawaited.append(each)

    def _infer(self, each: Launched) -> None:
        work = each.work
        asked = self._asked.pop(each.launch.thread, 0)
        if work.is_nccl:
            computed = (other for other in reversed(self._seen[-_LOOKED_BACK:]) if not other.work.is_nccl)
            if earlier := next((other for other in computed if other.work.end <= work.start + _ROUNDING_US), None):
                self._wait(each, earlier)
        if work.start - each.ready > _ROUNDING_US:
            for other in self._ended_before(work.start, SOON_US):
                own = self._own.get(other)
                if own is None:  # of an earlier step
                    each.ready = max(each.ready, other.end)
                elif own.launch.start < each.launch.start:
                    asked -= other.is_nccl
                    self._wait(each, own)
        if not work.is_nccl:
            self._await_collectives(each, max(asked, 0))
            if self._optimizers and self._optimizers[0].start <= each.launch.start:
                self._optimizers.pop(0)
                self._await_collectives(each, len(self._unawaited))

    def _note_wait(self, call: CpuEvent) -> None:
        wait: StreamWait | None = self._explicit.get(call.correlation)
        if wait is None:
            self._asked[call.thread] += 1
            return
        on_it = (each for each in reversed(self._seen) if each.work.stream == wait.other_stream)
        if earlier := next((each for each in on_it if each.work.correlation < wait.record_correlation), None):
            self._due[wait.stream].append(earlier)
        self._due[wait.stream] += self._due.get(wait.other_stream, [])  # which may have had only waits since

    def _awaited_by_the_cpu(self, call: CpuEvent, own: list[Launched]) -> list[Launched]:
        if "Synchronize" not in call.name:
            awaited = [each for each in own if "DtoH" in each.work.name]
        elif "Device" in call.name or "Ctx" in call.name:
            awaited = list(self._last_on.values())
        else:
            just_ended = (work for work in self._ended_before(call.end, _CPU_WAKES_US) if work.end > call.start)
            awaited = [self._own[work] for work in just_ended if work in self._own][-1:]
            if "Stream" in call.name and call.thread in self._last_by:
                awaited.append(self._last_by[call.thread])
        is_over = [each for each in awaited if each.work.end <= call.end + _ROUNDING_US]
        return [each for each in is_over if each.launch.start <= call.start]
