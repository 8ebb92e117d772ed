"""Chooses the byte factor and the time factor for a run, and works out what the run will cost.

Bytes and buffers are divided by the byte factor, times are multiplied by the time factor, and rates are divided by
both. The byte factor is as large as its distortion allows, since it saves frames. The time factor is as small as the
machine allows.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import floor
from statistics import fmean

from stepwire.emulator.faults.effects import lowest_rate_bps, outage_s
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.emulator.roce.data_plane import PACKET_HOP_S, DeadlockError
from stepwire.emulator.transports.transport import HostStack, RunSizing
from stepwire.monitoring.run_folder.schema import ScaleInfo
from stepwire.progress import report
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError, job_iteration_times_s
from stepwire.testbed.predict.solvers.packets import packet_hops
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.run.scaling.byte_factor import choose_bytes, rotor_guard_s
from stepwire.testbed.run.scaling.capacity import check_size_limits, memory_for
from stepwire.testbed.run.scaling.distortion import Distortion
from stepwire.testbed.run.scaling.engine_costs import EngineCosts, budget
from stepwire.testbed.run.scaling.machine_delay import skew_response
from stepwire.testbed.run.scaling.nic_tick import longest_tick_s, rounded_down, sending_s, shortest_tick_s
from stepwire.testbed.run.scaling.notes import cap_notes, scale_notes
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
    TimeFactor,
    choose_time_factor,
    fct_bound,
    frame_rate_bound,
    free_stretch_bound,
    iteration_bound,
    jitter_bound,
    link_rate_bound,
    packet_rate_bound,
    rotor_bound,
    script_bound,
    transport_bound,
    two_digits,
)
from stepwire.testbed.scenario.messages.slices import Overtaken
from stepwire.testbed.scenario.parsing.schema import MIN_TIME_FACTOR
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_rate, format_time
from stepwire.workloads.plan.tasks import Plan

DISTORTION_LIMIT = 0.05  # on the iteration, where the user chose the byte factor
_GUEST_SLOWDOWN = 6  # of a real program in the virtual engine, which has one core and slow page faults
_HELD_SLOWDOWN = 1.5  # of a message that the circuit controller must be woken to release
_TRIAL_S = 3.0  # of the packet model's time
_MANY_MESSAGES = 2000
_FEW_FRAMES = 4
_NO_WARMUP = "There is no warm-up, since in virtual time it would change nothing here. `warmup: 1` brings it back."
_OVERHEAD_FRAMES = 25  # a message's notices, ACKs and system calls cost as much as this many


@dataclass(frozen=True, kw_only=True)
class Scale:
    info: ScaleInfo
    time_bound: str  # what set the time factor
    budget: EngineCosts
    distortion_limit: float  # above which the run is inconclusive
    iteration_s: float  # expected, on the emulated clock
    warmup: int
    host_stack: HostStack
    overtaken: Overtaken  # whose messages are cut into slices, so that others can pass
    planned_bytes: list[int]  # by hop, in the scenario's units
    wall_time_s: float
    memory_bytes: int
    guest_memory_bytes: int  # without the host's share
    notes: list[str]


class _Forecast:
    """What the flow model expects of a scenario whose bytes have been scaled, and whose time has not."""

    def __init__(self, distortion: Distortion, plan: Plan, byte_factor: int) -> None:
        scenario = distortion.scenario
        fabric = distortion.scenario.fabric
        models = scenario.models(byte_factor, PAYLOAD_BYTES if byte_factor > 1 else 0)
        models = models._replace(every_slice=True, overtaken=distortion.overtaken)
        self.timeline = models.simulate(plan)
        self.on_the_links = self.timeline.on_the_links()
        link_events = [effect for effect in scenario.effects if effect.links]
        has_limits = any(task.limit for task, _ in plan.distinct_collectives)  # which bind by the links' scaled rates
        model = scenario.models(byte_factor).alpha_beta if has_limits else distortion.model
        self.dependent_steps = model.dependent_steps(plan) + 2 * len(link_events)
        self.skew_response = skew_response(plan, models, self.timeline)
        self.shortest_job_s = min(map(sum, job_iteration_times_s(plan, self.timeline)), default=self.timeline.time_s)

        other_plans = [] if scenario.circuit_plan else scenario.plans[1:]
        timelines = [
            self.timeline,
            *_with_events(scenario, models, plan, byte_factor),
            *map(models.simulate, other_plans),
        ]
        self.mean_iteration_s = fmean(timeline.time_s for timeline in timelines)
        # An ACK can wait behind data for as long as the data itself did.
        flows = (flow for timeline in timelines for flow in timeline.on_the_links().flows)
        self.round_trip_s = 2 * max((flow.end_s - flow.handed_over_s for flow in flows), default=0.0)
        ports = fabric.switches.ports if fabric.switches else 1
        self.slowest_bps = lowest_rate_bps(fabric, scenario.effects) / byte_factor / ports
        background_bps = sum(e.flow_bps * (len(fabric.route(*e.flow)) + 1) for e in scenario.effects if e.flow)
        self.background_frames_per_s = background_bps / (8 * byte_factor * PAYLOAD_BYTES)

        self.packet_hops: list[int] = []
        self.background_packets_per_s = 0.0
        self.longest_tick_s = 0.0
        if roce := scenario.roce:
            step_s = self.shortest_job_s / max(self.dependent_steps, 1)
            guard_s = rotor_guard_s(scenario)
            self.longest_tick_s = longest_tick_s(self.on_the_links, step_s, self.skew_response, guard_s)
            self.packet_hops = [packet_hops(roce, f.path.hops, f.size_bytes * byte_factor) for f in self.timeline.flows]
            self.background_packets_per_s = background_bps / 8 / roce.config.mtu_bytes
            self.background_frames_per_s = 0
            self.round_trip_s = _roce_round_trip_s(scenario, self.round_trip_s, sum(self.packet_hops))

        hop_bytes = [0.0] * len(fabric.hops)
        self.connection_bytes: Counter[tuple[int, int]] = Counter()
        for flow in self.timeline.flows:
            self.connection_bytes[flow.src, flow.dst] += flow.size_bytes
            for hop, share in models.paths.hop_shares(flow.path).items():
                hop_bytes[hop] += share * flow.size_bytes
        self.hop_bytes = list(map(round, hop_bytes))


def _roce_round_trip_s(scenario: Scenario, by_flow_model_s: float, hops: int) -> float:
    """Pauses and rate control can make a flow many times slower, so the packet model is asked where that is quick."""
    assert scenario.roce
    if hops * PACKET_HOP_S < _TRIAL_S:
        with suppress(WorkLimitError, DeadlockError):
            design = replace(scenario.roce, effects=())
            most_hops = 4 * _TRIAL_S / PACKET_HOP_S
            flows = (
                scenario.models().simulate_packets(scenario.plan, design, range(1), most_hops)[0].on_the_links().flows
            )
            return max([by_flow_model_s, *(2 * (flow.end_s - flow.handed_over_s) for flow in flows)])
    return 2 * by_flow_model_s


def _check_retries(scenario: Scenario) -> None:
    """TCP's timer stands in for a NIC's only until its first retry, after which it doubles."""
    for cut in scenario.effects:
        if True:
            if (
                not scenario.roce
                and cut.retries
                and 1 < outage_s(cut, scenario.effects) / cut.retries.timeout_s <= cut.retries.times
            ):
                problem = f'"{cut.title}" lasts for several of NCCL\'s time-outs, and TCP would double each'
                raise scenario.error(("events",), f"{problem}; add transport: roce")


def choose_scale(scenario: Scenario, engine: str, min_time_factor: float = 1) -> Scale:
    """Raises `InputError` if the scenario cannot be emulated here."""
    check_size_limits(scenario)
    _check_retries(scenario)
    given = scenario.settings.scale
    costs = budget(engine, scenario.ranks)
    report("choosing the byte factor")
    byte_factor, distortion = choose_bytes(scenario, given.distortion or costs.distortion)
    scenario = distortion.scenario
    plan = scenario.plan.scaled(byte_factor, 1)
    host_bytes = costs.host_rank_bytes * len(plan.nodes)
    memory_for(distortion, plan, byte_factor, host_bytes)  # what cannot fit is refused before the flow model runs
    forecast = _Forecast(distortion, plan, byte_factor)
    memory_bytes = memory_for(distortion, plan, byte_factor, host_bytes, forecast.on_the_links.flows)
    time_factor, time_bound, wanted_factor = _time_factor(scenario, forecast, costs, min_time_factor)
    info = ScaleInfo(
        bytes=byte_factor,
        time=time_factor,
        iteration_distortion=max(distortion.iteration(byte_factor), distortion.of_pipelines(byte_factor)),
        fct_distortion=distortion.median_fct(byte_factor),
        dependent_steps=forecast.dependent_steps,
        skew_response=forecast.skew_response,
        split=scenario.fabric.split,
        cut_through=bool(scenario.fabric.cut_through),
    )
    window_bytes = info.split * max(forecast.connection_bytes.values(), default=0)
    tick_s = rounded_down(shortest_tick_s(costs) / time_factor)
    if not costs.real_time and min_time_factor == 1:  # a later attempt needs accuracy more than repeatability
        tick_s = max(tick_s, forecast.longest_tick_s)
    frame_bytes = scenario.fabric.largest_frame_bytes
    tcp_window_bytes = scenario.tcp_limit and scenario.tcp_limit.window_bytes / byte_factor
    sizing = RunSizing(
        byte_factor,
        time_factor,
        forecast.round_trip_s,
        window_bytes,
        tick_s,
        costs.real_time,
        frame_bytes,
        tcp_window_bytes,
    )
    host_stack = scenario.transport.host_stack(sizing)
    warmup = _warmup(scenario, forecast, costs)
    return Scale(
        info=info,
        time_bound=time_bound,
        budget=costs,
        distortion_limit=max(DISTORTION_LIMIT, given.distortion or 0),
        iteration_s=forecast.timeline.time_s * time_factor,
        warmup=warmup,
        host_stack=host_stack,
        overtaken=distortion.overtaken,
        planned_bytes=[carried * byte_factor for carried in scenario.fabric.reported(forecast.hop_bytes)],
        wall_time_s=_wall_time_s(scenario, forecast, costs, time_factor, warmup),
        memory_bytes=memory_bytes,
        guest_memory_bytes=memory_bytes - host_bytes,
        notes=cap_notes(time_factor, time_bound, wanted_factor)
        + scale_notes(scenario, info, costs, host_stack)
        + ([_NO_WARMUP] if warmup < scenario.settings.warmup else []),
    )


def _warmup(scenario: Scenario, forecast: _Forecast, costs: EngineCosts) -> int:
    """In virtual time, a plain lossless run carries nothing over from one iteration to the next."""
    needless = not costs.real_time and scenario.is_plain and scenario.fabric.lossless
    if (
        needless
        and len(forecast.timeline.flows) >= _MANY_MESSAGES
        and "warmup" not in scenario.settings.model_fields_set
    ):
        return 0
    return scenario.settings.warmup


def _time_factor(scenario: Scenario, forecast: _Forecast, costs: EngineCosts, minimum: float) -> TimeFactor:
    limits = [transport_bound(scenario.transport, forecast.round_trip_s)]
    limits += [] if scenario.roce else [link_rate_bound(forecast.slowest_bps)]
    largest = min(bound.maximum for bound in limits)
    if (given := scenario.settings.scale.time) is None:
        floor_name = "the speed of real time" if minimum == 1 else "an earlier attempt, or a sweep's other points"
        chosen = choose_time_factor(
            [*limits, *_accuracy_bounds(scenario, forecast, costs, largest), Bound(floor_name, minimum)]
        )
        if chosen.factor < MIN_TIME_FACTOR:
            problem = (
                f"{chosen.set_by} would need a time factor of {chosen.factor:g}, and the least is {MIN_TIME_FACTOR:g}"
            )
            raise scenario.error(("scale",), f"{problem}; give a smaller scale.bytes, or raise the slowest link's rate")
        return chosen
    if given > largest:
        round_trip = format_time(forecast.round_trip_s * given)
        rate = format_rate(forecast.slowest_bps / given)
        problem = f"this makes a round trip of {round_trip} and a link of {rate}, beyond TCP's timers or netem's rates"
        raise scenario.error(("scale", "time"), f"{problem}; give {two_digits(largest, floor):g} or less")
    return TimeFactor(given, "scale.time", given)


def _accuracy_bounds(scenario: Scenario, forecast: _Forecast, costs: EngineCosts, largest: float) -> Iterator[Bound]:
    timeline = forecast.timeline
    per_message = costs
    if scenario.fabric.cut_through and all(
        flow.size_bytes <= _FEW_FRAMES * flow.path.frame_bytes for flow in timeline.flows
    ):
        per_message = replace(costs, message_s=costs.jumbo_message_s)
    if costs.real_time and scenario.circuit_plan and scenario.circuit_plan.reconfigures:
        per_message = replace(costs, message_s=_HELD_SLOWDOWN * costs.message_s)
    if scenario.roce:  # a message waits for a tick at each end
        per_message = replace(costs, message_s=per_message.message_s + shortest_tick_s(costs))
        if not costs.real_time:
            yield Bound(
                "the NICs' tick", min(sending_s(forecast.on_the_links, costs) / forecast.longest_tick_s, 0.9 * largest)
            )
        yield packet_rate_bound(timeline.flows, forecast.packet_hops, forecast.background_packets_per_s, costs)
    yield iteration_bound(
        timeline, forecast.shortest_job_s, forecast.dependent_steps, forecast.skew_response, per_message
    )
    yield fct_bound(timeline, per_message)
    yield frame_rate_bound(timeline, forecast.background_frames_per_s, costs)
    if not scenario.transport.kernel_congestion_control:  # whose timers do not stretch, so a larger factor is not free
        yield free_stretch_bound(timeline.time_s, largest, costs)
    if scenario.recording:
        yield script_bound(scenario.recording, timeline.time_s, costs)
    if guard_s := rotor_guard_s(scenario):
        yield rotor_bound(guard_s, per_message if scenario.roce else costs)
    jitter_s = scenario.largest_jitter_s
    if jitter_s and not scenario.roce:
        yield jitter_bound(jitter_s)


def _wall_time_s(scenario: Scenario, forecast: _Forecast, costs: EngineCosts, time_factor: float, warmup: int) -> float:
    start_s = costs.wall_start_s + costs.wall_node_s * len(scenario.fabric.names)
    if scenario.recording:
        start_s += scenario.recording.trace.wall_s * (1 if costs.real_time else _GUEST_SLOWDOWN)
    if costs.real_time:
        iteration_s = forecast.mean_iteration_s * time_factor
    else:
        flows = forecast.on_the_links.flows
        frames = sum(flow.size_bytes / flow.path.frame_bytes * len(flow.path.hops) + _OVERHEAD_FRAMES for flow in flows)
        iteration_s = (frames + forecast.background_frames_per_s * forecast.mean_iteration_s) * costs.wall_frame_s
        packets = sum(forecast.packet_hops) + forecast.background_packets_per_s * forecast.mean_iteration_s
        iteration_s += packets * costs.wall_packet_s
    return start_s + iteration_s * (warmup + scenario.settings.iterations)


def _with_events(scenario: Scenario, scaled: Solvers, plan: Plan, byte_factor: int) -> list[Timeline]:
    """Simulate each iteration in which an event begins, and the next one, as if no link were ever cut."""
    effects = [replace(effect, cut=False, retries=None).scaled(byte_factor, 1) for effect in scenario.effects]
    order = {number: 2 * i for i, number in enumerate(sorted({effect.iteration for effect in effects}))}
    effects = [replace(effect, iteration=order[effect.iteration]) for effect in effects]
    return scaled.simulate_with_events(plan, effects, 2 * len(order)) if effects else []
