"""HPCC's configuration file as a scenario's `transport`."""

import re
from collections.abc import Container, Sequence
from typing import Any

from stepwire.testbed.tools.simulators.formats.ns3 import HEADER_BYTES, Topology
from stepwire.testbed.tools.simulators.formats.ns3_config_reader import ConfigReader
from stepwire.testbed.tools.simulators.formats.ns3_controls import CONTROL_KEYS, MODES, READERS
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.units import format_rate, format_size

_WORTH_A_NOTE = 0.005  # of a rate
_NACK_INTERVAL = "500 us"
_OTHER_MODES = {8: "DCTCP", 10: "HPCC-PINT"}
_NEVER_MARKS = {"min": "1 TB", "max": "2 TB", "probability": 1}
MAPS = ("KMIN_MAP", "KMAX_MAP", "PMAX_MAP")
_NO_EFFECT = re.compile(
    r"\w*(FILE|TRACE|QLEN|MON_)\w*|SIMULATOR_STOP_TIME|PAUSE_TIME|USE_DYNAMIC_PFC_THRESHOLD|L2_CHUNK_SIZE|"
    r"DCTCP_RATE_AI|INT_MULTI|PINT_LOG_BASE|PINT_PROB|PACKET_PAYLOAD_SIZE|GLOBAL_T|ENABLE_QCN"
)


def _ecn(reader: ConfigReader, rates_bps: Sequence[float], marking_bps: Container[float]) -> list[dict[str, Any]]:
    """SimAI's NVSwitches mark nothing, so their rate needs no entry."""
    maps = [reader.by_rate(key) for key in MAPS]
    entries = []
    for rate_bps in rates_bps:
        if rate_bps not in marking_bps:
            entries.append({"rate": format_rate(rate_bps, exact=True), **_NEVER_MARKS})
            continue
        for key, values in zip(MAPS, maps, strict=True):
            if rate_bps not in values:
                raise reader.refuse(key, f"{key} has no entry for the links of {format_rate(rate_bps)}; add one")
        least_kb, most_kb, probability = (values[rate_bps] for values in maps)
        sizes = {"min": format_size(max(least_kb * 1e3, 1), exact=True), "max": format_size(most_kb * 1e3, exact=True)}
        entries.append({"rate": format_rate(rate_bps, exact=True), **sizes, "probability": probability})
    return entries


def _largest_bdp_bytes(topology: Topology, payload: int) -> int:
    """Over all pairs of hosts: the base round trip, as ns-3 counts it, times the slowest link's rate."""
    import networkx

    graph = networkx.Graph()
    hosts = set(topology.hosts)
    most = 0.0
    graph.add_edges_from((link.a, link.b, {"link": link.properties}) for link in topology.links)
    for host in hosts & set(graph):
        found = {host: (0.0, float("inf"))}
        waiting = [host]
        for node in waiting:
            if node == host or node not in hosts:
                for other, edge in graph[node].items():
                    if other not in found:
                        link = edge["link"]
                        trip_s, rate_bps = found[node]
                        found[other] = (
                            trip_s + 2 * link.delay_s + 8 * payload / link.rate_bps,
                            min(rate_bps, link.rate_bps),
                        )
                        waiting.append(other)
        most = max([most, *(trip_s * bps / 8 for node, (trip_s, bps) in found.items() if node in hosts - {host})])
    return round(most)


def _truncation_note(rates_bps: Sequence[float], payload: int) -> str | None:
    sending_ns = [8e9 * (payload + HEADER_BYTES) / rate_bps for rate_bps in rates_bps]
    gain, rate_bps = max((ns / max(int(ns + 1e-6), 1) - 1, bps) for ns, bps in zip(sending_ns, rates_bps, strict=True))
    if gain < _WORTH_A_NOTE:
        return None
    return (
        f"Ignored: ns-3 cuts sending times down to whole nanoseconds, which makes its links of {format_rate(rate_bps)} "
        f"{gain:.1%} faster than these."
    )


