"""Chooses the byte factor and the time factor for a run, and works out what the run will cost.

Bytes and buffers are divided by the byte factor `s`, times multiplied by the time factor `k`, and rates divided by
both. `s` is as large as its distortion allows, since it saves frames. `k` is as small as the machine allows.
"""

from collections import Counter
from dataclasses import dataclass, replace
from math import floor
from statistics import fmean

from stepwire.emulator.faults.effects import Conditions
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.emulator.transports.tcp import Tcp
from stepwire.monitoring.run_folder.schema import ScaleInfo
from stepwire.testbed.loading.loader import Scenario
from stepwire.testbed.models.flow import Timeline, job_iteration_times_s
from stepwire.testbed.models.suite import Models
from stepwire.testbed.scaling.budget import EngineCosts, budget
from stepwire.testbed.scaling.byte_factor import choose_bytes, rotor_guard_s
from stepwire.testbed.scaling.capacity import check_size_limits, memory_for
from stepwire.testbed.scaling.notes import scale_notes
from stepwire.testbed.scaling.time_factor import needed_time_factor, skew_response, time_factor_for_work, two_digits
from stepwire.units import format_rate, format_time
from stepwire.workloads.plan.tasks import Plan

DISTORTION_LIMIT = 0.05  # on the iteration, where the user chose the byte factor
_GUEST_SLOWNESS = 6  # at running a real program, on one core and with dear page faults
_HELD_SLOWNESS = 1.5  # of a message that the circuits' controller must be woken to release
_MAX_JITTER_S = 2.0  # netem holds it in 31 bits of nanoseconds
_MIN_RATE_BPS = 8000  # netem takes whole bytes a second; from here up that is exact to 0.05%


@dataclass(frozen=True)
class Scale:
    info: ScaleInfo
    budget: EngineCosts
    distortion_limit: float  # above which the run is inconclusive
    iteration_s: float  # expected, on the emulated clock
    tcp: Tcp
    planned_bytes: list[int]  # by hop, in target units
    wall_time_s: float
    memory_bytes: int
    notes: list[str]


