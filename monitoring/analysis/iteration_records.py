"""One iteration's spans, flows and switchings, with the look-ups that following its causes needs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from stepwire.monitoring.run_folder.schema import Flow, Incident, Iteration, PlannedFlow, Span, Switching

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run

_Ended = TypeVar("_Ended", Span, Flow, Switching)
_Key = TypeVar("_Key")
SAME_MOMENT = 1e-9  # of an iteration: how far rounding can put an effect before its cause


def _in_order(records: Iterable[_Ended], keys_of: Callable[[_Ended], Iterable[_Key]]) -> dict[_Key, list[_Ended]]:
    listed: dict[_Key, list[_Ended]] = defaultdict(list)
    for record in sorted(records, key=lambda each: each.end_s):
        for key in keys_of(record):
            listed[key].append(record)
    return listed


def gpus_of(switching: Switching) -> set[int]:
    return {gpu for a, b, _ in switching.circuits for gpu in (a, b)}


class IterationRecords:
    def __init__(self, run: "Run", record: Iteration, spans: Sequence[Span], flows: Sequence[Flow]) -> None:
        self.run = run
        self.record = record
        self.spans = spans
        self.flows = flows
        self.tasks = run.manifest.tasks
        self.slack_s = SAME_MOMENT * record.time_s
        if self.switchings and all(flow.held_s is None for flow in flows):
            self.flows = list(map(self._with_its_wait, flows))

    def _with_its_wait(self, flow: Flow) -> Flow:
        """Earlier releases did not record for how long a flow was held, but its circuit's switching shows it."""
        switching = self.circuit_came_up(self.planned(flow), flow.end_s)
        return replace(flow, held_s=max(switching.end_s - flow.start_s, 0.0)) if switching else flow

    def planned(self, flow: Flow) -> PlannedFlow:
        return self.run.planned[flow.flow_id]

    @cached_property
    def switchings(self) -> list[Switching]:
        """Those that are under way at some time in the iteration."""
        every = self.run.records(Switching)
        return [each for each in every if each.end_s > self.record.start_s and each.start_s < self.record.end_s]

    @cached_property
    def span_of(self) -> dict[tuple[int, int], Span]:
        """By task and rank."""
        return {(span.task, span.rank): span for span in self.spans}

    @cached_property
    def _groups(self) -> dict[int, dict[int, list[int]]]:
        return {}

    def group_of(self, task: int, rank: int) -> list[int]:
        groups = self.tasks[task].groups
        if id(groups) not in self._groups:
            self._groups[id(groups)] = {member: group for group in groups for member in group}
        return self._groups[id(groups)].get(rank, [])

    @cached_property
    def _last_to_start(self) -> dict[tuple[int, int], Span]:
        return {}

    def last_to_start(self, span: Span) -> Span:
        """Of this task's spans in this rank's group."""
        group = self.group_of(span.task, span.rank) or [span.rank]
        key = span.task, group[0]
        if key not in self._last_to_start:
            spans = (self.span_of.get((span.task, rank), span) for rank in group)
            self._last_to_start[key] = max(spans, key=lambda each: each.start_s)
        return self._last_to_start[key]

    def _latest(self, records: Sequence[_Ended], by_s: float, but: Container[_Ended] = ()) -> _Ended | None:
        """Of those that have ended by then, and began before it."""
        for place in reversed(range(bisect_right(records, by_s + self.slack_s, key=lambda each: each.end_s))):
            if records[place].start_s < by_s and records[place] not in but:
                return records[place]
        return None

    @cached_property
    def _spans_by_rank(self) -> dict[int, list[Span]]:
        return _in_order(self.spans, lambda span: (span.rank,))

    @cached_property
    def _arrivals(self) -> dict[tuple[int, int], list[Flow]]:
        return _in_order(self.flows, lambda flow: ((self.planned(flow).task, self.planned(flow).dst),))

    @cached_property
    def _flows_by_gpu(self) -> dict[int, list[Flow]]:
        held = (flow for flow in self.flows if flow.held_s is not None)
        return _in_order(held, lambda flow: (self.planned(flow).src, self.planned(flow).dst))

    @cached_property
    def _switchings_by_gpu(self) -> dict[int, list[Switching]]:
        return _in_order(self.switchings, gpus_of)

    @cached_property
    def _switchings_by_pair(self) -> dict[frozenset[int], list[Switching]]:
        return _in_order(self.switchings, lambda each: {frozenset((a, b)) for a, b, _ in each.circuits})

    @cached_property
    def tasks_with_flows(self) -> set[int]:
        return {task for task, _ in self._arrivals}

    def span_ended(self, rank: int, by_s: float, but: Container[Span] = ()) -> Span | None:
        return self._latest(self._spans_by_rank.get(rank, ()), by_s, but)

    def arrival(self, task: int, node: int, by_s: float) -> Flow | None:
        return self._latest(self._arrivals.get((task, node), ()), by_s)

    def circuit_flow_ended(self, gpu: int, by_s: float) -> Flow | None:
        return self._latest(self._flows_by_gpu.get(gpu, ()), by_s)

    def circuit_came_up(self, flow: PlannedFlow, by_s: float) -> Switching | None:
        """The last switching to join this flow's ends."""
        return self._latest(self._switchings_by_pair.get(frozenset((flow.src, flow.dst)), ()), by_s)

    def switching_ended(self, gpu: int, by_s: float) -> Switching | None:
        return self._latest(self._switchings_by_gpu.get(gpu, ()), by_s)


def each_iteration(run: "Run", records: Sequence[Iteration] | None = None) -> list[IterationRecords]:
    """By default, every measured one."""
    spans: dict[int, list[Span]] = defaultdict(list)
    flows: dict[int, list[Flow]] = defaultdict(list)
    for span in run.records(Span):
        spans[span.iteration].append(span)
    for flow in run.records(Flow):
        flows[flow.iteration].append(flow)
    wanted = run.iterations if records is None else records
    return [IterationRecords(run, each, spans[each.iteration], flows[each.iteration]) for each in wanted]


def shown_iteration(run: "Run") -> Iteration:
    """The one that every plot over time shows: the slowest where there were events, and otherwise the median."""
    in_order = sorted(run.iterations, key=lambda record: record.time_s)
    return in_order[-1] if run.records(Incident) else in_order[(len(in_order) - 1) // 2]
