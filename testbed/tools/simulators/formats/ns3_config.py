"""HPCC's configuration file as a scenario's `transport`."""

import re
from collections.abc import Container, Sequence
from typing import Any

from stepwire import units
from stepwire.testbed.tools.simulators.formats.ns3 import HEADER_BYTES, Topology, config_entries
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.trace_steps import time_text
from stepwire.units import format_rate, format_size

_WORTH_A_NOTE = 0.005  # of a rate
REFERENCE_BPS = 100e9
_NACK_INTERVAL = "500 us"
_DCQCN = 1
_OTHER_MODES = {3: "HPCC", 7: "TIMELY", 8: "DCTCP", 10: "HPCC-PINT"}
PERIODS = {
    "ALPHA_RESUME_INTERVAL": "alpha_period",
    "RATE_DECREASE_INTERVAL": "decrease_period",
    "RP_TIMER": "increase_period",
}
STEPS = {"RATE_AI": "additive", "RATE_HAI": "hyper"}
_NEVER_MARKS = {"min": "1 TB", "max": "2 TB", "probability": 1}
MAPS = ("KMIN_MAP", "KMAX_MAP", "PMAX_MAP")
_FOR_OTHER_MODES = (
    "DCTCP_RATE_AI FAST_REACT U_TARGET MI_THRESH INT_MULTI MULTI_RATE SAMPLE_FEEDBACK PINT_LOG_BASE PINT_PROB"
)
_NO_EFFECT = re.compile(
    rf"\w*(FILE|TRACE|QLEN|MON_)\w*|SIMULATOR_STOP_TIME|PAUSE_TIME|USE_DYNAMIC_PFC_THRESHOLD|L2_CHUNK_SIZE|"
    rf"{_FOR_OTHER_MODES.replace(' ', '|')}"
)


class _Reader:
    def __init__(self, file: TextFile, notes: list[str]) -> None:
        self._file = file
        self._notes = notes
        self._entries = config_entries(file)
        self.unread = set(self._entries)

    def has(self, key: str) -> bool:
        return key in self._entries

    def words(self, key: str) -> tuple[int, list[str]]:
        self.unread.discard(key)
        line, text = self._entries[key]
        return line, re.split(r"[\s;,]+", text)

    def number(self, key: str, usual: float) -> float:
        if not self.has(key):
            return usual
        line, words = self.words(key)
        return self._file.number(line, words[0], key)

    def rate_bps(self, key: str) -> float:
        line, words = self.words(key)
        try:
            return units.parse_rate(re.sub(r"(?<=[\d.])$", "bps", "".join(words)))
        except ValueError as error:
            raise self._file.error(line, f"{key}: {error}") from None

    def by_rate(self, key: str) -> dict[float, float]:
        if not self.has(key):
            raise self._file.error(1, f"marking is on, and {key} is missing; add it, or set ENABLE_QCN 0")
        line, (count, *words) = self.words(key)
        if len(words) != 2 * self._file.whole(line, count, f"{key}'s count"):
            raise self._file.error(line, f"{key} should list {count} rates, each with a value; correct the line")
        numbers = [self._file.number(line, word, key) for word in words]
        return dict(zip(numbers[::2], numbers[1::2], strict=True))

    def refuse(self, key: str, problem: str) -> Exception:
        return self._file.error(self._entries[key][0] if self.has(key) else 1, problem)


def _ecn(reader: _Reader, rates_bps: Sequence[float], marking_bps: Container[float]) -> list[dict[str, Any]]:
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


def _dcqcn(reader: _Reader, nic_bps: float, notes: list[str]) -> dict[str, Any]:
    keys = [*PERIODS, *STEPS, "EWMA_GAIN", "FAST_RECOVERY_TIMES", "MIN_RATE"]
    if missing := [key for key in keys if not reader.has(key)]:
        notes.append(f"Assumed: HPCC's usual values for {', '.join(missing)}. ns-3 itself gives omitted keys others.")
    given: dict[str, Any] = {
        name: time_text(reader.number(key, 0) / 1e6) for key, name in PERIODS.items() if reader.has(key)
    }
    for key, name in ((key, name) for key, name in STEPS.items() if reader.has(key)):
        given[name] = format_rate(reader.rate_bps(key) * REFERENCE_BPS / nic_bps, exact=True)
    if reader.has("MIN_RATE"):
        given["min_rate"] = format_rate(reader.rate_bps("MIN_RATE"), exact=True)
    given |= {
        "gain": reader.number("EWMA_GAIN", 1 / 256),
        "fast_recovery": int(reader.number("FAST_RECOVERY_TIMES", 1)),
    }
    return given | {"clamp_target": bool(reader.number("CLAMP_TARGET_RATE", 0))}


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


