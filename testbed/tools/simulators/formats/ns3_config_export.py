"""A scenario's RoCE settings as HPCC's configuration file."""

from collections.abc import Sequence

from stepwire.emulator.roce.design import RoceDesign
from stepwire.errors import SettingError
from stepwire.testbed.tools.simulators.formats.ns3_config import MAPS, PERIODS, REFERENCE_BPS, STEPS


def config_text(design: RoceDesign, rates_gbps: Sequence[str], notes: list[str]) -> str:
    """Raises `SettingError` for what ns-3 cannot do. `rates_gbps` are the links' rates in the topology file."""
    config = design.config
    dcqcn = design.config.dcqcn
    lacking = {
        "kind": config.best_effort,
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
        "ENABLE_QCN": int(dcqcn is not None),
        "CC_MODE": 1,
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
    if dcqcn:
        periods_s = dcqcn.alpha_period_s, dcqcn.decrease_period_s, dcqcn.increase_period_s
        lines |= {key: f"{period_s * 1e6:g}" for key, period_s in zip(PERIODS, periods_s, strict=True)}
        steps_bps = (step_bps * nic_bps / REFERENCE_BPS for step_bps in (dcqcn.additive_bps, dcqcn.hyper_bps))
        lines |= {
            key: f"{bps / 1e6:.6f}Mb/s"
            for key, bps in zip([*STEPS, "MIN_RATE"], [*steps_bps, dcqcn.min_rate_bps], strict=True)
        }
        lines |= {"EWMA_GAIN": dcqcn.gain, "FAST_RECOVERY_TIMES": dcqcn.fast_recovery}
        lines["CLAMP_TARGET_RATE"] = int(dcqcn.clamp_target)
    lines |= {"RATE_BOUND": 1, "HAS_WIN": int(bool(config.window)), "GLOBAL_T": int(config.window != "bdp")}
    lines |= {"VAR_WIN": int(config.window_follows_rate), "ACK_HIGH_PRIO": int(config.acks_skip_pauses)}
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
