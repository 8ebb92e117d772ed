"""How far time must be stretched for the machine's own delays not to matter."""

from collections.abc import Callable
from math import ceil, floor, log10, sqrt
from random import Random

import numpy as np

from stepwire.monitoring.analysis.summary import percentile
from stepwire.testbed.models.flow import Timeline
from stepwire.testbed.models.suite import Models
from stepwire.testbed.scaling.budget import FCT_LIMIT, EngineCosts
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.script.recording import Recording

# As shares of an iteration. The first three are always tried: a plan can absorb a small skew and amplify a larger.
_SKEWS = [0.008 / 2**halvings for halvings in range(8)]
_LONG_S = 10
SkewResponse = list[tuple[float, float]]


def skew_response(plan: Plan, models: Models, timeline: Timeline) -> SkewResponse:
    """By how much the iteration grows when ranks start apart, for some skews in rising order, in seconds.

    Usually by no more than the skew. But where partners change from step to step, a late message meets the next
    step's at the receiver's port, and its lateness can double each time.
    """
    random, response = Random(0), []
    offsets = [random.random() for _ in range(plan.ranks)]
    for skew_s in (share * timeline.time_s for share in _SKEWS):
        grown_s = models.simulate(plan, [skew_s * offset for offset in offsets]).time_s - timeline.time_s
        # Doubling stops once it has reached every rank. More is a change of order, which no time factor prevents.
        response.append((skew_s, min(max(grown_s, skew_s), plan.ranks * skew_s)))
        if len(response) >= 3 and grown_s < 1.5 * skew_s:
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
    """What a delay in every message, and one hiccup, add to an iteration.

    Where all wait for all, one hiccup is enough, however good the mean. Messages' delays also drift the ranks apart.
    """
    drift_s = sqrt(steps) * message_s
    return steps * message_s - drift_s + growth_s(response, once_s + drift_s)


def needed_time_factor(
    timeline: Timeline, shortest_s: float, steps: int, response: SkewResponse, allowed: EngineCosts, background: float
) -> float:
    """The least that should leave the shortest job, and the slower half of the flows, well inside the limits.

    `background` is in frames a second, counted at each hop.
    """
    steps_s = steps * allowed.message_s
    spare_s = shortest_s * allowed.machine_error * allowed.aim
    if not timeline.flows:
        return max((steps_s + allowed.longest_stall_s) / spare_s, background * allowed.frame_s)
    starts, ends, frames, hops = np.array(
        [(f.handed_over_s, f.end_s, ceil(f.size_bytes / f.path.frame_bytes), len(f.path.hops)) for f in timeline.flows]
    ).T
    # Frames that are handed over at one moment enter their links one after another.
    burst = np.bincount(np.unique(starts, return_inverse=True)[1], frames).max()
    once_s = allowed.longest_stall_s + burst * allowed.handover_s
    for_iteration = (steps_s + once_s) / spare_s
    while added_s(response, steps, allowed.message_s / for_iteration, once_s / for_iteration) > 1.01 * spare_s:
        for_iteration *= 1.1

    timed_s = [flow.fct_s for flow in timeline.flows if not flow.inside_gloo]
    for_fct = allowed.message_s / (percentile(timed_s, 0.5) * FCT_LIMIT * allowed.aim) if timed_s else 0.0

    # The margin is dear in a long iteration, and a run that needed it is made again.
    for_fct = min(for_fct, max(for_fct * allowed.aim, _LONG_S / timeline.time_s)) if allowed.real_time else for_fct
    # While a flow lasts, the machine must carry every other flow's frames too.
    fcts = ends - starts
    moments, own_rates = np.concatenate([starts, ends]), frames * hops / fcts
    order = np.argsort(moments)
    rates = np.cumsum(np.concatenate([own_rates, -own_rates])[order])
    carried = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(moments[order]))])
    during = np.interp(ends, moments[order], carried) - np.interp(starts, moments[order], carried)
    for_frames = (
        np.percentile((during / fcts)[fcts >= percentile(fcts.tolist(), 0.5) * (1 - 1e-9)], 90) * allowed.frame_s
    )
    return float(max(for_iteration, for_fct, for_frames + background * allowed.frame_s))


def time_factor_for_work(recording: Recording, iteration_s: float, allowed: EngineCosts) -> float:
    """The least at which a real program's own work keeps ahead of the time that it is charged."""
    ranks = [each for index in set(recording.measured) for each in recording.patterns[index].real_work]

    def late_s(k: float) -> float:
        real = (
            ((allowed.work_slowness * w.cpu_s + w.slept_s) / k - charged_s for charged_s, w in each) for each in ranks
        )
        return max(sum(max(over_s, 0) for over_s in each) for each in real)

    k = 1.0
    while late_s(k) > iteration_s * allowed.machine_error * allowed.aim:
        k *= 1.1
    return k


def two_digits(value: float, rounding: Callable[[float], int] = ceil) -> float:
    """
    >>> two_digits(1234), two_digits(1299, floor)
    (1300.0, 1200.0)
    """
    power = floor(log10(value)) - 1
    return float(f"{rounding(value / 10**power)}e{power}")
