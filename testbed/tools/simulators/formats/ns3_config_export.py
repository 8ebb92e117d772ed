"""A scenario's RoCE settings as HPCC's configuration file."""

from collections.abc import Sequence
from math import ceil

from stepwire.emulator.roce.config import REFERENCE_BPS, RoceConfig
from stepwire.emulator.roce.design import RoceDesign
from stepwire.errors import SettingError
from stepwire.testbed.tools.simulators.formats.ns3_config import MAPS
from stepwire.testbed.tools.simulators.formats.ns3_controls import HPCC_VARIANT, MODES, PERIODS, STEPS

_TIMELY_LIMITS_S = (50e-6, 500e-6)


def _rate_lines(least_bps: float, *steps_bps: float) -> dict[str, object]:
    rates_bps = {"MIN_RATE": least_bps, **dict(zip(STEPS, steps_bps, strict=False))}
    return {key: f"{rate_bps / 1e6:.6f}Mb/s" for key, rate_bps in rates_bps.items()}


def _control_lines(config: RoceConfig, nic_bps: float, notes: list[str]) -> dict[str, object]:
    if hpcc := config.hpcc:
        own = {"U_TARGET": hpcc.target, "MI_THRESH": hpcc.additive_rounds, "INT_MULTI": ceil(nic_bps / 25e9)}
        own["GLOBAL_T"] = int(config.base_round_trip != "path")
        return {**_rate_lines(hpcc.min_rate_bps, hpcc.step_bps(nic_bps)), **own, **HPCC_VARIANT}
    if timely := config.timely:
        if (timely.low_s, timely.high_s) != _TIMELY_LIMITS_S:
            notes.append("Ignored: TIMELY's low and high. ns-3's configuration has no keys for them.")
        return _rate_lines(timely.min_rate_bps, timely.step_bps(nic_bps, False), timely.step_bps(nic_bps, True))
    dcqcn = config.dcqcn
    if dcqcn is None:
        return {}
    if dcqcn.increase_bytes or dcqcn.cnp_interval_s:
        notes.append("Ignored: DCQCN's byte counter and the interval between CNPs, which ns-3 lacks.")
    periods_s = dcqcn.alpha_period_s, dcqcn.decrease_period_s, dcqcn.increase_period_s
    steps_bps = (dcqcn.at_line_rate(step_bps, nic_bps) for step_bps in (dcqcn.additive_bps, dcqcn.hyper_bps))
    return {
        **{key: f"{period_s * 1e6:g}" for key, period_s in zip(PERIODS, periods_s, strict=True)},
        **_rate_lines(dcqcn.min_rate_bps, *steps_bps),
        "EWMA_GAIN": dcqcn.gain,
        "FAST_RECOVERY_TIMES": dcqcn.fast_recovery,
        "CLAMP_TARGET_RATE": int(dcqcn.clamp_target),
    }


def config_text(design: RoceDesign, rates_gbps: Sequence[str], notes: list[str]) -> str:
    """Raises `SettingError` for what ns-3 cannot do. `rates_gbps` are the links' rates in the topology file."""
    config = design.config
    modes = {name: mode for mode, name in MODES.items()} | {"none": 1}
    lacking = {
        "kind": config.kind != "roce",
        "congestion_control": config.congestion_control not in modes,
        "near_source_feedback": config.near_source_feedback,
        "pfc": not config.pfc,
        "routing": config.routing != "ecmp",
        "recovery": config.selective,
        "headroom": config.headroom_bytes,
        "queue_pairs": config.queue_pairs not in (1, "per-flow"),
        "dynamic_threshold": config.alpha != 1 / 8,
    }
    for key, lacks in lacking.items():
        if lacks:
            raise SettingError(key, "HPCC's ns-3 has no such setting; export a scenario with its default")
    ports = {round(float(rate) * 1e9): port for rate, port in zip(rates_gbps, design.buffers.ports, strict=True)}
    own_bytes = sum(port.own_bytes or 0 for port in design.buffers.ports if port)
    nic_bps = next((port.line_bps for port in design.buffers.ports if port), REFERENCE_BPS)
    lines: dict[str, object] = {
        "ENABLE_QCN": int(config.dcqcn is not None),
        "CC_MODE": modes[config.congestion_control],
        "PACKET_PAYLOAD_SIZE": config.mtu_bytes,
        "BUFFER_SIZE": -(-(design.buffers.switch_bytes + own_bytes) // 2**20),
        "USE_DYNAMIC_PFC_THRESHOLD": 1,
    }
    usual = config.ecn[0]
    for place, key in enumerate(MAPS, 1):
        # ns-3 wants thresholds for every rate, even where nothing is marked.
        each = {
            bps: port.ecn if port and port.ecn else usual for bps, port in sorted(ports.items(), key=lambda x: x[0])
        }
        values = (f"{bps} {ecn[place] if place == 3 else round(ecn[place] / 1e3)}" for bps, ecn in each.items())
        lines[key] = f"{len(ports)} {' '.join(values)}"
    lines |= {"RATE_BOUND": 1, "HAS_WIN": int(bool(config.window)), "GLOBAL_T": int(config.window != "bdp")}
    lines |= {"VAR_WIN": int(config.window_follows_rate), "ACK_HIGH_PRIO": int(config.acks_skip_pauses)}
    lines |= _control_lines(config, nic_bps, notes)
    lines |= {"L2_CHUNK_SIZE": 4000, "L2_ACK_INTERVAL": 1, "L2_BACK_TO_ZERO": 0, "ERROR_RATE_PER_LINK": 0}
    lines |= {"SIMULATOR_STOP_TIME": 100, "ENABLE_TRACE": 0}
    files = ("TOPOLOGY", "topology"), ("FLOW", "flow"), ("TRACE", "trace"), ("FCT_OUTPUT", "fct"), ("PFC_OUTPUT", "pfc")
    lines |= {f"{key}_FILE": f"{name}.txt" for key, name in files}
    lines |= {"TRACE_OUTPUT_FILE": "trace.log", "QLEN_MON_FILE": "qlen.log"}
    notes.append(
        "Assumed: ns-3 gives each flow a new queue pair, acknowledges every packet, and has no timer to resend."
    )
    if isinstance(config.window, int):
        notes.append("Ignored: the window's size. ns-3 takes the largest bandwidth-delay product between two hosts.")
    if own_bytes:
        notes.append("Converted: ns-3's ports have no buffers of their own, so theirs are added to every switch's.")
    return "".join(f"{key} {value}\n" for key, value in lines.items())
