"""Simulates a scenario again with small changes, to see how firm the answer is."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from random import Random
from statistics import fmean, median

from stepwire.testbed.predict.findings import Variants
from stepwire.testbed.predict.models.gloo_segments import change_with_fewer_segments, notices_wait_s
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.scenario import Scenario

_NUDGED_WORK = 3  # times a large plan's own: ranks that start apart no longer change their rates together
_NETWORK_SHARE = 0.1  # of an iteration, from which a large plan's order is tested
_START_SKEW = 0.004  # of an iteration
_FRAME_SHARE = 0.005  # of a message


def simulate(scenario: Scenario, solvers: Solvers, starts_s: list[float] | None = None) -> list[Timeline]:
    """One typical iteration, or every iteration where they differ."""
    if scenario.effects:
        return solvers.simulate_with_events(scenario.plan, scenario.effects, scenario.settings.iterations, starts_s)
    if scenario.recording and any(scenario.recording.measured):
        order = scenario.recording.measured
        simulated = {index: solvers.simulate(scenario.plans[index], starts_s) for index in set(order)}
        return [simulated[index] for index in order]
    return solvers.simulate_each(scenario.plan, starts_s)


def _mean_s(scenario: Scenario, solvers: Solvers, starts_s: list[float] | None = None) -> float | None:
    with suppress(WorkLimitError, AbortError):
        if timelines := simulate(scenario, solvers, starts_s):
            return fmean(timeline.time_s for timeline in timelines)
    return None


def variants_of(scenario: Scenario, solvers: Solvers, timelines: list[Timeline]) -> Variants:
    mean_s = fmean(timeline.time_s for timeline in timelines)
    sizes = [flow.size_bytes for flow in timelines[0].flows]
    if not sizes:
        return Variants(mean_s=mean_s, other_sharing_s=mean_s)
    variants = Variants(
        mean_s=mean_s,
        scaled_change=change_with_fewer_segments(scenario, solvers, timelines),
        notices_wait_s=notices_wait_s(scenario, solvers, timelines[0], scenario.settings.scale.bytes or 1),
    )
    random = Random(0)
    skew_s = _START_SKEW * min(timeline.time_s for timeline in timelines)
    starts_s = [skew_s * random.random() for _ in range(scenario.ranks)]
    reversed_s = [skew_s - start_s for start_s in starts_s]  # so that each of two ranks that race wins once

    def nudged_s(*each: Solvers) -> tuple[float, ...]:
        return tuple(filter(None, map(partial(_mean_s, scenario), each, (starts_s, reversed_s))))

    if timelines[-1].work > budgets.VARIANT_WORK:
        is_too_large = scenario.circuit_plan and scenario.folding and len(sizes) > budgets.NUDGED_CIRCUIT_MESSAGES
        if is_too_large or not _order_may_matter(scenario, solvers, timelines[0]):
            return variants
        return replace(variants, nudged_s=nudged_s(solvers._replace(max_work=_NUDGED_WORK * timelines[-1].work)))
    quick = solvers._replace(max_work=budgets.VARIANT_WORK)
    other = quick._replace(sharing="max-min" if solvers.sharing == "fifo" else "fifo")
    windows = (task.limit.window_bytes for task, _ in scenario.plan.distinct_collectives if task.limit)
    frame_bytes = max(round(_FRAME_SHARE * min([median(sizes), *windows])), 1)
    framed = solvers_for(scenario, frame_bytes=frame_bytes)._replace(max_work=budgets.VARIANT_WORK)
    return replace(variants, other_sharing_s=_mean_s(scenario, other), nudged_s=nudged_s(quick, framed))


def _order_may_matter(scenario: Scenario, solvers: Solvers, timeline: Timeline) -> bool:
    """Whether the job waits for its network, and messages that come from different links or streams meet at a port."""
    least_s = (1 - _NETWORK_SHARE) * timeline.time_s
    if scenario.plan.compute_time_s() > least_s or solvers.alpha_beta.compute_chain_s(scenario.plan) > least_s:
        return False
    sources: dict[int, object] = {}
    for stream, hops in {(timeline.plan.tasks[flow.task].stream, flow.path.hops) for flow in timeline.flows}:
        for source, hop in [(("stream", stream), hops[0]), *pairwise(hops)]:
            if sources.setdefault(hop, source) != source:
                return True
    return False
