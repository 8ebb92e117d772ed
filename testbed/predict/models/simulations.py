"""The flow model's runs for one prediction: the scenario as given, and variants that test how firm the answer is."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import inf
from random import Random
from statistics import fmean, median

from stepwire.emulator.roce.data_plane import DeadlockError
from stepwire.errors import SettingError
from stepwire.testbed.predict.models.gloo_segments import change_with_fewer_segments, notices_wait_s
from stepwire.testbed.predict.notices.doubts import Variants
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.packets import packet_hops
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.budgets import QUICK_MESSAGES
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import count_messages, expand

# For each of these, the first applies unless the flow model was asked for by name.
_UNASKED_MESSAGES = 300_000
_MAX_MESSAGES = 5_000_000
_UNASKED_WORK = 30_000_000
_MAX_WORK = 1_000_000_000
_PACKET_RUNS = 3
_MAX_PACKET_HOPS = 3_000_000_000
_RESENDINGS = 100
_SPARE_HOPS = 50_000_000  # the second is for background flows, and long cuts
_VARIANT_WORK = 300_000
_NUDGED_WORK = 3  # times a large plan's own: ranks that start apart no longer change their rates together
_NETWORK_SHARE = 0.1  # of an iteration, from which a large plan's order is tested
_START_SKEW = 0.004
_FRAME_SHARE = 0.005  # shares of an iteration and of a message


class NoFlowModelError(Exception):
    """The flow model has no answer. The message says why."""


class NeverEndsError(NoFlowModelError):
    pass


def _simulate(scenario: Scenario, models: Solvers, starts_s: list[float] | None = None) -> list[Timeline]:
    if scenario.effects:
        return models.simulate_with_events(scenario.plan, scenario.effects, scenario.settings.iterations, starts_s)
    if scenario.recording and any(order := scenario.recording.measured):
        simulated = {index: models.simulate(scenario.plans[index], starts_s) for index in set(order)}
        return [simulated[index] for index in order]
    return models.simulate_each(scenario.plan, starts_s)


def _messages(scenario: Scenario) -> int:
    """In all the iterations that must be simulated."""
    plan = scenario.circuit_plan.sliced(scenario.plan) if scenario.circuit_plan else scenario.plan
    return count_messages(plan) * (scenario.settings.iterations if scenario.effects else 1)


def _quick_messages(scenario: Scenario) -> int:
    """Plans on real GPUs have many alike channels, and should answer in seconds."""
    return QUICK_MESSAGES if scenario.fabric.gpu and not scenario.effects else _UNASKED_MESSAGES


def folded_if_large(scenario: Scenario, asked: bool) -> Scenario:
    """The scenario that the flow model follows."""
    large = _messages(scenario) > (_UNASKED_MESSAGES if asked else _quick_messages(scenario))
    if large and scenario.settings.fold is None:
        with suppress(SettingError):  # the circuits' policy may refuse the folded job
            return scenario.folded() or scenario
    return scenario


def timelines_of(scenario: Scenario, models: Solvers, asked: bool) -> list[Timeline]:
    """One typical iteration, or every iteration where they differ. Raises `NoFlowModelError`."""
    messages = _messages(scenario)
    iterations = scenario.settings.iterations if scenario.effects else 1
    offer = " Ask for it with `predict --model flow`." if messages <= _MAX_MESSAGES else ""
    if messages > (_MAX_MESSAGES if asked else _quick_messages(scenario)):
        if asked:
            problem = f"{messages:,} messages are too many for the flow model, which takes {_MAX_MESSAGES:,}"
            raise scenario.error(("workload",), f"{problem}; use --model alpha-beta")
        whole = ("the run" if iterations > 1 else "an iteration") + (", even folded," if scenario.folding else "")
        raise NoFlowModelError(f"The flow model was left out: {whole} has {messages:,} messages.{offer}")
    try:
        timelines = _simulate(scenario, models._replace(max_work=_MAX_WORK if asked else _UNASKED_WORK))
    except AbortError as error:
        raise NeverEndsError(str(error)) from None
    except WorkLimitError:
        problem = f"its {messages:,} messages change each other's rates too often"
        if asked:
            raise scenario.error(("workload",), f"{problem} for the flow model; use --model alpha-beta") from None
        raise NoFlowModelError(f"The flow model was left out: {problem} for a quick answer.{offer}") from None
    if len(timelines) < iterations:
        raise NeverEndsError(
            f"In the flow model, iteration {len(timelines)} never ends: it needs a link that stays cut."
        )
    return timelines


def packet_timelines_of(scenario: Scenario, models: Solvers) -> list[Timeline]:
    """The packet model's iterations: all where there are events, and otherwise the first few."""
    if not (design := scenario.roce):
        problem = "the packet model is RoCE's NICs and switches, and this scenario uses TCP; add transport: roce"
        raise scenario.error(("transport",), problem)
    measured = scenario.settings.iterations if scenario.effects else min(scenario.settings.iterations, _PACKET_RUNS)
    iterations = range(-min(scenario.settings.warmup, _PACKET_RUNS), measured)
    plan = scenario.plan
    too_many = (
        f"the packet model takes {_MAX_PACKET_HOPS:,} packet-hops and {_UNASKED_MESSAGES:,} messages an iteration"
    )
    advice = "use fewer or smaller iterations, a larger transport.mtu, or --model flow"
    hops = inf if count_messages(plan) > _UNASKED_MESSAGES else len(iterations) * _packet_hops(scenario, models)
    if hops > _MAX_PACKET_HOPS:
        raise scenario.error(("workload",), f"{too_many}, and this needs more; {advice}")
    try:
        timelines = models.simulate_packets(plan, design, iterations, _RESENDINGS * hops + _SPARE_HOPS)
    except AbortError as error:
        raise NeverEndsError(str(error)) from None
    except DeadlockError as error:
        raise NeverEndsError(f"In the packet model, {error}.") from None
    except WorkLimitError:
        problem = f"the packet model gave up after sending each packet some {_RESENDINGS} times"
        raise scenario.error(("transport",), f"{problem}; use PFC, congestion control or selective recovery") from None
    if len(timelines) < measured:
        raise NeverEndsError(f"In the packet model, iteration {len(timelines)} never ends: a link stays cut.")
    return timelines


