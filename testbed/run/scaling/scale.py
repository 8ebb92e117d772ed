"""Chooses the byte factor and the time factor for a run, and works out what the run will cost.

Bytes and buffers are divided by the byte factor, times are multiplied by the time factor, and rates are divided by
both. The byte factor is as large as its distortion allows, since it saves frames. The time factor is as small as the
machine allows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import floor, prod

from stepwire.emulator.transports.transport import HostStack, RunSizing
from stepwire.monitoring.run_folder.schema import ScaleInfo
from stepwire.notices import Notice
from stepwire.progress import report
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.run.scaling.aspects.aspect import Aspect
from stepwire.testbed.run.scaling.aspects.catalogue import aspects_of
from stepwire.testbed.run.scaling.byte_factor import choose_bytes
from stepwire.testbed.run.scaling.capacity import check_size_limits, memory_for
from stepwire.testbed.run.scaling.engine_costs import EngineCosts, budget
from stepwire.testbed.run.scaling.forecast import Forecast
from stepwire.testbed.run.scaling.frames import is_plain
from stepwire.testbed.run.scaling.nic_tick import rounded_down, shortest_tick_s
from stepwire.testbed.run.scaling.notices import cap_notices, scale_notices, warm_up_notices
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
    TimeFactor,
    choose_time_factor,
    fct_bound,
    frame_rate_bound,
    free_stretch_bound,
    iteration_bound,
    transport_bound,
    two_digits,
)
from stepwire.testbed.scenario.messages.slices import Overtaken
from stepwire.testbed.scenario.parsing.schema import MIN_TIME_FACTOR
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_rate, format_time

DISTORTION_LIMIT = 0.05  # on the iteration, where the user chose the byte factor
_MANY_MESSAGES = 2000
_FEW_FRAMES = 4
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
    wall_iteration_s: float
    wall_time_s: float
    memory_bytes: int
    guest_memory_bytes: int  # without the host's share
    aspects: list[Aspect]
    notices: list[Notice]


def choose_scale(scenario: Scenario, engine: str, min_time_factor: float = 1) -> Scale:
    """Raises `InputError` if the scenario cannot be emulated here."""
    check_size_limits(scenario)
    aspects = aspects_of(scenario)
    for aspect in aspects:
        aspect.check()
    given = scenario.settings.scale
    costs = budget(engine, scenario.ranks)

    report("choosing the byte factor")
    limit = given.distortion or costs.distortion * prod(aspect.distortion_share for aspect in aspects)
    byte_factor, distortion = choose_bytes(scenario, limit, min(aspect.largest_byte_factor() for aspect in aspects))
    scenario = distortion.scenario  # with the frames that were chosen
    plan = scenario.plan.scaled(byte_factor, 1)
    host_bytes = costs.host_rank_bytes * len(plan.nodes)
    memory_for(distortion, plan, byte_factor, host_bytes)  # what cannot fit is refused before the flow model runs

    forecast = Forecast(distortion, plan, byte_factor)
    for aspect in aspects:
        aspect.follow(forecast)
    forecast.round_trip_s = max(aspect.round_trip_s() for aspect in aspects)
    memory_bytes = memory_for(distortion, plan, byte_factor, host_bytes, forecast.on_the_links.flows)
    time_factor = _time_factor(scenario, aspects, forecast, costs, min_time_factor)
    info = ScaleInfo(
        bytes=byte_factor,
        time=time_factor.factor,
        iteration_distortion=max(distortion.iteration(byte_factor), distortion.of_pipelines(byte_factor)),
        fct_distortion=distortion.median_fct(byte_factor),
        dependent_steps=forecast.dependent_steps,
        skew_response=forecast.skew_response,
        split=scenario.fabric.split,
        cut_through=bool(scenario.fabric.cut_through),
    )

    tick_s = rounded_down(shortest_tick_s(costs) / info.time)
    if not costs.real_time and min_time_factor == 1:  # a later attempt needs accuracy more than repeatability
        tick_s = max(tick_s, *(aspect.longest_tick_s() for aspect in aspects))
    sizing = RunSizing(
        byte_factor=byte_factor,
        time_factor=info.time,
        round_trip_s=forecast.round_trip_s,
        window_bytes=info.split * max(forecast.connection_bytes.values(), default=0),
        tick_s=tick_s,
        real_time=costs.real_time,
        largest_frame_bytes=scenario.fabric.largest_frame_bytes,
        tcp_window_bytes=scenario.tcp_limit.window_bytes / byte_factor if scenario.tcp_limit else None,
    )
    host_stack = scenario.transport.host_stack(sizing)
    warmup = _warmup(scenario, forecast, costs)
    iterations = warmup + scenario.settings.iterations
    wall_iteration_s = _wall_iteration_s(aspects, forecast, costs, info.time)
    return Scale(
        info=info,
        time_bound=time_factor.set_by,
        budget=costs,
        distortion_limit=max(DISTORTION_LIMIT, given.distortion or 0),
        iteration_s=forecast.timeline.time_s * info.time,
        warmup=warmup,
        host_stack=host_stack,
        overtaken=distortion.overtaken,
        planned_bytes=[carried * byte_factor for carried in scenario.fabric.reported(forecast.hop_bytes)],
        wall_iteration_s=wall_iteration_s,
        wall_time_s=_wall_start_s(scenario, aspects, costs) + iterations * wall_iteration_s,
        memory_bytes=memory_bytes,
        guest_memory_bytes=memory_bytes - host_bytes,
        aspects=aspects,
        notices=[
            *cap_notices(time_factor),
            *scale_notices(scenario, info, costs),
            *host_stack.notices(info.bytes, info.time, scenario.fabric.has_long_haul),
            *warm_up_notices(scenario, warmup),
        ],
    )


def _warmup(scenario: Scenario, forecast: Forecast, costs: EngineCosts) -> int:
    """In virtual time, a plain lossless run carries nothing over from one iteration to the next."""
    is_needless = not costs.real_time and is_plain(scenario) and scenario.fabric.lossless
    is_costly = len(forecast.timeline.flows) >= _MANY_MESSAGES
    is_given = "warmup" in scenario.settings.model_fields_set
    return 0 if is_needless and is_costly and not is_given else scenario.settings.warmup


def _time_factor(
    scenario: Scenario, aspects: Sequence[Aspect], forecast: Forecast, costs: EngineCosts, minimum: float
) -> TimeFactor:
    limits = [transport_bound(scenario.transport, forecast.round_trip_s)]
    limits += (bound for aspect in aspects for bound in aspect.time_limits())
    largest = min(bound.maximum for bound in limits)
    given = scenario.settings.scale.time
    if given is not None:
        if given > largest:
            round_trip = format_time(forecast.round_trip_s * given)
            rate = format_rate(forecast.slowest_bps / given)
            problem = (
                f"this makes a round trip of {round_trip} and a link of {rate}, beyond TCP's timers or netem's rates"
            )
            raise scenario.error(("scale", "time"), f"{problem}; give {two_digits(largest, floor):g} or less")
        return TimeFactor(given, "scale.time", given)
    least = Bound(
        "the speed of real time" if minimum == 1 else "an earlier attempt, or the runs beside it",
        minimum,
    )
    chosen = choose_time_factor([*limits, *_accuracy_bounds(scenario, aspects, forecast, costs, largest), least])
    if chosen.factor < MIN_TIME_FACTOR:
        problem = f"{chosen.set_by} would need a time factor of {chosen.factor:g}, and the least is {MIN_TIME_FACTOR:g}"
        raise scenario.error(("scale",), f"{problem}; give a smaller scale.bytes, or raise the slowest link's rate")
    return chosen


def _message_s(scenario: Scenario, aspects: Sequence[Aspect], timeline: Timeline, costs: EngineCosts) -> float:
    """What the machine adds to each of this run's messages."""
    are_short = (flow.size_bytes <= _FEW_FRAMES * flow.path.frame_bytes for flow in timeline.flows)
    message_s = costs.jumbo_message_s if scenario.fabric.cut_through and all(are_short) else costs.message_s
    for aspect in aspects:
        message_s = aspect.message_s(message_s, costs)
    return message_s


