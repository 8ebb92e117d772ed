"""Bounds on what frames and the byte factor do to results.

Each link beyond the slowest stores and forwards a frame, and each message has gloo's header. One frame stands for many
packets, so both weigh that many times more. gloo's own segments do not shrink, which can hide its window.

RoCE's NICs send packets of the true size, and no header of gloo's. There, only the rounding of each size is left.
"""

from dataclasses import replace
from functools import cached_property, partial
from math import inf
from random import Random

import numpy as np
from numpy.typing import NDArray

from stepwire.emulator.faults.effects import lowest_rate_bps
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.monitoring.analysis.statistics import percentile
from stepwire.testbed.predict.models.gloo_segments import has_gloo_rings, notices_wait_s
from stepwire.testbed.predict.solvers.alpha_beta import RoundCost, rounds_time_s
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.predict.solvers.framing import GLOO_HEADER_BYTES, framing_s
from stepwire.testbed.predict.solvers.round_prices import RoundPrice
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario.messages.credit_slices import Window
from stepwire.testbed.scenario.messages.slices import NONE_OVERTAKEN, Overtaken, Slicer, Use
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import count_messages, data_messages
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Plan

_MAX_SAMPLED_MESSAGES = 30_000
_MIN_SAMPLED_RANKS = 32


