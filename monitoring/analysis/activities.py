"""What each rank does or waits for at every moment of an iteration, and from whom. It reads only records."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from stepwire.monitoring.analysis.iteration_records import IterationRecords
from stepwire.monitoring.run_folder.schema import Flow, Span

State = Literal["compute", "communication", "waiting", "switching", "software", "idle", "done"]
NONE = -1  # as a task or a peer
_NEED_EVERY_RANK = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"}
_TOO_SHORT = 1e-7  # of an iteration
_AS_SLOW = 0.99  # of the longest compute


class Activity(NamedTuple):
    start_s: float
    end_s: float
    state: State
    task: int = NONE
    peer: int = NONE


def _waits_for_a_circuit(records: IterationRecords, flow: Flow) -> Iterator[tuple[float, float]]:
    """It may have been held itself, or have been late because its receiver's word of readiness was."""
    if flow.held_s is None:
        return
    plan = records.planned(flow)
    switching = records.circuit_came_up(plan, flow.start_s)
    span = records.span_of.get((plan.task, plan.src))
    if switching and span:
        arrival = records.arrival(plan.task, plan.src, flow.start_s)
        yield max(span.start_s, arrival.end_s if arrival else 0.0), switching.end_s
    yield flow.start_s, flow.start_s + flow.held_s


class Activities:
    def __init__(self, records: IterationRecords) -> None:
        self._records = records
        self._spans: dict[int, list[Span]] = defaultdict(list)
        self._held: dict[tuple[int, int], list[Activity]] = defaultdict(list)  # by task and rank, as is the next
        self._last_sent: dict[tuple[int, int], tuple[float, int]] = {}  # its arrival, and its receiver
        for span in sorted(records.spans, key=lambda span: span.start_s):
            self._spans[span.rank].append(span)
        for flow in sorted(records.flows, key=lambda flow: flow.start_s):
            plan = records.planned(flow)
            sender = plan.task, plan.src
            self._last_sent[sender] = max(self._last_sent.get(sender, (0.0, NONE)), (flow.end_s, plan.dst))
            for start_s, end_s in _waits_for_a_circuit(records, flow):
                held = Activity(start_s, end_s, "switching", plan.task)
                self._held[sender].append(held._replace(peer=plan.dst))
                self._held[plan.task, plan.dst].append(held._replace(peer=plan.src))
        self._last_to_end = max(records.spans, key=lambda span: span.end_s).rank if records.spans else NONE

    def rank_order(self) -> list[int]:
        """The first of the ranks that compute longest, and then all the others."""
        ranks = range(self._records.run.manifest.ranks)
        computed_s = [sum(span.end_s - span.start_s for span in self._computes(rank)) for rank in ranks]
        longest_s = max(computed_s)
        slowest = next(rank for rank in ranks if computed_s[rank] >= _AS_SLOW * longest_s)
        return [slowest, *(rank for rank in ranks if rank != slowest)]

    def states(self, rank: int) -> list[Activity]:
        """In order and without overlap, from the iteration's start to its end."""
        record = self._records.record
        activities = []
        now_s = record.start_s
        for span in self._computes(rank):
            activities += self._waits(rank, now_s, span.start_s)
            activities.append(Activity(max(now_s, span.start_s), span.end_s, "compute", span.task))
            now_s = max(now_s, span.end_s)
        done_s = max((span.end_s for span in self._spans[rank]), default=now_s)
        activities += self._waits(rank, now_s, done_s)
        activities.append(Activity(done_s, record.end_s, "done", peer=self._last_to_end))
        return [each for each in activities if each.end_s - each.start_s > _TOO_SHORT * record.time_s]

    def transfers(self, rank: int) -> Iterator[Activity]:
        """Its collectives, which may overlap compute and each other. A sender is busy until its flow arrives."""
        for span in self._spans[rank]:
            if self._records.tasks[span.task].op != "compute":
                arrived_s, _ = self._last_sent.get((span.task, rank), (0.0, NONE))
                end_s = max(span.end_s, arrived_s)
                start_s = min(self._awaited(span).start_s, end_s)
                yield Activity(start_s, end_s, "communication", span.task, self._peer(span))

    def _computes(self, rank: int) -> Iterator[Span]:
        return (span for span in self._spans[rank] if self._records.tasks[span.task].is_compute)

    def _peer(self, span: Span) -> int:
        """The sender of its last message in, or else the receiver of its last message out."""
        if arrival := self._records.arrival(span.task, span.rank, span.end_s):
            return self._records.planned(arrival).src
        _, receiver = self._last_sent.get((span.task, span.rank), (0.0, NONE))
        return receiver

    def _awaited(self, span: Span) -> Span:
        """The last to start of the spans that this one needs, which may be itself."""
        records = self._records
        task = records.tasks[span.task]
        needed = span
        if task.meets or task.awaits_ready or task.op in _NEED_EVERY_RANK or span.task not in records.tasks_with_flows:
            needed = records.last_to_start(span)
        elif records.arrival(span.task, span.rank, span.end_s):
            needed = records.span_of.get((span.task, self._peer(span)), span)
        return needed if span.start_s < needed.start_s <= span.end_s else span

    def _waits(self, rank: int, since_s: float, until_s: float) -> list[Activity]:
        """A time without compute was spent on the last task to end in it, and before that on the one before."""
        activities: list[Activity] = []
        while until_s - since_s > self._records.slack_s:
            span = self._records.span_ended(rank, until_s)
            if span is None or span.end_s <= since_s:
                return [Activity(since_s, until_s, "software"), *activities]
            start_s = max(span.start_s, since_s)
            end_s = min(span.end_s, until_s)
            activities[:0] = [*self._spent_on(span, start_s, end_s), Activity(end_s, until_s, "software")]
            until_s = start_s
        return activities

    def _spent_on(self, span: Span, start_s: float, end_s: float) -> Iterator[Activity]:
        if self._records.tasks[span.task].op == "compute":
            yield Activity(start_s, end_s, "idle", span.task)
            return
        awaited = self._awaited(span)
        now_s = min(max(awaited.start_s, start_s), end_s)
        yield Activity(start_s, now_s, "waiting", span.task, awaited.rank)
        peer = self._peer(span)
        for held in sorted(self._held.get((span.task, span.rank), ())):
            held = held._replace(start_s=max(held.start_s, now_s), end_s=min(held.end_s, end_s))
            if held.start_s < held.end_s:
                yield Activity(now_s, held.start_s, "communication", span.task, peer)
                yield held
                now_s = held.end_s
        yield Activity(now_s, end_s, "communication", span.task, peer)
