"""The packet model: the flow model's ranks over the emulation's own NICs and switches."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from statistics import fmean

from stepwire.emulator.roce.data_plane import DeadlockError
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.plug_ins import SchemeError
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.results.prediction import (
    PacketCounts,
)
from stepwire.testbed.predict.findings import Finding
from stepwire.testbed.predict.models.estimates import estimate_from, for_the_whole_job
from stepwire.testbed.predict.models.model import (
    Model,
    NeverEndsError,
    NoEstimateError,
    Question,
)
from stepwire.testbed.predict.notices import rules
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.packets import packet_hops
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import count_messages, expand
from stepwire.workloads.plan.tasks import Plan

_RESENDINGS = 100  # of each packet, before it gives up
_SPARE_HOPS = 50_000_000  # for background flows, and long cuts
_UNASKED_OVERRUN = 2  # of its budget, by resending


def _iterations(scenario: Scenario) -> range:
    """All of them where there are events, and otherwise the first few."""
    settings = scenario.settings
    measured = settings.iterations if scenario.effects else min(settings.iterations, budgets.PACKET_ITERATIONS)
    return range(-min(settings.warmup, budgets.PACKET_ITERATIONS), measured)


def _quick_hops(design: RoceDesign) -> int:
    return budgets.QUICK_PLUG_IN_HOPS if design.config.has_plug_in else budgets.QUICK_PACKET_HOPS


def _hops_in_an_iteration(plan: Plan, solvers: Solvers, design: RoceDesign) -> float:
    if count_messages(plan) > budgets.FLOW_MESSAGES:
        return inf
    total = 0
    for src in plan.nodes:
        for action in expand(plan, src, look_inside_gloo=True):
            for sent in action.sends:
                route = solvers.paths.of(action.task, src, sent.peer, sent.number).hops
                total += packet_hops(design, route, sent.size_bytes)
    return total


def packet_timelines_of(scenario: Scenario, solvers: Solvers, asked: bool = True) -> list[Timeline]:
    """If the user `asked` for this model it tries for longer, and giving up is their error."""
    design = data_plane_of(scenario.transport)
    if design is None:
        problem = (
            "the packet model is software NICs and switches, and this scenario uses TCP; add transport: roce, or uec"
        )
        raise scenario.error(("transport",), problem)
    iterations = _iterations(scenario)
    hops = len(iterations) * _hops_in_an_iteration(scenario.plan, solvers, design)
    if hops > budgets.PACKET_HOPS:
        most = f"{budgets.PACKET_HOPS:,} packet-hops and {budgets.FLOW_MESSAGES:,} messages an iteration"
        advice = "use fewer or smaller iterations, a larger transport.mtu, or --model flow"
        raise scenario.error(("workload",), f"the packet model takes {most}, and this needs more; {advice}")
    most_hops = _RESENDINGS * hops + _SPARE_HOPS if asked else _UNASKED_OVERRUN * _quick_hops(design)
    try:
        timelines = solvers.simulate_packets(scenario.plan, design, iterations, most_hops)
    except SchemeError as error:
        raise scenario.error(("transport", error.key), str(error)) from None
    except AbortError as error:
        raise NeverEndsError(str(error)) from None
    except DeadlockError as error:
        raise NeverEndsError(f"In the packet model, {error}.") from None
    except WorkLimitError:
        if not asked:
            raise NoEstimateError(
                "The packet model was left out: too much is sent again. Ask for it with `predict --model packet`."
            ) from None
        problem = f"the packet model gave up after sending each packet some {_RESENDINGS} times"
        raise scenario.error(("transport",), f"{problem}; use PFC, congestion control or selective recovery") from None
    if len(timelines) < iterations.stop:
        raise NeverEndsError(f"In the packet model, iteration {len(timelines)} never ends: a link stays cut.")
    return timelines


def _total(each: Sequence[PacketCounts]) -> PacketCounts:
    return {
        "pauses": sum(counts["pauses"] for counts in each),
        "paused_s": sum(counts["paused_s"] for counts in each),
        "marks": sum(counts["marks"] for counts in each),
        "cnps": sum(counts["cnps"] for counts in each),
        "timeouts": sum(counts["timeouts"] for counts in each),
        "packet_hops": sum(counts["packet_hops"] for counts in each),
        "trims": sum(counts["trims"] for counts in each),
        "drops": sum(counts["drops"] for counts in each),
        "retransmits": sum(counts["retransmits"] for counts in each),
        "peak_queue_bytes": max(counts["peak_queue_bytes"] for counts in each),
        "delivered": fmean(counts["delivered"] for counts in each),
    }


def _hops(scenario: Scenario, solvers: Solvers) -> float:
    design = data_plane_of(scenario.transport)
    return len(_iterations(scenario)) * _hops_in_an_iteration(scenario.plan, solvers, design) if design else 0.0


def _within_the_budget(question: Question) -> Scenario:
    """A job that is too large is folded, and then has one iteration unless it needs more."""
    scenario = question.scenario
    if scenario.settings.fold is not None or _hops(scenario, question.solvers) <= budgets.PACKET_HOPS:
        return scenario
    folded = question.folded
    if scenario.effects or scenario.transport.name == "best-effort":
        return folded
    return replace(folded, settings=folded.settings.model_copy(update={"iterations": 1, "warmup": 0}))


class PacketModel(Model):
    name = "packet"
    rules = rules.OF_THE_PACKET_MODEL

    def settles(self, question: Question, doubted: Finding) -> bool:
        scenario = question.scenario
        design = data_plane_of(scenario.transport)
        if design is None or doubted.scenario is not scenario or not doubted.timelines:
            return False
        hops = sum(packet_hops(design, flow.path.hops, flow.size_bytes) for flow in doubted.timelines[0].flows)
        return hops * len(_iterations(scenario)) <= _quick_hops(design)

    def is_in_reach(self, question: Question) -> bool:
        scenario = question.scenario
        design = data_plane_of(scenario.transport)
        if design is None:
            return False
        return _hops(scenario, question.solvers) <= budgets.SWEEP_REACH * _quick_hops(design)

    def estimate(self, question: Question) -> Finding:
        scenario = _within_the_budget(question) if question.asked_for else question.scenario
        solvers = question.solvers if scenario is question.scenario else solvers_for(scenario)
        timelines = packet_timelines_of(scenario, solvers, asked=question.asked_for is not None)
        estimate = estimate_from(scenario, timelines)
        estimate["roce"] = _total([timeline.counts for timeline in timelines if timeline.counts])
        return Finding(
            scenario=scenario,
            solvers=solvers,
            estimate=estimate if scenario is question.scenario else for_the_whole_job(estimate, question.bound.time_s),
            time_s=estimate["iteration_time_s"],
            timelines=timelines,
        )
