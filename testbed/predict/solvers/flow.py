"""The flow-level model: the ranks' own programs, with messages as fluids on the real routes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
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
from stepwire.testbed.predict.solvers.ranks import Ranks
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import Overtaken, Slicer
from stepwire.workloads.actions.expansion import Action, modelled_actions
from stepwire.workloads.algorithms.gloo import NOTICE_BYTES
from stepwire.workloads.plan.slowdowns import finish_s
from stepwire.workloads.plan.tasks import IDLE, Compute, Plan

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
    unfollowed_slices: int  # that NCCL's windows would have made, if a formula was used instead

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
    """It joins the ranks to their connections and the links, and is the ranks' `Surroundings`."""

    def __init__(
        self, plan: Plan, paths: Paths, effects: Sequence[Effect], link_model: MakeLinkModel, slicing: Slicing
    ) -> None:
        self._plan = plan
        self._paths = paths
        self._schedule = EffectSchedule(effects)
        programs: list[list[Action]] = [[] for _ in range(plan.nodes[-1] + 1)]
        for node in plan.nodes:
            report("listing the flow model's messages", min(node / plan.ranks, 1))
            programs[node] = modelled_actions(plan, node)
        self._clock = Clock()
        self._last: list[ModelledFlow] = []
        self._ranks = Ranks(plan, programs, paths, self._clock)
        flows = self._ranks.flows
        self._clock.work = _MESSAGE_WORK * len(flows)
        self._set_up_work = self._clock.work
        slicer = Slicer(plan, dict(enumerate(programs)), paths, effects, slicing.overtaken)
        slice_count = slicer.count
        by_formula = slice_count > slicing.most
        self._unfollowed_slices = slice_count if by_formula else 0
        slices = slicer.tails()
        slices |= {} if by_formula else slicer.credited_slices()
        self._connections = Connections(paths, self._clock, slices, by_formula, slicing.header_bytes, self._arrive)
        self._outages = Outages(paths.fabric, effects, self._clock, self._connections.landed)
        landed = self._outages.landed if any(effect.retries for effect in effects) else self._connections.landed
        pairs = [(flow.src, flow.dst) for flow in flows] if effects else []
        pairs += [effect.flow for effect in effects if effect.flow]
        self._links = link_model(paths.fabric, Detours(paths.fabric, pairs), self._clock, landed)

    def run(self, iterations: range, starts_s: Sequence[float] | None = None, max_work: float = inf) -> list[Timeline]:
        """Simulate these iterations, and return the measured ones that end. `starts_s` delays each rank's start.

        Raises `AbortError`, and `WorkLimitError` as soon as it is clear that `max_work` will not be enough.
        """
        timelines: list[Timeline] = []
        self._max_work = max_work
        self._review_at = 0
        self._to_end = len(iterations) * self._ranks.count
        for number in iterations:
            if timelines:  # the last has these
                self._ranks.flows = [flow.copy() for flow in self._ranks.flows]
            self._start(number)
            timeline = self._iterate(starts_s or [])
            if self._clock.now_s > NEVER_S:
                self._check_for_an_abort()
                break
            if number >= 0:
                timelines.append(timeline)
        return timelines

    def _check_for_an_abort(self) -> None:
        for flow in self._ranks.flows:
            if not flow.missing and not flow.end_s:
                self._outages.check_held_up(flow)

    def _start(self, iteration: int) -> None:
        self._links.begin(iteration)
        self._connections.begin(self._links)
        self._outages.begin(iteration, self._links)
        known = len(self._schedule.windows)
        self._schedule.begin(iteration, self._clock.now_s)
        for time_s in {time_s for *times_s, _ in self._schedule.windows[known:] for time_s in times_s} - {inf}:
            self._clock.at(time_s, self._impose)

    def _impose(self) -> None:
        self._links.impose(self._outages.for_the_links(self._schedule.at(self._clock.now_s)))

    def _iterate(self, starts_s: Sequence[float]) -> Timeline:
        self._origin_s = self._clock.now_s
        self._switchings: list[Reconfiguration] = []
        self._ranks.start(starts_s, self)
        while self._ranks.actions_left and self._clock.now_s <= NEVER_S:
            assert self._next_s() < inf, "the plan deadlocks"
            self._finish_the_moment()
            if not self._clock.is_now(self._next_s()):
                self._links.settle()
                if self._ranks.actions_left:
                    self._links.advance(self._next_s())
            if self._clock.work > self._review_at:
                self._review_work()
        time_s = self._clock.now_s - self._origin_s
        flows = [flow for flow in self._ranks.flows if not flow.is_signal]
        return Timeline(
            plan=self._plan,
            time_s=time_s,
            flows=flows,
            spans_s=self._ranks.spans_s,
            origin_s=self._origin_s,
            switchings=self._switchings,
            work=self._clock.work,
            counts=self._links.counted(),
            transfers=self._connections.transfers,
            unfollowed_slices=self._unfollowed_slices,
        )

    def _review_work(self) -> None:
        work = self._clock.work - self._set_up_work
        share = self._ranks.ended / self._to_end
        self._review_at = self._clock.work + _REPORT_WORK
        self._links.show_progress(share)
        on_course_for_twice = work > self._max_work / 5 and work > 2 * self._max_work * share
        if self._clock.work > self._max_work or on_course_for_twice:
            raise WorkLimitError

    def _next_s(self) -> float:
        return self._clock.next_s

    def _finish_the_moment(self) -> None:
        self._clock.finish_the_moment()

    def _arrive(self, flow: ModelledFlow) -> None:
        self._ranks.arrive(flow)

    def reached(self, task: int, rank: int) -> None:
        """Only circuits take notice."""

    def computed_by_s(self, task: Compute, rank: int) -> float:
        now_s = self._clock.now_s
        if task.from_start:
            return max(now_s, self._origin_s + task.duration_s)
        if task.phase == IDLE or not self._schedule.windows:
            return now_s + task.duration_s
        return finish_s(now_s, task.duration_s, self._schedule.slowdowns(rank))

    def notify(self, flow: ModelledFlow) -> None:
        notice = flow.copy()
        notice.flow_id = ""
        notice.src, notice.dst = flow.dst, flow.src
        notice.size_bytes = NOTICE_BYTES
        notice.path = self._paths.back(flow.task, flow.src, flow.dst, flow.number)
        notice.permits = flow
        notice.handed_over_s = self._clock.now_s - self._origin_s
        self._links.send(notice)

    def hand_over(self, flow: ModelledFlow) -> None:
        flow.handed_over_s = self._clock.now_s - self._origin_s
        self._connections.send(flow)

    def _hand_over_last(self, flow: ModelledFlow) -> None:
        """In this moment. A rank sends what needs no circuit before it hears from the circuits' controller."""
        if not self._last:
            self._clock.at(self._clock.now_s, self._send_the_last)
        self._last.append(flow)

    def _send_the_last(self) -> None:
        if self._clock.is_now(self._clock.next_s):
            self._clock.at(self._clock.next_s, self._send_the_last)
            return
        last, self._last = self._last, []
        for flow in last:
            Simulation.hand_over(self, flow)
        self.all_handed_over()

    def all_handed_over(self) -> None:
        self._connections.send_tails()