class Distortion:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        plan = scenario.plan
        solvers = solvers_for(scenario)
        self._has_true_packets = not scenario.transport.uses_kernel_frames
        self._simulated_s: dict[int, float] = {}
        self._plan = plan
        self.model = solvers.alpha_beta
        self._true_s = self._by_job(plan, rounds_time_s)
        # Of a large plan, some ranks stand for all, so that one that cannot fit is refused at once.
        senders = min(
            max(plan.ranks * _MAX_SAMPLED_MESSAGES // max(count_messages(plan), 1), _MIN_SAMPLED_RANKS), plan.ranks
        )
        messages = data_messages(plan, Random(0).sample(range(plan.ranks), senders) + plan.reducers[:senders])
        routes = [solvers.paths.of(task, src, message.peer, message.number) for task, src, message in messages]
        self._frames = (plan.ranks / senders) * sum(
            each.size_bytes / path.frame_bytes * len(path.hops)
            for (*_, each), path in zip(messages, routes, strict=True)
        )
        self._sizes = np.array([message.size_bytes for *_, message in messages])
        self._byte_s = np.array([path.byte_s for path in routes])
        self._store_byte_s = np.array([path.store_byte_s for path in routes])
        self._ideal_s = np.array([path.delay_s for path in routes]) + self._sizes * self._byte_s

    @cached_property
    def _true_timeline(self) -> Timeline:
        return solvers_for(self.scenario)._replace(most_slices=inf).simulate(self._plan)

    @cached_property
    def overtaken(self) -> Overtaken:
        """The connections whose long messages must leave room at their port. RoCE's NICs take turns by themselves."""
        if self._has_true_packets or not any(task.limit for task, _ in self._plan.distinct_collectives):
            return NONE_OVERTAKEN
        timeline = self._true_timeline
        solvers = solvers_for(self.scenario)
        if solvers.sharing != "fifo":
            timeline = solvers._replace(most_slices=inf, sharing="fifo").simulate(self._plan)
        turns: dict[Use, float] = {}
        for flow in timeline.flows:
            if flow.is_overtaken and flow.limit:
                use = flow.connection, flow.task
                turns[use] = min(turns.get(use, inf), flow.turn_taken_bytes / flow.limit.turn_bytes)
        return turns

    @cached_property
    def windows(self) -> dict[Use, Window]:
        return Slicer.of(self._plan, solvers_for(self.scenario).paths, self.scenario.effects, self.overtaken).windows

    def frames(self, byte_factor: int) -> float:
        """The frames in one iteration, counted at each hop."""
        return self._frames / byte_factor

    def gloo_frames(self, byte_factor: int) -> float:
        """The same for gloo's own rings, which `frames` leaves out."""
        flows = self._gloo_timeline.flows if self._gloo_timeline else ()
        frames = (flow.size_bytes / flow.path.frame_bytes * len(flow.path.hops) for flow in flows if flow.inside_gloo)
        return sum(frames) / byte_factor

    def _by_job(self, plan: Plan, cost: RoundCost) -> NDArray[np.float64]:
        ends_s = self.model.ends_s(plan, cost)
        return np.array([max(ends_s[rank] for rank in job.ranks) - job.start_s for job in plan.jobs] or [max(ends_s)])

    def iteration(self, byte_factor: int) -> float:
        """A bound on the change in the worst job's iteration, as a share.

        Every round on the critical path pays in full.
        """

        def resized(rounds: Rounds, price: RoundPrice) -> float:
            limit = rounds.limit and rounds.limit.scaled(1 / byte_factor, 1)
            return rounds_time_s(replace(rounds, size=rounds.size * byte_factor, limit=limit), price)

        def framed(rounds: Rounds, price: RoundPrice) -> float:
            if self._has_true_packets:
                return resized(rounds, price) + (byte_factor - 1) * rounds.count * price.beta_s
            return resized(rounds, price) + byte_factor * framing_s(rounds, price, self.scenario.fabric.split)

        scaled = self._plan.scaled(byte_factor, 1)
        resized_s = self._by_job(scaled, resized)
        framed_s = self._by_job(scaled, framed)
        usual = float(max((abs(resized_s - self._true_s) + framed_s - resized_s) / self._true_s))
        return max(usual, self._during_events(scaled, byte_factor)) + self._queued_notices(byte_factor)

    @cached_property
    def _gloo_timeline(self) -> Timeline | None:
        return self._true_timeline if has_gloo_rings(self.scenario) else None

    def _queued_notices(self, byte_factor: int) -> float:
        """On unequal links, gloo's "ready" notices wait behind its segments, which a byte factor makes longer."""
        if byte_factor == 1 or self._gloo_timeline is None:
            return 0.0
        wait_s = partial(notices_wait_s, self.scenario, solvers_for(self.scenario), self._gloo_timeline)
        return (wait_s(byte_factor) - wait_s(1)) / self._gloo_timeline.time_s

    def _during_events(self, scaled: Plan, byte_factor: int) -> float:
        """An event can expose messages that compute hides, and a frame takes longer on a link that it has slowed."""
        fabric = self.scenario.fabric
        effects = [each for each in self.scenario.effects if each.links or each.flow]
        if not effects or not self._plan.collectives or self._has_true_packets:
            return 0.0
        slowdown = max(1 / ((each.rate_factor or 1) * (each.remaining_share or 1)) for each in effects)
        slowdown = max(slowdown, 1)
        true_s = float(min(self._true_s))
        framing = byte_factor * max(self.model.longest_paths(scaled, framing_s, lambda _: 0.0))
        lasting = slowdown * framing / max(true_s, slowdown * self._communication_s)
        slow_frame_s = 8 * byte_factor * PAYLOAD_BYTES / lowest_rate_bps(fabric, effects) if slowdown > 1 else 0.0
        return max(lasting, slow_frame_s / true_s if byte_factor > 1 else 0.0)

    @cached_property
    def _communication_s(self) -> float:
        return max(self.model.longest_paths(self._plan, rounds_time_s, lambda _: 0.0))

    def of_pipelines(self, byte_factor: int) -> float:
        """An estimate of the change for pipelined chunks and gloo's segments, whose order alpha-beta cannot follow.

        The flow model is run with two frames at each extra hop: one to store, and one to wait for at a shared port.
        """
        pipelined = any(task.methods for task in self._plan.collectives) or has_gloo_rings(self.scenario)
        if byte_factor == 1 or self._has_true_packets or not pipelined:
            return 0.0
        if byte_factor not in self._simulated_s:
            solvers = solvers_for(self.scenario, byte_factor, 2 * PAYLOAD_BYTES)
            solvers = solvers._replace(most_slices=inf, overtaken=self.overtaken, slice_header_bytes=GLOO_HEADER_BYTES)
            self._simulated_s[byte_factor] = solvers.simulate(self._plan.scaled(byte_factor, 1)).time_s
        return abs(self._simulated_s[byte_factor] / self._unscaled_s - 1)

    @cached_property
    def _unscaled_s(self) -> float:
        """With the slices that a run sends, so that only what the byte factor changes counts as its distortion."""
        if not self.overtaken:
            return self._true_timeline.time_s
        solvers = solvers_for(self.scenario)._replace(most_slices=inf, overtaken=self.overtaken)
        return solvers.simulate(self._plan).time_s

    def _extra_s(self, byte_factor: int) -> NDArray[np.float64]:
        if self._has_true_packets:
            return np.array((byte_factor - 1) * self._byte_s)
        frame_bytes = np.minimum(self._sizes / byte_factor * self.scenario.fabric.split, PAYLOAD_BYTES)
        return np.array(byte_factor * (frame_bytes * self._store_byte_s + GLOO_HEADER_BYTES * self._byte_s))

    def most_fcts(self, byte_factor: int) -> float:
        """The 95th percentile, over all flows, of the relative change in FCT."""
        return percentile((self._extra_s(byte_factor) / self._ideal_s).tolist(), 0.95) if len(self._sizes) else 0.0

    def median_fct(self, byte_factor: int) -> float:
        if not len(self._sizes):
            return 0.0
        return (
            percentile((self._ideal_s + self._extra_s(byte_factor)).tolist(), 0.5)
            / percentile(self._ideal_s.tolist(), 0.5)
            - 1
        )
