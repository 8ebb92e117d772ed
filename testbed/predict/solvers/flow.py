"""The flow-level model: the ranks' own programs, with messages as fluids on the real routes.

In gloo's own collectives a message first waits for the receiver's "ready" notice, which queues behind data like any
other message.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from math import inf
from typing import NamedTuple

from stepwire.emulator.circuits.controller import Reconfiguration
from stepwire.emulator.faults.effects import Detours, Effect, EffectSchedule
from stepwire.monitoring.analysis.breakdown import Stall
from stepwire.progress import report
from stepwire.results.prediction import (
    PacketCounts,
)
from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.connections import Connections
from stepwire.testbed.predict.solvers.fluids import NEVER_S, MakeLinkModel, ModelledFlow
from stepwire.testbed.predict.solvers.outages import Outages
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import Overtaken, Slicer
from stepwire.workloads.actions.expansion import Action, followers, is_native, modelled_actions
from stepwire.workloads.algorithms.gloo import NOTICE_BYTES, SENDS_BEFORE_RECEIVING
from stepwire.workloads.plan.slowdowns import finish_s
from stepwire.workloads.plan.tasks import IDLE, Collective, Compute, Plan

_SAME_MOMENT = 1 + 1e-12  # events this close together share one round of rate changes
_MESSAGE_WORK = 15  # to set a message up, in the units of `Clock.work`
_REPORT_WORK = 100_000


class WorkLimitError(Exception):
    """The simulation would need more work than it was allowed."""


class Slicing(NamedTuple):
    most: float  # windows that would make more slices are followed by formula
    overtaken: Overtaken  # are cut into slices whatever their windows
    header_bytes: int  # of each slice and credit


@dataclass(frozen=True)
class Timeline:
    plan: Plan
    time_s: float
    flows: list[ModelledFlow]
    spans_s: dict[tuple[int, int], list[float]]  # by task and rank: its start and its end
    origin_s: float  # its start on the simulation's clock, from which its flows' and spans' times count
    switchings: list[Reconfiguration]  # on that clock
    work: int  # that the simulation had done by this iteration's end
    counts: PacketCounts | None  # the packet model's
    transfers: Mapping[ModelledFlow, list[ModelledFlow]]  # for each flow that was cut: its slices and their credits
    by_formula: bool  # NCCL's windows would have made too many slices

    @property
    def stalls(self) -> list[Stall]:
        stalls = []
        for each in self.switchings:
            if waited_s := each.stall_s + each.slot_wait_s:
                end_s = each.end_s - self.origin_s
                stalls.append(({gpu for trunk in each.trunks for gpu in trunk.pair}, end_s - waited_s, end_s))
        return stalls

    def on_the_links(self) -> "Timeline":
        """With each flow that was cut replaced by what crossed the links for it."""
        return replace(self, flows=[each for flow in self.flows for each in self.transfers.get(flow) or [flow]])


def median_timeline(timelines: Sequence[Timeline]) -> Timeline:
    return sorted(timelines, key=lambda timeline: timeline.time_s)[(len(timelines) - 1) // 2]


def job_iteration_times_s(plan: Plan, timeline: Timeline) -> list[list[float]]:
    """For each job, how long each of its own iterations took."""
    ends_s = [[job.start_s] + [0.0] * job.repeat for job in plan.jobs]
    if plan.jobs:
        for (index, _), (_, end_s) in timeline.spans_s.items():
            task = plan.tasks[index]
            if task.turn >= 0:
                ends_s[task.job][task.turn + 1] = max(ends_s[task.job][task.turn + 1], end_s)
    return [[end_s - start_s for start_s, end_s in pairwise(each)] for each in ends_s]


class Simulation:
    def __init__(
        self, plan: Plan, paths: Paths, effects: Sequence[Effect], link_model: MakeLinkModel, slicing: Slicing
    ) -> None:
        self._plan = plan
        self._paths = paths
        self._schedule = EffectSchedule(effects)
        self._programs: list[list[Action]] = [[] for _ in range(plan.nodes[-1] + 1)]
        for node in plan.nodes:
            report("listing the flow model's messages", min(node / plan.ranks, 1))
            self._programs[node] = modelled_actions(plan, node)
        self._followers = [followers(program) for program in self._programs]
        self._flows: dict[str, ModelledFlow] = {}
        for src, program in enumerate(self._programs):
            for index, action in enumerate(program):
                task = plan.tasks[action.task]
                native = is_native(task)
                limit = task.limit if isinstance(task, Collective) else None
                for sent in action.sends:
                    self._flows[sent.flow_id] = ModelledFlow(
                        flow_id=sent.flow_id,
                        task=action.task,
                        src=src,
                        dst=sent.peer,
                        number=sent.number,
                        size_bytes=sent.size_bytes,
                        path=paths.of(action.task, src, sent.peer, sent.number),
                        inside_gloo=native,
                        is_signal=sent.is_signal,
                        limit=None if sent.is_signal else limit,
                        stream=task.stream,
                        channel=sent.channel,
                        send_action=index,
                    )
        for program in self._programs:
            for index, action in enumerate(program):
                for message in action.receives:
                    self._flows[message.flow_id].receive_action = index
        pairs = [(flow.src, flow.dst) for flow in self._flows.values()] + [each.flow for each in effects if each.flow]
        self._clock = Clock()
        self._clock.work = _MESSAGE_WORK * len(self._flows)
        self._set_up_work = self._clock.work
        slicer = Slicer(plan, dict(enumerate(self._programs)), paths, effects, slicing.overtaken)
        by_formula = slicer.count > slicing.most
        self._by_formula = by_formula
        slices = slicer.tails() if len(self._flows) <= slicing.most else {}
        slices |= {} if by_formula else slicer.credited_slices()
        self._connections = Connections(paths, self._clock, slices, by_formula, slicing.header_bytes, self._arrive)
        self._outages = Outages(effects, self._schedule)
        landed = self._land_after_time_outs if self._outages else self._connections.landed
        self._links = link_model(paths.fabric, Detours(paths.fabric, pairs if effects else ()), self._clock, landed)

    def run(self, iterations: range, starts_s: Sequence[float] | None = None, max_work: float = inf) -> list[Timeline]:
        """Simulate these iterations, and return the measured ones that end. `starts_s` delays each rank's start.

        Raises `AbortError`, and `WorkLimitError` as soon as it is clear that `max_work` will not be enough.
        """
        timelines = []
        self._max_work = max_work
        self._review_at = 0
        self._ended = 0
        self._to_end = len(iterations) * (sum(map(len, self._programs)) + len(self._flows))
        for number in iterations:
            self._start(number)
            timeline = self._iterate(starts_s or [0.0] * self._plan.ranks)
            if self._clock.now_s > NEVER_S:
                self._check_for_an_abort()
                break
            if number >= 0:
                timelines.append(timeline)
        return timelines

    def _check_for_an_abort(self) -> None:
        if self._outages:
            for flow in self._flows.values():
                if not flow.missing and not flow.end_s:
                    self._outages.check(flow, self._origin_s + flow.handed_over_s, self._clock.now_s)

    def _land_after_time_outs(self, flow: ModelledFlow) -> None:
        sent_s = self._origin_s + flow.handed_over_s
        now_s = self._clock.now_s
        self._outages.check(flow, sent_s, now_s)
        added_s = 0.0 if self._links.resends else self._outages.added_s(flow, sent_s, now_s)
        self._clock.at(now_s + added_s, self._connections.landed, flow)

    def _start(self, iteration: int) -> None:
        self._links.begin(iteration)
        self._connections.begin(self._links)
        known = len(self._schedule.windows)
        self._schedule.begin(iteration, self._clock.now_s)
        for time_s in {time_s for *times_s, _ in self._schedule.windows[known:] for time_s in times_s} - {inf}:
            self._clock.at(time_s, lambda: self._links.impose(self._schedule.at(self._clock.now_s)))

    def _iterate(self, starts_s: Sequence[float]) -> Timeline:
        self._origin_s = self._clock.now_s
        self._spans_s: dict[tuple[int, int], list[float]] = {}
        self._switchings: list[Reconfiguration] = []
        self._meeting: dict[tuple[int, int], dict[int, int]] = {}  # by task and group: each rank's action
        self._flows = (
            {flow_id: copy(flow) for flow_id, flow in self._flows.items()} if self._clock.now_s else self._flows
        )
        for flow in self._flows.values():
            flow.missing = 2 if flow.inside_gloo else 1
            flow.end_s = 0.0
        self._unmet = [[len(action.after) for action in program] for program in self._programs]
        # An action ends once it has begun, its sends have been let go and its receives have arrived.
        self._awaited = [[1 + len(a.sends) + len(a.receives) for a in program] for program in self._programs]
        self._actions_left = sum(map(len, self._programs))
        for rank, unmet in enumerate(self._unmet):
            for index in (i for i, waits in enumerate(unmet) if not waits):
                self._clock.at(
                    self._clock.now_s + (starts_s[rank] if rank < len(starts_s) else 0), self._begin, rank, index
                )
        while self._actions_left and self._clock.now_s <= NEVER_S:
            assert self._next_s() < inf, "the plan deadlocks"
            self._step()
            if self._next_s() > self._clock.now_s * _SAME_MOMENT:
                self._links.settle()
                if self._actions_left:
                    self._links.advance(self._next_s())
            if self._clock.work > self._review_at:
                self._review_work()
        time_s = self._clock.now_s - self._origin_s
        flows = [flow for flow in self._flows.values() if not flow.is_signal]
        return Timeline(
            plan=self._plan,
            time_s=time_s,
            flows=flows,
            spans_s=self._spans_s,
            origin_s=self._origin_s,
            switchings=self._switchings,
            work=self._clock.work,
            counts=self._links.counted(),
            transfers=self._connections.transfers,
            by_formula=self._by_formula,
        )

    def _review_work(self) -> None:
        work = self._clock.work - self._set_up_work
        share = self._ended / self._to_end
        self._review_at = self._clock.work + _REPORT_WORK
        report("running the flow model", share)
        on_course_for_twice = work > self._max_work / 5 and work > 2 * self._max_work * share
        if self._clock.work > self._max_work or on_course_for_twice:
            raise WorkLimitError

    def _next_s(self) -> float:
        return self._clock.next_s

    def _step(self) -> None:
        self._clock.step()

    def _begin(self, rank: int, index: int) -> None:
        action = self._programs[rank][index]
        task = self._plan.tasks[action.task]
        if rank < self._plan.ranks:
            self._spans_s.setdefault((action.task, rank), [self._clock.now_s - self._origin_s] * 2)
        if action.meets:
            self._meet(rank, index, action.meets)
            return
        sends = [self._flows[message.flow_id] for message in action.sends]
        notices = [self._notice(self._flows[message.flow_id]) for message in action.receives if is_native(task)]
        if notices and isinstance(task, Collective) and task.op in SENDS_BEFORE_RECEIVING:
            calls = [flow for both in zip_longest(sends, notices) for flow in both if flow]
        else:
            calls = notices + sends
        for flow in calls:
            flow.start_s = self._clock.now_s - self._origin_s
            if flow.permits:
                self._links.send(flow)
            else:
                self._permit(flow)
        self._connections.send_tails()
        end_s = self._clock.now_s + action.wait_s
        if isinstance(task, Compute) and task.from_start:
            end_s = max(end_s, self._origin_s + task.duration_s)
        elif isinstance(task, Compute):
            end_s = finish_s(end_s, task.duration_s, () if task.phase == IDLE else self._schedule.slowdowns(rank))
        self._clock.at(end_s, self._one_less, rank, index)

    def _meet(self, rank: int, index: int, group: tuple[int, ...]) -> None:
        waiting = self._meeting.setdefault((self._programs[rank][index].task, group[0]), {})
        waiting[rank] = index
        if len(waiting) == len(group):
            for each in waiting.items():
                self._one_less(*each)

    def _notice(self, flow: ModelledFlow) -> ModelledFlow:
        path = self._paths.back(flow.task, flow.src, flow.dst, flow.number)
        return replace(flow, flow_id="", src=flow.dst, dst=flow.src, size_bytes=NOTICE_BYTES, path=path, permits=flow)

    def _permit(self, flow: ModelledFlow) -> None:
        flow.missing -= 1
        if not flow.missing:
            self._hand_over(flow)
            self._one_less(flow.src, flow.send_action)

    def _hand_over(self, flow: ModelledFlow) -> None:
        flow.handed_over_s = self._clock.now_s - self._origin_s
        self._connections.send(flow)

    def _arrive(self, flow: ModelledFlow) -> None:
        if flow.permits:
            self._permit(flow.permits)
            return
        self._ended += 1
        flow.end_s = self._clock.now_s - self._origin_s
        self._one_less(flow.dst, flow.receive_action)

    def _one_less(self, rank: int, index: int) -> None:
        self._awaited[rank][index] -= 1
        if not self._awaited[rank][index]:
            self._actions_left -= 1
            self._ended += 1
            if rank < self._plan.ranks:
                self._spans_s[self._programs[rank][index].task, rank][1] = self._clock.now_s - self._origin_s
            for follower in self._followers[rank][index]:
                self._unmet[rank][follower] -= 1
                if not self._unmet[rank][follower]:
                    self._clock.at(self._clock.now_s, self._begin, rank, follower)
