"""Every reason that limits the time factor, each as a named bound."""

from collections.abc import Callable, Sequence
from math import ceil, floor, inf, log10
from typing import NamedTuple

import numpy as np

from stepwire.emulator.transports.transport import Transport
from stepwire.monitoring.analysis.statistics import percentile
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.run.scaling.engine_costs import FCT_LIMIT, EngineCosts
from stepwire.testbed.run.scaling.machine_delay import SkewResponse, added_s
from stepwire.workloads.script.recording import Recording
from stepwire.workloads.script.rehearsed import Work

_LONG_ITERATION_S = 10  # on the emulated clock
_MESSAGES_IN_A_GUARD = 3
_STEP = 1.1  # by which a search raises the factor
_MAX_JITTER_S = 2.0  # netem holds it in 31 bits of nanoseconds
_MIN_RATE_BPS = 8000  # netem takes whole bytes a second; from here up that is exact to 0.05%


class Bound(NamedTuple):
    name: str  # completes "the time factor is set by ..."
    minimum: float = 0.0
    maximum: float = inf


class TimeFactor(NamedTuple):
    factor: float
    set_by: str
    wanted: float  # larger than `factor`, where a maximum overruled it


def two_digits(value: float, rounding: Callable[[float], int] = ceil) -> float:
    """
    >>> two_digits(1234), two_digits(1299, floor)
    (1300.0, 1200.0)
    """
    power = floor(log10(value)) - 1
    return float(f"{rounding(value / 10**power)}e{power}")


def choose_time_factor(bounds: Sequence[Bound]) -> TimeFactor:
    """The smallest two-digit factor that meets every minimum, and the bound that set it. A maximum has priority.

    >>> choose_time_factor([Bound("a", minimum=12.3), Bound("b", minimum=2, maximum=50)])
    TimeFactor(factor=13.0, set_by='a', wanted=13.0)
    >>> choose_time_factor([Bound("a", minimum=123), Bound("b", minimum=2, maximum=50.5)])
    TimeFactor(factor=50.0, set_by='b', wanted=130.0)
    """
    lower = max(bounds, key=lambda bound: bound.minimum)
    upper = min(bounds, key=lambda bound: bound.maximum)
    wanted = two_digits(lower.minimum)
    allowed = two_digits(upper.maximum, floor) if upper.maximum < inf else inf
    return TimeFactor(wanted, lower.name, wanted) if wanted <= allowed else TimeFactor(allowed, upper.name, wanted)


def iteration_bound(
    timeline: Timeline, shortest_s: float, steps: int, response: SkewResponse, costs: EngineCosts
) -> Bound:
    """The machine's delays must stay a small share of the shortest job's iteration."""
    spare_s = shortest_s * costs.machine_error * costs.aim
    once_s = costs.longest_stall_s
    if not costs.real_time:  # whatever any rank does moves the one clock
        once_s += sum(map(_frames, timeline.flows)) * costs.handover_s
    elif timeline.flows:  # frames that are handed over at one moment enter their links one after another
        _, moments = np.unique([flow.handed_over_s for flow in timeline.flows], return_inverse=True)
        once_s += np.bincount(moments, list(map(_frames, timeline.flows))).max() * costs.handover_s
    factor = (steps * costs.message_s + once_s) / spare_s
    while timeline.flows and added_s(response, steps, costs.message_s / factor, once_s / factor) > 1.01 * spare_s:
        factor *= _STEP
    return Bound("the machine's delays in an iteration", minimum=float(factor))


def fct_bound(timeline: Timeline, costs: EngineCosts) -> Bound:
    """The machine's delay for one message must stay a small share of the median FCT."""
    fcts_s = [flow.fct_s for flow in timeline.flows if not flow.inside_gloo]
    factor = costs.message_s / (percentile(fcts_s, 0.5) * FCT_LIMIT * costs.aim) if fcts_s else 0.0
    if costs.real_time:  # long live iterations get a smaller safety margin, to save wall time
        factor = min(factor, max(factor * costs.aim, _LONG_ITERATION_S / timeline.time_s))
    return Bound("the machine's delay in the median flow", minimum=factor)


def frame_rate_bound(timeline: Timeline, background_frames_per_s: float, costs: EngineCosts) -> Bound:
    """While one of the slower half of the flows lasts, the machine must also carry every other flow's frames."""
    frames = [_frames(flow) * len(flow.path.hops) for flow in timeline.flows]
    frames_per_s = _concurrent_per_s(timeline.flows, frames) if frames else 0.0
    return Bound("the frames that the machine can carry", (frames_per_s + background_frames_per_s) * costs.frame_s)


def packet_rate_bound(
    flows: Sequence[ModelledFlow], hops: Sequence[int], background: float, costs: EngineCosts
) -> Bound:
    """The same for RoCE's packets, given each flow's packets counted at each hop, and the background's in a second."""
    per_s = _concurrent_per_s(flows, hops) if flows else 0.0
    return Bound("the packets that the data plane can carry", (per_s + background) * costs.packet_s)


def _frames(flow: ModelledFlow) -> int:
    return ceil(flow.size_bytes / flow.path.frame_bytes)


def _concurrent_per_s(flows: Sequence[ModelledFlow], counts: Sequence[int]) -> float:
    """The 90th percentile, over the slower flows, of the whole fabric's rate during each."""
    starts, ends = np.array([(flow.handed_over_s, flow.end_s) for flow in flows]).T
    fcts = ends - starts
    moments = np.concatenate([starts, ends])
    own_rates = np.array(counts) / fcts
    order = np.argsort(moments)
    rates = np.cumsum(np.concatenate([own_rates, -own_rates])[order])
    carried = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(moments[order]))])
    during = np.interp(ends, moments[order], carried) - np.interp(starts, moments[order], carried)
    return float(np.percentile((during / fcts)[fcts >= percentile(fcts.tolist(), 0.5) * (1 - 1e-9)], 90))


def script_bound(recording: Recording, iteration_s: float, costs: EngineCosts) -> Bound:
    """A script's real computation must keep ahead of the time that it is charged."""
    ranks = [each for index in set(recording.measured) for each in recording.patterns[index].real_work]

    def late_s(charged_s: float, work: Work, factor: float) -> float:
        return max((costs.work_slowness * work.cpu_s + work.slept_s) / factor - charged_s, 0)

    factor = 1.0
    spare_s = iteration_s * costs.machine_error * costs.aim
    while max(sum(late_s(*each, factor) for each in rank) for rank in ranks) > spare_s:
        factor *= _STEP
    return Bound("the script's own computation", minimum=factor)


def rotor_bound(guard_s: float, message_s: float) -> Bound:
    return Bound("the guard time of the rotor's slots", minimum=_MESSAGES_IN_A_GUARD * message_s / guard_s)


def transport_bound(transport: Transport, round_trip_s: float) -> Bound:
    return Bound("the transport's timers", *transport.time_factors(round_trip_s))


def link_rate_bound(slowest_bps: float) -> Bound:
    return Bound("netem's lowest rate", maximum=slowest_bps / _MIN_RATE_BPS)


def jitter_bound(jitter_s: float) -> Bound:
    return Bound("netem's largest jitter", maximum=max(_MAX_JITTER_S / jitter_s, 1))


def free_stretch_bound(iteration_s: float, largest_factor: float, costs: EngineCosts) -> Bound:
    """In virtual time a larger factor costs no wall time, so some extra is taken for accuracy."""
    return Bound("virtual time's free stretch", minimum=min(largest_factor / 2, costs.free_iteration_s / iteration_s))
