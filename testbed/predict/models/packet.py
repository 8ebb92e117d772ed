"""The packet model: the flow model's ranks over RoCE's own NICs and switches."""

from collections.abc import Sequence
from math import inf
from statistics import fmean

from stepwire.emulator.roce.data_plane import DeadlockError
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.results.prediction import (
    PacketCounts,
)
from stepwire.testbed.predict.findings import Finding
from stepwire.testbed.predict.models.estimates import estimate_from
from stepwire.testbed.predict.models.model import (
    Model,
    NeverEndsError,
    Question,
)
from stepwire.testbed.predict.notices import rules
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.packets import packet_hops
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import count_messages, expand
from stepwire.workloads.plan.tasks import Plan

_RESENDINGS = 100  # of each packet, before it gives up
_SPARE_HOPS = 50_000_000  # for background flows, and long cuts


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


def packet_timelines_of(scenario: Scenario, solvers: Solvers) -> list[Timeline]:
    """All iterations where there are events, and otherwise the first few."""
    design = data_plane_of(scenario.transport)
    if design is None:
        problem = "the packet model is RoCE's NICs and switches, and this scenario uses TCP; add transport: roce"
        raise scenario.error(("transport",), problem)
    settings = scenario.settings
    measured = settings.iterations if scenario.effects else min(settings.iterations, budgets.PACKET_ITERATIONS)
    iterations = range(-min(settings.warmup, budgets.PACKET_ITERATIONS), measured)
    hops = len(iterations) * _hops_in_an_iteration(scenario.plan, solvers, design)
    if hops > budgets.PACKET_HOPS:
        most = f"{budgets.PACKET_HOPS:,} packet-hops and {budgets.FLOW_MESSAGES:,} messages an iteration"
        advice = "use fewer or smaller iterations, a larger transport.mtu, or --model flow"
        raise scenario.error(("workload",), f"the packet model takes {most}, and this needs more; {advice}")
    try:
        timelines = solvers.simulate_packets(scenario.plan, design, iterations, _RESENDINGS * hops + _SPARE_HOPS)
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


def _total(each: Sequence[PacketCounts]) -> PacketCounts:
    return {
        "pauses": sum(counts["pauses"] for counts in each),
        "paused_s": sum(counts["paused_s"] for counts in each),
        "marks": sum(counts["marks"] for counts in each),
        "cnps": sum(counts["cnps"] for counts in each),
        "timeouts": sum(counts["timeouts"] for counts in each),
        "packet_hops": sum(counts["packet_hops"] for counts in each),
        "drops": sum(counts["drops"] for counts in each),
        "retransmits": sum(counts["retransmits"] for counts in each),
        "delivered": fmean(counts["delivered"] for counts in each),
    }


class PacketModel(Model):
    name = "packet"
    rules = rules.OF_THE_PACKET_MODEL

    def estimate(self, question: Question) -> Finding:
        timelines = packet_timelines_of(question.scenario, question.solvers)
        estimate = estimate_from(question.scenario, timelines)
        estimate["roce"] = _total([timeline.counts for timeline in timelines if timeline.counts])
        return Finding(
            scenario=question.scenario,
            solvers=question.solvers,
            estimate=estimate,
            time_s=estimate["iteration_time_s"],
            timelines=timelines,
        )