def read_transport(file: TextFile, topology: Topology, payload: int, notes: list[str]) -> tuple[dict[str, Any], float]:
    """The `transport` that the file describes, and the loss on each link that has none of its own."""
    reader = _Reader(file, notes)
    mode = int(reader.number("CC_MODE", _DCQCN))
    if what := _OTHER_MODES.get(mode):
        raise reader.refuse("CC_MODE", f"CC_MODE {mode} is {what}, and stepwire has only DCQCN; set CC_MODE 1")
    if mode != _DCQCN:
        notes.append(f"Converted: no sender reacts to marks under CC_MODE {mode}, so there is no congestion control.")
    rates_bps = sorted({link.properties.rate_bps for link in topology.links})
    hosts = set(topology.hosts)
    ethernet = [link for link in topology.links if not {link.a, link.b} & {*topology.nvswitches}]
    nics_bps = [link.properties.rate_bps for link in ethernet if {link.a, link.b} & hosts] or rates_bps
    marks = all([reader.number("ENABLE_QCN", 1), reader.number("RATE_BOUND", 1), ethernet, mode == _DCQCN])
    transport: dict[str, Any] = {
        "kind": "roce",
        "congestion_control": "dcqcn" if marks else "none",
        "mtu": f"{payload} B",
        "header": f"{HEADER_BYTES} B",
        "switch_buffer": f"{reader.number('BUFFER_SIZE', 16):g} MiB",
        "queue_pairs": "per-flow",
        "ack_every": 1,
        "acks_skip_pauses": bool(reader.number("ACK_HIGH_PRIO", 0)),
        "nack_interval": _NACK_INTERVAL,
    }
    if reader.number("HAS_WIN", 1):
        shared = reader.number("GLOBAL_T", 1)
        transport["window"] = f"{_largest_bdp_bytes(topology, payload)} B" if shared else "bdp"
        transport["window_follows_rate"] = bool(reader.number("VAR_WIN", 0))
    if marks:
        marking_bps = {link.properties.rate_bps for link in ethernet}
        transport |= {"ecn": _ecn(reader, rates_bps, marking_bps), "dcqcn": _dcqcn(reader, nics_bps[0], notes)}
        if len(set(nics_bps)) > 1:
            notes.append(
                f"Converted: DCQCN's steps are exact for NICs of {format_rate(nics_bps[0])}, and scale for others."
            )
    else:
        reader.unread -= {
            *MAPS,
            *PERIODS,
            *STEPS,
            "EWMA_GAIN",
            "FAST_RECOVERY_TIMES",
            "MIN_RATE",
            "CLAMP_TARGET_RATE",
        }
    usual = {"L2_ACK_INTERVAL": 1, "L2_BACK_TO_ZERO": 0, "LINK_DOWN": 0}
    changed = {key for key, value in usual.items() if reader.number(key, value) != value}
    loss = reader.number("ERROR_RATE_PER_LINK", 0)
    unread = reader.unread - {"PACKET_PAYLOAD_SIZE", "GLOBAL_T", "VAR_WIN", "RATE_BOUND"}
    ignored = sorted(
        key for key in unread | changed if re.fullmatch(r"[A-Z]\w+", key) and not _NO_EFFECT.fullmatch(key)
    )
    if ignored:
        notes.append(f"Ignored: {', '.join(ignored)}.")
    notes.append("Assumed: a retransmission timer, which ns-3 lacks. ECMP hashes differ, and so do the random marks.")
    notes += filter(None, [_truncation_note(rates_bps, payload)])
    return transport, loss