def _accuracy_bounds(
    scenario: Scenario, aspects: Sequence[Aspect], forecast: Forecast, costs: EngineCosts, largest: float
) -> Iterator[Bound]:
    timeline = forecast.timeline
    own_costs = replace(costs, message_s=_message_s(scenario, aspects, timeline, costs))
    yield iteration_bound(
        timeline, forecast.shortest_job_s, forecast.dependent_steps, forecast.skew_response, own_costs
    )
    yield fct_bound(timeline, own_costs)
    yield frame_rate_bound(timeline, forecast.background_frames_per_s, costs)
    if not scenario.transport.kernel_congestion_control:  # whose timers do not stretch, so a larger factor is not free
        yield free_stretch_bound(timeline.time_s, largest, costs)
    for aspect in aspects:
        yield from aspect.time_bounds(costs, own_costs.message_s, largest)


def _wall_start_s(scenario: Scenario, aspects: Sequence[Aspect], costs: EngineCosts) -> float:
    nodes_s = costs.wall_node_s * len(scenario.fabric.names)
    return costs.wall_start_s + nodes_s + sum(aspect.wall_start_s(costs) for aspect in aspects)


def _wall_iteration_s(aspects: Sequence[Aspect], forecast: Forecast, costs: EngineCosts, time_factor: float) -> float:
    if costs.real_time:
        return forecast.mean_iteration_s * time_factor
    flows = forecast.on_the_links.flows
    frames = sum(flow.size_bytes / flow.path.frame_bytes * len(flow.path.hops) + _OVERHEAD_FRAMES for flow in flows)
    frames += forecast.background_frames_per_s * forecast.mean_iteration_s
    return frames * costs.wall_frame_s + sum(aspect.wall_iteration_s(costs) for aspect in aspects)