def choose_scale(scenario: Scenario, engine: str, min_time_factor: float = 1) -> Scale:
    """Raises `InputError` if the scenario cannot be emulated here."""
    check_size_limits(scenario)
    given, allowed = scenario.settings.scale, budget(engine, scenario.ranks)
    switches, transport = scenario.fabric.switches, scenario.transport
    s, distortion = choose_bytes(scenario, given.distortion or allowed.distortion)
    scenario, split = distortion.scenario, distortion.scenario.fabric.split
    plan = scenario.plan.scaled(s, 1)
    memory_bytes = memory_for(scenario, plan, s)

    scaled = scenario.models(s, PAYLOAD_BYTES if s > 1 else 0)
    timeline = scaled.simulate(plan)
    steps = distortion.model.dependent_steps(plan) + 2 * sum(bool(effect.links) for effect in scenario.effects)
    response = skew_response(plan, scaled, timeline)
    others = [] if scenario.booking else scenario.plans[1:]
    timelines = [timeline, *_slowed(scenario, scaled, plan, s), *map(scaled.simulate, others)]
    # An ACK can wait behind data for as long as the data itself did.
    round_trip_s = 2 * max((flow.end_s - flow.handed_over_s for t in timelines for flow in t.flows), default=0.0)
    slowest_bps = _slowest_bps(scenario) / s / (switches.ports if switches else 1)
    least, most = transport.time_factors(round_trip_s)
    most = min(most, slowest_bps / _MIN_RATE_BPS)
    # The timers of ordinary TCP's congestion control do not stretch, so there a larger factor is not free.
    free = min(most / 2, allowed.free_iteration_s / timeline.time_s) * transport.open_window
    shortest_s = min(map(sum, job_iteration_times_s(plan, timeline)), default=timeline.time_s)
    background = sum(e.flow_bps * (len(scenario.fabric.route(*e.flow)) + 1) for e in scenario.effects if e.flow)
    background /= 8 * s * PAYLOAD_BYTES  # frames a second
    held = allowed.real_time and scenario.booking and scenario.booking.timetable.mode != "fixed"
    costs = replace(allowed, message_s=_HELD_SLOWNESS * allowed.message_s) if held else allowed
    needed = needed_time_factor(timeline, shortest_s, steps, response, costs, background)
    wanted = max(needed, free, least, min_time_factor)
    if recording := scenario.recording:
        wanted = max(wanted, time_factor_for_work(recording, timeline.time_s, allowed))
    if guard_s := rotor_guard_s(scenario):
        wanted = max(wanted, 3 * allowed.message_s / guard_s)
    jitters_s = [each.jitter_s for each in scenario.effects] + [
        link.properties.jitter_s for link in scenario.fabric.links
    ]
    if jitter_s := max(jitters_s, default=0):
        wanted = min(wanted, two_digits(max(_MAX_JITTER_S / jitter_s, 1), floor))
    k = given.time or min(two_digits(wanted), two_digits(most, floor))
    if k > most:
        raise scenario.error(
            ("scale", "time"),
            f"this makes a round trip of {format_time(round_trip_s * k)} and a link of {format_rate(slowest_bps / k)}, "
            f"beyond TCP's timers or netem's rates; give {two_digits(most, floor):g} or less",
        )

    hop_bytes, connection_bytes = [0] * len(scenario.fabric.hops), Counter[tuple[int, int]]()
    for flow in timeline.flows:
        connection_bytes[flow.src, flow.dst] += flow.size_bytes
        for hop in flow.path.hops:
            hop_bytes[hop] += flow.size_bytes
    typical_s = fmean(each.time_s for each in timelines)
    frames = sum(flow.size_bytes / flow.path.frame_bytes * len(flow.path.hops) + 10 for flow in timeline.flows)
    frames += background * typical_s
    each_s = typical_s * k if allowed.real_time else frames * allowed.wall_frame_s
    start_s = allowed.wall_start_s + allowed.wall_node_s * len(scenario.fabric.names)
    start_s += (
        scenario.recording.trace.wall_s * (1 if allowed.real_time else _GUEST_SLOWNESS) if scenario.recording else 0
    )
    info = ScaleInfo(
        s, k, max(distortion.iteration(s), distortion.of_pipelines(s)), distortion.median_fct(s), steps, response, split
    )
    tcp = transport.tcp(round_trip_s, split * max(connection_bytes.values(), default=0), k)
    return Scale(
        info=info,
        budget=allowed,
        distortion_limit=max(DISTORTION_LIMIT, given.distortion or 0),
        iteration_s=timeline.time_s * k,
        tcp=tcp,
        planned_bytes=[carried * s for carried in scenario.fabric.reported(hop_bytes)],
        wall_time_s=start_s + each_s * (scenario.settings.warmup + scenario.settings.iterations),
        memory_bytes=memory_bytes,
        notes=scale_notes(scenario, info, allowed, distortion, tcp),
    )


def _slowed(scenario: Scenario, scaled: Models, plan: Plan, s: int) -> list[Timeline]:
    """The iterations in which events begin, and the next, as they would be if nothing were ever cut."""
    effects = [replace(effect, cut=False).scaled(s, 1) for effect in scenario.effects]
    order = {number: 2 * i for i, number in enumerate(sorted({effect.iteration for effect in effects}))}
    effects = [replace(effect, iteration=order[effect.iteration]) for effect in effects]
    return scaled.simulate_with_events(plan, effects, 2 * len(order)) if effects else []


def _slowest_bps(scenario: Scenario) -> float:
    fabric, worst = scenario.fabric, Conditions(scenario.effects)
    return min(
        min(fabric.properties(hop).rate_bps, worst.properties(hop, fabric.properties(hop)).rate_bps)
        for hop in fabric.hops[::2]
    )
