"""Each flow's prediction, from a model's timelines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from stepwire.testbed.predict.models.estimates import is_measurable
from stepwire.testbed.predict.solvers.flow import Timeline, median_timeline
from stepwire.workloads.actions.expansion import message_id


class PredictedFlow(NamedTuple):
    flow_id: str
    collective: str
    src: int
    dst: int
    bytes: int
    start_s: float
    end_s: float
    fct_s: float


def fcts_by_iteration_s(timelines: Sequence[Timeline]) -> dict[str, list[float]]:
    """By flow, where iterations differ."""
    fcts_s: dict[str, list[float]] = defaultdict(list)
    if len(timelines) > 1:
        for timeline in timelines:
            for flow in filter(is_measurable, timeline.flows):
                fcts_s[flow.flow_id].append(flow.fct_s)
    return {flow_id: each_s for flow_id, each_s in fcts_s.items() if len(each_s) == len(timelines)}


def typical_flows(timelines: Sequence[Timeline]) -> list[PredictedFlow]:
    if not timelines:
        return []
    timeline = median_timeline(timelines)
    plan = timeline.plan
    sizes: Counter[str] = Counter()
    for flow in timeline.flows:
        sizes[message_id(flow.flow_id)] += flow.size_bytes
    return [
        PredictedFlow(
            flow_id=flow.flow_id,
            collective=plan.tasks[flow.task].name,
            src=flow.src,
            dst=flow.dst,
            bytes=sizes[flow.flow_id],
            start_s=flow.start_s,
            end_s=flow.end_s,
            fct_s=flow.fct_s,
        )
        for flow in timeline.flows
        if is_measurable(flow)
    ]
