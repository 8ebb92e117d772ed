"""How far a scaled run of gloo's own rings may be from their prediction, since their segments do not scale."""

from collections import defaultdict
from collections.abc import Iterator

from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.testbed.predict.solvers.flow import Timeline, median_timeline
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.algorithms.gloo import RING_PASSES, SEGMENT_BYTES, WINDOW
from stepwire.workloads.plan.tasks import Collective


def has_gloo_rings(scenario: Scenario) -> bool:
    return any(is_native(task) and task.op in RING_PASSES for task, _ in scenario.plan.distinct_collectives)


def change_with_fewer_segments(scenario: Scenario, solvers: Solvers, timelines: list[Timeline]) -> float:
    """At a byte factor that the scenario gives. One that is chosen for it keeps the change within the scale's limit."""
    factor = scenario.settings.scale.bytes or 1
    if factor == 1 or not has_gloo_rings(scenario):
        return 0.0
    unscaled = solvers.simulate(scenario.plan) if scenario.effects else median_timeline(timelines)
    return solvers_for(scenario, factor).simulate(scenario.plan.scaled(factor, 1)).time_s / unscaled.time_s - 1


def _queueing_hops(fabric: Fabric, route: Route) -> Iterator[int]:
    """The hops that are slower than all before them, so that one sender is enough to build a queue there."""
    rates_bps = [fabric.links[hop >> 1].properties.rate_bps for hop in route]
    return (route[place] for place in range(1, len(route)) if rates_bps[place] < min(rates_bps[:place]))


def notices_wait_s(scenario: Scenario, solvers: Solvers, timeline: Timeline, byte_factor: int) -> float:
    """What the rings may lose if, once in each pass, a "ready" notice just misses its turn in a queue of segments."""
    queues: defaultdict[int, set[int]] = defaultdict(set)
    notice_hops: defaultdict[int, set[int]] = defaultdict(set)
    for flow in {(flow.task, flow.src, flow.dst): flow for flow in timeline.flows if flow.inside_gloo}.values():
        queues[flow.task].update(_queueing_hops(scenario.fabric, flow.path.hops))
        notice_hops[flow.task].update(solvers.paths.back(flow.task, flow.src, flow.dst, flow.number).hops)
    total_s = 0.0
    for index, hops in queues.items():
        task = timeline.plan.tasks[index]
        shared = hops & notice_hops[index]
        if shared and isinstance(task, Collective) and task.op in RING_PASSES:
            segment_bytes = task.size_bytes / (WINDOW * task.groups.largest)
            if task.op != "all_gather":
                segment_bytes = min(segment_bytes, SEGMENT_BYTES * byte_factor)
            rate_bps = min(scenario.fabric.links[hop >> 1].properties.rate_bps for hop in shared)
            total_s += RING_PASSES[task.op] * 8 * segment_bytes / rate_bps
    return total_s