def _packet_hops(scenario: Scenario, models: Solvers) -> int:
    assert scenario.roce
    total = 0
    for src in scenario.plan.nodes:
        for action in expand(scenario.plan, src, look_inside_gloo=True):
            for sent in action.sends:
                route = models.paths.of(action.task, src, sent.peer, sent.number).hops
                total += packet_hops(scenario.roce, route, sent.size_bytes)
    return total


def _mean_s(scenario: Scenario, models: Solvers, starts_s: list[float] | None = None) -> float | None:
    with suppress(WorkLimitError, AbortError):
        if timelines := _simulate(scenario, models, starts_s):
            return fmean(timeline.time_s for timeline in timelines)
    return None


def variants_of(scenario: Scenario, models: Solvers, timelines: list[Timeline]) -> Variants:
    mean_s = fmean(timeline.time_s for timeline in timelines)
    sizes = [flow.size_bytes for flow in timelines[0].flows]
    if not sizes:
        return Variants(mean_s=mean_s, other_sharing_s=mean_s)
    variants = Variants(
        mean_s=mean_s,
        by_formula=timelines[0].by_formula,
        scaled_change=change_with_fewer_segments(scenario, models, timelines),
        notices_wait_s=notices_wait_s(scenario, models, timelines[0], scenario.settings.scale.bytes or 1),
    )
    random = Random(0)
    shortest_s = min(timeline.time_s for timeline in timelines)

    def nudged_s(*each: Solvers) -> tuple[float, ...]:
        starts_s = ([_START_SKEW * shortest_s * random.random() for _ in range(scenario.ranks)] for _ in each)
        return tuple(filter(None, map(partial(_mean_s, scenario), each, starts_s)))

    if timelines[-1].work > _VARIANT_WORK:
        if not _order_may_matter(scenario, models, timelines[0]):
            return variants
        return replace(variants, nudged_s=nudged_s(models._replace(max_work=_NUDGED_WORK * timelines[-1].work)))
    quick = models._replace(max_work=_VARIANT_WORK)
    other = quick._replace(sharing="max-min" if models.sharing == "fifo" else "fifo")
    windows = (task.limit.window_bytes for task, _ in scenario.plan.distinct_collectives if task.limit)
    frame_bytes = max(round(_FRAME_SHARE * min([median(sizes), *windows])), 1)
    framed = scenario.models(frame_bytes=frame_bytes)._replace(max_work=_VARIANT_WORK)
    return replace(variants, other_sharing_s=_mean_s(scenario, other), nudged_s=nudged_s(quick, framed))


def _order_may_matter(scenario: Scenario, models: Solvers, timeline: Timeline) -> bool:
    """Whether the job waits for its network, and messages that come from different links or streams meet at a port."""
    least_s = (1 - _NETWORK_SHARE) * timeline.time_s
    if scenario.plan.compute_time_s() > least_s or models.alpha_beta.compute_chain_s(scenario.plan) > least_s:
        return False
    sources: dict[int, object] = {}
    for stream, hops in {(timeline.plan.tasks[flow.task].stream, flow.path.hops) for flow in timeline.flows}:
        for source, hop in [(("stream", stream), hops[0]), *pairwise(hops)]:
            if sources.setdefault(hop, source) != source:
                return True
    return False


def without_events_s(scenario: Scenario, models: Solvers) -> float | None:
    """The mean iteration if nothing happened, where some event or background flow does."""
    return fmean(line.time_s for line in models.simulate_each(scenario.plan)) if scenario.effects else None
