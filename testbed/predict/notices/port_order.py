"""Finds where the order at a sender's port matters: there, a better link can make an iteration longer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric
from stepwire.notices import Notice, note
from stepwire.testbed.predict.findings import Finding
from stepwire.testbed.predict.solvers.flow import Timeline, median_timeline
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.units import format_time

_WORTH_SAYING = 0.005  # of an iteration


class _Wait(NamedTuple):
    time_s: float
    flow: ModelledFlow
    ahead: ModelledFlow


def _waits_behind_other_streams(fabric: Fabric, timeline: Timeline) -> Iterator[_Wait]:
    tasks = timeline.plan.tasks
    by_port: defaultdict[int, list[ModelledFlow]] = defaultdict(list)
    for flow in sorted(timeline.flows, key=lambda flow: flow.handed_over_s):
        by_port[flow.path.hops[0]].append(flow)
    for port, flows in by_port.items():
        byte_s = 8 / fabric.properties(port).rate_bps
        free_s = 0.0
        ahead = flows[0]
        for flow in flows:
            if (
                free_s > flow.handed_over_s
                and not ahead.is_overtaken
                and tasks[flow.task].stream != tasks[ahead.task].stream
            ):
                yield _Wait(free_s - flow.handed_over_s, flow, ahead)
            free_s = max(free_s, flow.handed_over_s) + flow.size_bytes * byte_s
            ahead = flow


def longest_wait(finding: Finding) -> Iterator[Notice]:
    fabric = finding.scenario.fabric
    timeline = median_timeline(finding.timelines)
    if len({task.stream for task in timeline.plan.collectives}) < 2:
        return
    longest = max(_waits_behind_other_streams(fabric, timeline), key=lambda wait: wait.time_s, default=None)
    if longest and longest.time_s > _WORTH_SAYING * timeline.time_s:
        waiting = timeline.plan.tasks[longest.flow.task].name
        ahead = timeline.plan.tasks[longest.ahead.task].name
        text = (
            f'"{waiting}" waits {format_time(longest.time_s)} behind "{ahead}" at a port of '
            f"{fabric.names[longest.flow.src]}. Ports keep the order in which messages come. A faster or shorter link "
            "can change that order, and so lengthen the iteration."
        )
        yield note("port-order", text)
