"""How the machine's own delays lengthen an iteration. The scale planner and the verdict both use this."""

from math import sqrt
from random import Random

import numpy as np

from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.workloads.plan.tasks import Plan

# As shares of an iteration. The first three are always tried: a plan can absorb a small skew and amplify a larger.
_SKEWS = [0.008 / 2**halvings for halvings in range(8)]
_ALWAYS_TRIED = 3
_ABSORBED = 1.5  # a growth of less than this, times the skew
_MUCH_WORK = 5_000_000  # for a simulation; such a plan is tried only at the first skew, if it absorbs that
SkewResponse = list[tuple[float, float]]


def skew_response(plan: Plan, solvers: Solvers, timeline: Timeline) -> SkewResponse:
    """By how much the iteration grows when ranks start apart, for some skews in rising order, in seconds.

    Usually by no more than the skew. But where partners change from step to step, a late message meets the next
    step's at the receiver's port, and its lateness can double each time.
    """
    random = Random(0)
    response = []
    offsets = [random.random() for _ in range(plan.ranks)]
    for skew_s in (share * timeline.time_s for share in _SKEWS):
        grown_s = solvers.simulate(plan, [skew_s * offset for offset in offsets]).time_s - timeline.time_s
        # Doubling stops once it has reached every rank. More is a change of order, which no time factor prevents.
        response.append((skew_s, min(max(grown_s, skew_s), plan.ranks * skew_s)))
        if (len(response) >= _ALWAYS_TRIED or timeline.work > _MUCH_WORK) and grown_s < _ABSORBED * skew_s:
            break
    return response[::-1]


def growth_s(response: SkewResponse, skew_s: float) -> float:
    """
    >>> [growth_s([(1, 1), (2, 10)], skew) for skew in (0.5, 1.5, 4)]
    [0.5, 5.5, 20.0]
    """
    skews_s, growths_s = zip((0.0, 0.0), *response, strict=True)
    return float(np.interp(skew_s, skews_s, growths_s)) * max(skew_s / skews_s[-1], 1)


def added_s(response: SkewResponse, steps: int, message_s: float, once_s: float) -> float:
    """What a delay in every message, and one stall, add to an iteration.

    Where every rank waits for every other, one stall delays them all. Delays in messages also make the ranks drift
    apart.
    """
    drift_s = sqrt(steps) * message_s
    return steps * message_s - drift_s + growth_s(response, once_s + drift_s)
