"""How far a scaled run of gloo's own rings may be from their prediction, since their segments do not scale."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil, inf

from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.testbed.loading.scenario import Scenario
from stepwire.testbed.models.flow import Timeline, median_timeline
from stepwire.testbed.models.suite import Models
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.algorithms.gloo import RING_PASSES, SEGMENT_BYTES, WINDOW
from stepwire.workloads.plan.tasks import Collective


def change_with_fewer_segments(scenario: Scenario, models: Models, timelines: list[Timeline]) -> float:
    """Try the byte factor at which the largest buffer has the fewest segments that it can."""
    factors = [
        ceil(task.size_bytes / (WINDOW * SEGMENT_BYTES * task.groups.largest))
        for task, _ in scenario.plan.distinct_collectives
        if is_native(task) and task.op in ("all_reduce", "reduce_scatter", "reduce")
    ]
    factor = min(max(factors, default=1), scenario.settings.scale.bytes or inf)
    if factor <= 1 or scenario.recording:
        return 0.0
    unscaled = models.simulate(scenario.plan) if scenario.effects else median_timeline(timelines)
    return scenario.models(int(factor)).simulate(scenario.plan.scaled(int(factor), 1)).time_s / unscaled.time_s - 1


def _queueing_hops(fabric: Fabric, route: Route) -> Iterator[int]:
    """The hops that are slower than all before them, so that one sender is enough to build a queue there."""
    rates_bps = [fabric.links[hop >> 1].properties.rate_bps for hop in route]
    return (route[place] for place in range(1, len(route)) if rates_bps[place] < min(rates_bps[:place]))


def notices_wait_s(scenario: Scenario, models: Models, timeline: Timeline) -> float:
    """What the rings may lose if, once in each pass, a "ready" notice just misses its turn in a queue of segments."""
    queues, notice_hops = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    for flow in {(flow.task, flow.src, flow.dst): flow for flow in timeline.flows if flow.inside_gloo}.values():
        queues[flow.task].update(_queueing_hops(scenario.fabric, flow.path.hops))
        notice_hops[flow.task].update(models.paths.back(flow.task, flow.src, flow.dst, flow.number).hops)
    total_s = 0.0
    for index, hops in queues.items():
        task, shared = timeline.plan.tasks[index], hops & notice_hops[index]
        if shared and isinstance(task, Collective) and task.op in RING_PASSES:
            segment_bytes = task.size_bytes / (WINDOW * task.groups.largest)
            if task.op != "all_gather":
                segment_bytes = min(segment_bytes, SEGMENT_BYTES * (scenario.settings.scale.bytes or inf))
            rate_bps = min(scenario.fabric.links[hop >> 1].properties.rate_bps for hop in shared)
            total_s += RING_PASSES[task.op] * 8 * segment_bytes / rate_bps
    return total_s