def _control(reader: ConfigReader, has_ethernet: bool, notes: list[str]) -> str:
    mode = int(reader.number("CC_MODE", 1))
    if what := _OTHER_MODES.get(mode):
        raise reader.refuse("CC_MODE", f"CC_MODE {mode} is {what}, which stepwire lacks; set CC_MODE 1, 3 or 7")
    if mode not in MODES:
        notes.append(f"Converted: no sender reacts to marks under CC_MODE {mode}, so there is no congestion control.")
    control = MODES.get(mode, "none")
    is_unmarked = control == "dcqcn" and not reader.number("ENABLE_QCN", 1)
    is_unpaced = control != "hpcc" and not reader.number("RATE_BOUND", 1)
    return "none" if is_unmarked or is_unpaced or not has_ethernet else control


def _window(reader: ConfigReader, control: str, topology: Topology, payload: int) -> dict[str, Any]:
    is_shared = reader.number("GLOBAL_T", 1)
    if control == "hpcc":  # which sets its own
        return {"base_round_trip": "network" if is_shared else "path"}
    if not reader.number("HAS_WIN", 1):
        return {}
    return {
        "window": f"{_largest_bdp_bytes(topology, payload)} B" if is_shared else "bdp",
        "window_follows_rate": bool(reader.number("VAR_WIN", 0)),
    }


def _note_ignored(reader: ConfigReader, notes: list[str]) -> None:
    usual = {"L2_ACK_INTERVAL": 1, "L2_BACK_TO_ZERO": 0, "LINK_DOWN": 0}
    changed = {key for key, value in usual.items() if reader.number(key, value) != value}
    unread = reader.unread - CONTROL_KEYS - set(MAPS)
    ignored = (key for key in unread | changed if re.fullmatch(r"[A-Z]\w+", key) and not _NO_EFFECT.fullmatch(key))
    if listed := ", ".join(sorted(ignored)):
        notes.append(f"Ignored: {listed}.")


def read_transport(file: TextFile, topology: Topology, payload: int, notes: list[str]) -> tuple[dict[str, Any], float]:
    """The `transport` that the file describes, and the loss on each link that has none of its own."""
    reader = ConfigReader(file)
    rates_bps = sorted({link.properties.rate_bps for link in topology.links})
    hosts = set(topology.hosts)
    ethernet = [link for link in topology.links if not {link.a, link.b} & {*topology.nvswitches}]
    nics_bps = [link.properties.rate_bps for link in ethernet if {link.a, link.b} & hosts] or rates_bps
    control = _control(reader, bool(ethernet), notes)
    transport: dict[str, Any] = {
        "kind": "roce",
        "congestion_control": control,
        "mtu": f"{payload} B",
        "header": f"{HEADER_BYTES} B",
        "switch_buffer": f"{reader.number('BUFFER_SIZE', 16):g} MiB",
        "queue_pairs": "per-flow",
        "ack_every": 1,
        "acks_skip_pauses": bool(reader.number("ACK_HIGH_PRIO", 0)),
        "nack_interval": _NACK_INTERVAL,
        **_window(reader, control, topology, payload),
    }
    if control == "dcqcn":
        transport["ecn"] = _ecn(reader, rates_bps, {link.properties.rate_bps for link in ethernet})
    if control in READERS:
        transport[control] = READERS[control](reader, nics_bps[0], notes)
        if len(set(nics_bps)) > 1:
            nic = format_rate(nics_bps[0])
            notes.append(f"Converted: {control.upper()}'s steps are exact for NICs of {nic}, and scale for others.")
    loss = reader.number("ERROR_RATE_PER_LINK", 0)
    _note_ignored(reader, notes)
    notes.append("Assumed: a retransmission timer, which ns-3 lacks. ECMP hashes differ, and so do the random marks.")
    notes += filter(None, [_truncation_note(rates_bps, payload)])
    return transport, loss
