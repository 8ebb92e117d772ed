"""Follows an iteration back from its end, each time to whatever it last waited for. It reads only records.

Work starts as soon as it can, so the last thing to end before it, of those that it could have needed, is what it did
need. Any gap between the two is software: a library's own wait, or the time that a rank took to react.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from stepwire.monitoring.analysis.iteration_records import IterationRecords, gpus_of
from stepwire.monitoring.run_folder.schema import Flow, PlannedFlow, Span, Switching
from stepwire.results.critical_path import Cause

Next = Callable[[], "Next | None"]  # takes one step back, and returns the one after it


class Piece(NamedTuple):
    start_s: float
    end_s: float
    cause: Cause
    rank: int
    task: int
    flow: PlannedFlow | None = None


class _Enabler(NamedTuple):
    at_s: float
    follow: Next


class _Walk:
    def __init__(self, records: IterationRecords) -> None:
        self._records = records
        self._now_s = records.record.end_s
        self.pieces: list[Piece] = []
        self._followed: set[Span] = set()  # spans that end at one moment can each seem to have waited for the other

    def _back_to(self, time_s: float, cause: Cause, rank: int, task: int, flow: PlannedFlow | None = None) -> None:
        time_s = max(time_s, self._records.record.start_s)
        if time_s < self._now_s:
            self.pieces.append(Piece(time_s, self._now_s, cause, rank, task, flow))
            self._now_s = time_s

    def run(self) -> None:
        last = max(self._records.spans, key=lambda span: (span.end_s, -span.start_s, -span.rank))
        step: Next | None = partial(self._end_of, last)
        while step and self._now_s > self._records.record.start_s:
            step = step()
        earliest = self.pieces[-1] if self.pieces else last
        self._back_to(self._records.record.start_s, "software_s", earliest.rank, earliest.task)

    def _start_of(self, span: Span) -> Next | None:
        self._back_to(span.start_s, "software_s", span.rank, span.task)
        before = self._records.span_ended(span.rank, self._now_s, but=self._followed)
        return partial(self._end_of, before) if before else None

    def _end_of(self, span: Span) -> Next | None:
        records = self._records
        task = records.tasks[span.task]
        self._followed.add(span)
        self._back_to(span.end_s, "software_s", span.rank, span.task)
        if task.op == "compute":
            self._back_to(span.start_s, "compute_s", span.rank, span.task)
            return self._start_of(span)
        if task.algorithm == "gloo" and span.task not in records.tasks_with_flows:
            last = records.last_to_start(span)
            last = last if last.start_s < self._now_s else span
            self._back_to(last.start_s, "sending_s", span.rank, span.task)
            return self._start_of(last)
        sender, *others = records.group_of(span.task, span.rank) or [-1]
        receiver = records.span_of.get((span.task, others[0])) if task.awaits_receipt and others else None
        if receiver and sender == span.rank:
            arrival = records.arrival(span.task, receiver.rank, self._now_s)
            self._back_to(
                receiver.end_s, "delay_s", span.rank, span.task, records.planned(arrival) if arrival else None
            )
            return self._within(span.task, receiver.rank)
        return self._within(span.task, span.rank)

    def _within(self, task: int, node: int, sent: PlannedFlow | None = None) -> Next | None:
        """What let a node get this far in a collective. It may just have `sent` a message."""
        enablers = [each for each in self._enablers(task, node, sent) if each.at_s <= self._latest_s]
        span = self._records.span_of.get((task, node))
        if not enablers:
            return partial(self._after_its_wait, span) if span else None
        last = max(enablers, key=lambda each: each.at_s)
        # A message can be late without being held, if its receiver's word of readiness needed the circuit.
        switching = self._records.circuit_came_up(sent, self._now_s) if sent else None
        if sent and switching and last.at_s < switching.end_s - self._records.slack_s:
            self._back_to(switching.end_s, "software_s", node, task)
            return partial(self._switched, switching, sent, last.at_s)
        self._back_to(last.at_s, "software_s", node, task)
        return last.follow

    @property
    def _latest_s(self) -> float:
        return self._now_s + self._records.slack_s

    def _enablers(self, index: int, node: int, sent: PlannedFlow | None) -> Iterator[_Enabler]:
        records = self._records
        task = records.tasks[index]
        span = records.span_of.get((index, node))  # a switch that reduces has none
        if arrival := records.arrival(index, node, self._now_s):
            yield _Enabler(arrival.end_s, partial(self._through, arrival))
        if span is None:
            return
        yield _Enabler(min(span.start_s + task.wait_s, self._now_s), partial(self._after_its_wait, span))
        if task.meets:
            last = records.last_to_start(span)
            yield _Enabler(last.start_s, partial(self._start_of, last))
        receiver = records.span_of.get((index, sent.dst)) if sent else None
        if sent and receiver and (task.awaits_ready or task.algorithm == "gloo"):
            delay_s = sent.delay_s or 0.0
            its_last = records.arrival(index, sent.dst, self._now_s - delay_s)
            ready_s = max(receiver.start_s, its_last.end_s if its_last else 0.0)
            yield _Enabler(ready_s + delay_s, partial(self._once_ready, sent, ready_s))

    def _after_its_wait(self, span: Span) -> Next | None:
        for cause, time_s in self._records.tasks[span.task].stands_for_s.items():
            self._back_to(max(self._now_s - time_s, span.start_s), cause, span.rank, span.task)
        return self._start_of(span)

    def _once_ready(self, sent: PlannedFlow, ready_s: float) -> Next | None:
        """The receiver's word that it is ready crossed the fabric."""
        self._back_to(ready_s, "delay_s", sent.dst, sent.task, sent)
        return self._within(sent.task, sent.dst)

    def _through(self, flow: Flow) -> Next | None:
        plan = self._records.planned(flow)
        where = plan.src, plan.task, plan
        delay_s = plan.delay_s or 0.0
        released_s = flow.start_s + (flow.held_s or 0.0)
        self._back_to(flow.end_s, "software_s", *where)
        self._back_to(max(flow.end_s - delay_s, flow.start_s), "delay_s", *where)
        self._back_to(max(flow.end_s - plan.ideal_fct_s, flow.start_s), "sending_s", *where)
        self._back_to(released_s, "queueing_s", *where)
        switching = self._records.switching_ended(plan.src, released_s) if flow.held_s else None
        if switching and switching.end_s > flow.start_s:
            return partial(self._switched, switching, plan, flow.start_s)
        return self._sent(plan, flow.start_s, "switching_s" if flow.held_s else "queueing_s")

    def _sent(self, plan: PlannedFlow, wanted_s: float, cause: Cause) -> Next | None:
        self._back_to(wanted_s, cause, plan.src, plan.task, plan)
        return partial(self._within, plan.task, plan.src, plan)

    def _switched(self, switching: Switching, plan: PlannedFlow, wanted_s: float) -> Next | None:
        """Unless it is a rotor's, a switching that began after it was wanted had waited for a port or a rank."""
        by_s = min(switching.start_s, self._now_s)
        before = () if switching.task is None else self._before_a_switching(switching, by_s, plan, wanted_s)
        last = max(before, key=lambda each: each.at_s, default=None)
        if last is None or last.at_s <= wanted_s:
            return self._sent(plan, wanted_s, "switching_s")
        self._back_to(last.at_s, "switching_s", plan.src, plan.task, plan)
        return last.follow

    def _before_a_switching(
        self, switching: Switching, by_s: float, plan: PlannedFlow, wanted_s: float
    ) -> Iterator[_Enabler]:
        records = self._records
        for gpu in sorted(gpus_of(switching)):
            if carried := records.circuit_flow_ended(gpu, by_s):
                yield _Enabler(min(carried.end_s, by_s), partial(self._through, carried))
            if earlier := records.switching_ended(gpu, by_s):
                yield _Enabler(min(earlier.end_s, by_s), partial(self._switched, earlier, plan, wanted_s))
            if ended := records.span_ended(gpu, by_s):
                yield _Enabler(min(ended.end_s, by_s), partial(self._end_of, ended))


def critical_chain(records: IterationRecords) -> list[Piece]:
    """In the order of time. The pieces cover the iteration, with no gap and no overlap."""
    if not records.spans:
        return []
    walk = _Walk(records)
    walk.run()
    return walk.pieces[::-1]
