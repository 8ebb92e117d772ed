"""Chooses the tick at which RoCE's NICs take messages from ranks, and hand them over.

Congestion control amplifies the smallest change in its input. So in virtual time the tick comes from the scenario
alone, and time is stretched until everything that ranks send at one moment falls within one tick. The data plane then
gets the same input at any byte factor. Live, nothing repeats exactly, and the tick is simply short.
"""

from math import floor, log10

import numpy as np

from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.monitoring.analysis.statistics import percentile
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.run.scaling.engine_costs import EngineCosts
from stepwire.testbed.run.scaling.machine_delay import SkewResponse

_OF_A_STEP = 5e-4
_OF_THE_MEDIAN_FCT = 2e-3
_OF_A_SHORT_FCT = 1e-2
_OF_A_GUARD = 0.1
_SEND_S = 0.5e-6  # what one send call takes in virtual time
_MARGIN = 1.5


def rounded_down(time_s: float) -> float:
    """To 1, 2 or 5 times a power of ten, so that round times fall on ticks.

    >>> rounded_down(4.9e-7), rounded_down(5e-3)
    (2e-07, 0.005)
    """
    power = floor(log10(time_s) + 1e-9)
    round_times_s = (float(f"{step}e{power}") for step in (1, 2, 5))
    return max(each for each in round_times_s if each <= time_s * (1 + 1e-8))


def shortest_tick_s(costs: EngineCosts) -> float:
    """On the emulated clock."""
    return costs.message_s / 3 if costs.real_time else 2 * costs.message_s


def longest_tick_s(timeline: Timeline, step_s: float, response: SkewResponse, guard_s: float | None) -> float:
    """In the scenario's units: the longest that changes no result by more than about a tenth of its limit."""
    limits_s = [_OF_A_STEP * step_s / max(growth_s / skew_s for skew_s, growth_s in response)]
    if fcts_s := [flow.fct_s for flow in timeline.flows]:
        # The flow model's queues are far deeper than RoCE's, so a short flow may take no longer than it would alone.
        short_s = percentile([flow.path.ideal_fct_s(flow.size_bytes) for flow in timeline.flows], 0.1)
        limits_s += [_OF_THE_MEDIAN_FCT * percentile(fcts_s, 0.5), _OF_A_SHORT_FCT * short_s]
    return rounded_down(min(*limits_s, _OF_A_GUARD * (guard_s or step_s)))


def sending_s(timeline: Timeline, costs: EngineCosts) -> float:
    """On the emulated clock: how long the ranks need, at the busiest moment, to react and send."""
    _, moments = np.unique([flow.handed_over_s for flow in timeline.flows], return_inverse=True)
    each_s = [_SEND_S + flow.size_bytes / PAYLOAD_BYTES * costs.handover_s for flow in timeline.flows]
    return _MARGIN * (costs.message_s + float(np.bincount(moments, each_s).max(initial=0.0)))
