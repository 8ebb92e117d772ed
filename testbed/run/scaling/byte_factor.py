"""Chooses the byte factor: as large as its distortion allows, since it saves frames."""

from bisect import bisect_left
from math import inf

from stepwire.emulator.circuits.rotor import GUARD
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.testbed.run.scaling.distortion import Distortion
from stepwire.testbed.run.scaling.engine_costs import FCT_LIMIT
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_size
from stepwire.workloads.kinds.flows import FlowsSettings
from stepwire.workloads.kinds.traffic import TrafficSettings

MIN_BUFFER_FRAMES = 50
_GUARD_FRAMES = 4
_MIN_SLOT_BYTES = 64
_LOOSER = 0.02  # the distortion that a run may have if it would otherwise take too long
_ROCE_SHARE = 0.1  # of the usual limit: exact sizes cost few frames there, and congestion control amplifies a change
# In an iteration, counted at each hop.
_SOME_FRAMES = 100_000
_MANY_FRAMES = 400_000
_TOO_MANY_FRAMES = 4_000_000
_BYTE_FACTORS: list[int] = sorted({round(step * 2**power) for power in range(40) for step in (1, 1.25, 1.5, 1.75)})


def choose_bytes(scenario: Scenario, limit: float) -> tuple[int, Distortion]:
    """Choose the byte factor. A large run may also reduce what its frames distort, which allows a larger one."""
    given = scenario.settings.scale
    plain = scenario.is_plain
    if scenario.roce and not given.distortion:
        limit *= _ROCE_SHARE
    for key, is_given in (("split", (given.split or 1) > 1), ("cut_through", given.cut_through)):
        if is_given and not plain:
            problem = "it needs lossless TCP on a packet fabric with no events, jitter or real program"
            raise scenario.error(("scale", key), f"{problem}; remove it")
    distortion = Distortion(scenario.with_frames(given.split or 1, bool(given.cut_through)))
    byte_factor = 1 if scenario.recording else _byte_factor(distortion.scenario, distortion, limit)
    if given.bytes or scenario.recording:
        return byte_factor, distortion

    def better_of(split: int, cut_through: bool) -> tuple[int, Distortion]:
        if (other := distortion.scenario.with_frames(split, cut_through)) is not distortion.scenario:
            finer = Distortion(other)
            larger = _byte_factor(other, finer, limit)
            if larger >= 1.5 * byte_factor and finer.frames(larger) < distortion.frames(byte_factor):
                return larger, finer
        return byte_factor, distortion

    if plain and given.cut_through is None and distortion.frames(byte_factor) >= _SOME_FRAMES:
        byte_factor, distortion = better_of(given.split or 1, cut_through=True)
    if plain and not given.split and distortion.frames(byte_factor) >= _MANY_FRAMES:
        rates_bps = {link.properties.rate_bps for link in scenario.fabric.links}
        split = min(int(max(rates_bps) / min(rates_bps)), 8)
        byte_factor, distortion = better_of(split, bool(distortion.scenario.fabric.cut_through))
    frames = distortion.frames(byte_factor) + distortion.gloo_frames(byte_factor)
    if frames > _TOO_MANY_FRAMES and not given.distortion and limit < _LOOSER:
        byte_factor = _byte_factor(distortion.scenario, distortion, _LOOSER)
    return byte_factor, distortion


def rotor_guard_s(scenario: Scenario) -> float | None:
    """The spare time at each end of a rotor's slot. All lateness, and the last scaled frame, must fit into it."""
    switches = scenario.fabric.switches
    return GUARD * switches.slot_s if switches and scenario.circuit_plan and scenario.circuit_plan.slice_bytes else None


def _byte_factor(scenario: Scenario, distortion: Distortion, limit: float) -> int:
    buffers = [
        size
        for link in scenario.fabric.links
        for size in (link.properties.buffer_bytes, link.properties.ecn_bytes)
        if size and not scenario.roce
    ]
    buffers += [round(scenario.tcp_limit.window_bytes)] if scenario.tcp_limit else []
    most = max(min(buffers) // (MIN_BUFFER_FRAMES * PAYLOAD_BYTES), 1) if buffers else inf
    slot_bytes = min((window.slot_bytes for window in distortion.windows.values()), default=inf)
    most_for_slots = max(slot_bytes / _MIN_SLOT_BYTES, 1)
    if given := scenario.settings.scale.bytes:
        if given > most_for_slots:
            problem = f"NCCL's slices of {format_size(round(slot_bytes))} would have under {_MIN_SLOT_BYTES} bytes"
            raise scenario.error(("scale", "bytes"), f"{problem}; give {int(most_for_slots)} or less")
        if given > most:
            least = f"a TCP window, buffer or ECN threshold of {format_size(min(buffers))}"
            problem = f"{least} would hold under {MIN_BUFFER_FRAMES} frames"
            raise scenario.error(("scale", "bytes"), f"{problem}; give {most} or less")
        return given
    guard_s = rotor_guard_s(scenario)
    if guard_s and scenario.fabric.switches:
        most = min(most, max(guard_s * scenario.fabric.switches.port_bps / 8 / (_GUARD_FRAMES * PAYLOAD_BYTES), 1))
    most = min(most, most_for_slots)
    # Beyond a frame for the largest buffer there is nothing more to save.
    largest = max((task.size_bytes for task in scenario.plan.collectives), default=0)
    factors = [
        byte_factor for byte_factor in _BYTE_FACTORS if byte_factor <= min(most, max(largest / PAYLOAD_BYTES, 1))
    ]

    def too_coarse(byte_factor: int) -> bool:
        if (
            isinstance(scenario.settings.workload, FlowsSettings | TrafficSettings)
            and distortion.most_fcts(byte_factor) > limit
        ):
            return True  # there, each flow is a result
        return distortion.iteration(byte_factor) > limit or distortion.median_fct(byte_factor) > max(FCT_LIMIT, limit)

    byte_factor = factors[bisect_left(factors, True, lo=1, key=too_coarse) - 1]
    while (excess := distortion.of_pipelines(byte_factor) / limit) > 1:
        # Slices' headers weigh in proportion to the factor. A change in the order of chunks does not.
        step = excess if distortion.windows else min(excess, 2)
        byte_factor = factors[max(bisect_left(factors, byte_factor / step) - 1, 0)]
    return byte_factor
