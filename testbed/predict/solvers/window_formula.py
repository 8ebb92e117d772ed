"""What the formula for NCCL's windows leaves out: credits wait behind the data that goes the other way."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import Floats
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta, window_overlap_s
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.workloads.plan.tasks import Collective, Groups, Plan

_QUEUES_FROM = 0.5  # of a link's rate


def _in_collectives_s(plan: Plan, alpha_beta: AlphaBeta) -> float:
    added_s: defaultdict[Groups, float] = defaultdict(float)
    if not any(task.limit and task.op != "send" for task, _ in plan.distinct_collectives):
        return 0.0
    for index, task in enumerate(plan.tasks):
        if isinstance(task, Collective) and task.limit and task.op != "send":
            first_group = alpha_beta.priced_rounds(index, task)[0]
            overlaps_s = (
                window_overlap_s(task.op, rounds, price) for rounds, prices in first_group for price in prices
            )
            added_s[task.groups] += sum(overlaps_s)
    return max(added_s.values())


def _spans_s(flows: Sequence[ModelledFlow]) -> Floats:
    return np.array([(flow.handed_over_s, flow.end_s) for flow in flows])


def _joined(spans_s: Floats) -> Floats:
    """The stretches of time that these spans cover.

    >>> _joined(np.array([[5.0, 6.0], [0.0, 2.0], [1.0, 3.0]])).tolist()
    [[0.0, 3.0], [5.0, 6.0]]
    """
    starts_s, ends_s = np.sort(spans_s, axis=0).T
    is_gap = starts_s[1:] > ends_s[:-1]
    return np.column_stack((starts_s[np.append(True, is_gap)], ends_s[np.append(is_gap, True)]))


def _shared_s(spans_s: Floats, others_s: Floats) -> Floats:
    """How much of each span the others cover."""
    covered_s = _joined(others_s)
    lengths_s = np.diff(covered_s).ravel()
    so_far_s = np.column_stack((lengths_s.cumsum() - lengths_s, lengths_s.cumsum()))
    at_the_edges_s: Floats = np.interp(spans_s, covered_s.ravel(), so_far_s.ravel())
    return at_the_edges_s[:, 1] - at_the_edges_s[:, 0]


def _sending_against_s(flows: Sequence[ModelledFlow], opposing: Sequence[ModelledFlow], rate_bps: float) -> float:
    """A link's time on these flows while opposing ones are under way, unless that leaves it too idle for a queue."""
    opposed_s = _shared_s(_spans_s(flows), _spans_s(opposing))
    shares = opposed_s / np.diff(_spans_s(flows)).ravel()
    sending_s = 8 * float(shares @ [flow.size_bytes for flow in flows]) / rate_bps
    both_ways_s = _shared_s(_joined(_spans_s(flows)), _spans_s(opposing)).sum()
    return sending_s if sending_s > _QUEUES_FROM * both_ways_s else 0.0


def _in_crossing_sends_s(timeline: Timeline, fabric: Fabric) -> float:
    """The longest that a link spends on sends whose credits meet other sends. At worst it adds to their time."""
    by_hop: defaultdict[int, list[ModelledFlow]] = defaultdict(list)
    for flow in timeline.flows:
        task = timeline.plan.tasks[flow.task]
        is_send = isinstance(task, Collective) and task.op == "send"
        if is_send and flow.limit and flow.limit.window_bytes * flow.path.byte_s < 2 * flow.path.delay_s:
            for hop in flow.path.hops:
                by_hop[hop].append(flow)
    crossed = (hop for hop in by_hop if hop ^ 1 in by_hop)
    times_s = (_sending_against_s(by_hop[hop], by_hop[hop ^ 1], fabric.properties(hop).rate_bps) for hop in crossed)
    return max(times_s, default=0.0)


def left_out_s(plan: Plan, fabric: Fabric, alpha_beta: AlphaBeta, timeline: Timeline | None) -> float:
    """The most that this may add to an iteration. Only the flow model's timeline shows where sends cross."""
    added_s = _in_collectives_s(plan, alpha_beta)
    if timeline and timeline.unfollowed_slices:
        return max(added_s, _in_crossing_sends_s(timeline, fabric))
    return added_s
