"""Chooses the byte factor: as large as its distortion allows, since it saves frames."""

from bisect import bisect_left
from math import inf

from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.testbed.run.scaling.distortion import Distortion
from stepwire.testbed.run.scaling.engine_costs import FCT_LIMIT
from stepwire.testbed.run.scaling.frames import is_plain, with_frames
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_size
from stepwire.workloads.kinds.flows import FlowsSettings
from stepwire.workloads.kinds.traffic import TrafficSettings

MIN_BUFFER_FRAMES = 50
_MOST_SPLIT = 8
_WORTH_FINER_FRAMES = 1.5  # times the byte factor
_MIN_SLOT_BYTES = 64
_LOOSER = 0.02  # the distortion that a run may have if it would otherwise take too long
# In an iteration, counted at each hop.
_SOME_FRAMES = 100_000
_MANY_FRAMES = 400_000
_TOO_MANY_FRAMES = 4_000_000
_BYTE_FACTORS: list[int] = sorted({round(step * 2**power) for power in range(40) for step in (1, 1.25, 1.5, 1.75)})


def choose_bytes(scenario: Scenario, limit: float, largest: float) -> tuple[int, Distortion]:
    """Choose the byte factor, up to `largest`.

    A large run may also reduce what its frames distort, which allows a larger one.
    """
    given = scenario.settings.scale
    plain = is_plain(scenario)
    for key, is_given in (("split", (given.split or 1) > 1), ("cut_through", given.cut_through)):
        if is_given and not plain:
            problem = "it needs lossless TCP on a packet fabric with no events, jitter or real program"
            raise scenario.error(("scale", key), f"{problem}; remove it")
    distortion = Distortion(with_frames(scenario, given.split or 1, bool(given.cut_through)))
    byte_factor = 1 if scenario.recording else _byte_factor(distortion, limit, largest)
    if given.bytes or scenario.recording:
        return byte_factor, distortion

    def better_of(split: int, cut_through: bool) -> tuple[int, Distortion]:
        other = with_frames(distortion.scenario, split, cut_through)
        if other is not distortion.scenario:
            finer = Distortion(other)
            larger = _byte_factor(finer, limit, largest)
            if larger >= _WORTH_FINER_FRAMES * byte_factor and finer.frames(larger) < distortion.frames(byte_factor):
                return larger, finer
        return byte_factor, distortion

    if plain and given.cut_through is None and distortion.frames(byte_factor) >= _SOME_FRAMES:
        byte_factor, distortion = better_of(given.split or 1, cut_through=True)
    if plain and not given.split and distortion.frames(byte_factor) >= _MANY_FRAMES:
        rates_bps = {link.properties.rate_bps for link in scenario.fabric.links}
        split = min(int(max(rates_bps) / min(rates_bps)), _MOST_SPLIT)
        byte_factor, distortion = better_of(split, bool(distortion.scenario.fabric.cut_through))
    frames = distortion.frames(byte_factor) + distortion.gloo_frames(byte_factor)
    if frames > _TOO_MANY_FRAMES and not given.distortion and limit < _LOOSER:
        byte_factor = _byte_factor(distortion, _LOOSER, largest)
    return byte_factor, distortion


def _sizes_held_in_frames(scenario: Scenario) -> list[int]:
    """Each buffer, ECN threshold and TCP window that the kernel's frames must fill."""
    sizes = [round(scenario.tcp_limit.window_bytes)] if scenario.tcp_limit else []
    if scenario.transport.uses_kernel_frames:
        for link in scenario.fabric.links:
            sizes += filter(None, (link.properties.buffer_bytes, link.properties.ecn_bytes))
    return sizes


def _byte_factor(distortion: Distortion, limit: float, largest: float) -> int:
    scenario = distortion.scenario
    buffers = _sizes_held_in_frames(scenario)
    most_for_buffers = max(min(buffers) // (MIN_BUFFER_FRAMES * PAYLOAD_BYTES), 1) if buffers else inf
    slot_bytes = min((window.slot_bytes for window in distortion.windows.values()), default=inf)
    most_for_slots = max(slot_bytes / _MIN_SLOT_BYTES, 1)
    if given := scenario.settings.scale.bytes:
        if given > most_for_slots:
            problem = f"NCCL's slices of {format_size(round(slot_bytes))} would have under {_MIN_SLOT_BYTES} bytes"
            raise scenario.error(("scale", "bytes"), f"{problem}; give {int(most_for_slots)} or less")
        if given > most_for_buffers:
            least = f"a TCP window, buffer or ECN threshold of {format_size(min(buffers))}"
            problem = f"{least} would hold under {MIN_BUFFER_FRAMES} frames"
            raise scenario.error(("scale", "bytes"), f"{problem}; give {most_for_buffers} or less")
        return given
    # Once the largest collective is one frame, there is nothing more to save.
    largest_bytes = max((task.size_bytes for task in scenario.plan.collectives), default=0)
    most = min(largest, most_for_buffers, most_for_slots, max(largest_bytes / PAYLOAD_BYTES, 1))
    factors = [byte_factor for byte_factor in _BYTE_FACTORS if byte_factor <= most]
    each_flow_is_a_result = isinstance(scenario.settings.workload, FlowsSettings | TrafficSettings)

    def too_coarse(byte_factor: int) -> bool:
        if each_flow_is_a_result and distortion.most_fcts(byte_factor) > limit:
            return True
        return distortion.iteration(byte_factor) > limit or distortion.median_fct(byte_factor) > max(FCT_LIMIT, limit)

    byte_factor = factors[bisect_left(factors, True, lo=1, key=too_coarse) - 1]
    while (excess := distortion.of_pipelines(byte_factor) / limit) > 1:
        # Slices' headers weigh in proportion to the factor. A change in the order of chunks does not.
        step = excess if distortion.windows else min(excess, 2)
        byte_factor = factors[max(bisect_left(factors, byte_factor / step) - 1, 0)]
    return byte_factor
