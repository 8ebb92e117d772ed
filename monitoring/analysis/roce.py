"""What the software NICs and switches counted, over a run's measured iterations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepwire.monitoring.run_folder.schema import Roce
from stepwire.results.run import (
    PauseSource,
    RoceSummary,
    VictimFlow,
)

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run

_LISTED = 8


def roce_records(run: "Run") -> list[Roce]:
    whole = {record.iteration for record in run.iterations}
    return [record for record in run.records(Roce) if record.iteration in whole]


def lowest(samples: Iterable[float | None]) -> float | None:
    return min((each for each in samples if each is not None), default=None)


def lowest_rate_bps(records: Iterable[Roce]) -> float | None:
    return lowest(rate for record in records for pair in record.rates for rate in pair.rates_bps)


def lowest_window_bytes(records: Iterable[Roce]) -> float | None:
    return lowest(size for record in records for pair in record.rates for size in pair.windows_bytes)


@dataclass
class PortRow:
    src: str
    dst: str
    pauses: int = 0
    paused_s: float = 0.0
    marks: int = 0
    peak_queue_bytes: int = 0
    trims: int = 0


def port_rows(run: "Run") -> list[PortRow]:
    """Each port that was paused, or marked or trimmed packets, with the longest paused first."""
    names = run.manifest.nodes
    rows: dict[tuple[int, int], PortRow] = {}
    for record in roce_records(run):
        for port in record.ports:
            row = rows.setdefault(port.ends, PortRow(names[port.ends[0]], names[port.ends[1]]))
            row.pauses += port.pauses
            row.paused_s += port.paused_s
            row.marks += port.marks
            row.trims += port.trims
            row.peak_queue_bytes = max(row.peak_queue_bytes, port.peak_queue_bytes)
    return sorted(rows.values(), key=lambda row: (-row.paused_s, -row.trims, -row.marks))


def _worst_victim(run: "Run", pairs: set[tuple[int, int]]) -> VictimFlow | None:
    flows: list[VictimFlow] = [
        {"src": plan.src, "dst": plan.dst, "fct_s": flow.fct_s, "ideal_fct_s": plan.ideal_fct_s}
        for flow, plan in ((flow, run.planned[flow.flow_id]) for flow in (run.flows if pairs else ()))
        if (plan.src, plan.dst) in pairs
    ]
    return max(flows, key=lambda flow: flow["fct_s"] - flow["ideal_fct_s"], default=None)


def _origins(run: "Run") -> list[PauseSource]:
    names = run.manifest.nodes
    reached_s: defaultdict[tuple[int, int], defaultdict[tuple[int, int], float]] = defaultdict()
    victims: defaultdict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
    senders: Counter[tuple[int, int]] = Counter()
    for origin in (origin for record in roce_records(run) for origin in record.origins):
        for a, b, time_s in origin.reached:
            reached_s.setdefault(origin.ends, defaultdict(float))[a, b] += time_s
        victims[origin.ends].update(origin.victims)
        senders[origin.ends] = max(senders[origin.ends], origin.senders)
    rows: list[PauseSource] = [
        {
            "port": [names[node] for node in ends],
            "senders": senders[ends],
            "paused_s": sum(by_port.values()),
            "reached": [
                {"port": [names[a], names[b]], "paused_s": time_s}
                for (a, b), time_s in sorted(by_port.items(), key=lambda each: -each[1])
            ],
            "victims": [list(pair) for pair in sorted(victims[ends])],
            "worst_victim": _worst_victim(run, victims[ends]),
        }
        for ends, by_port in reached_s.items()
    ]
    return sorted(rows, key=lambda row: -row["paused_s"])[:_LISTED]


def roce_summary(run: "Run") -> RoceSummary | None:
    """The summary's `roce`, or None under TCP."""
    if "kind" not in run.manifest.transport:
        return None
    records = roce_records(run)
    sent_bytes = sum(each.sent_bytes for each in records)
    lost_bytes = sum(each.lost_bytes for each in records)
    return {
        "pauses": sum(record.pauses for record in records),
        "paused_s": sum(record.paused_s for record in records),
        "marks": sum(record.marks for record in records),
        "cnps": sum(record.cnps for record in records),
        "timeouts": sum(record.timeouts for record in records),
        "packet_hops": sum(record.packet_hops for record in records),
        "trims": sum(record.trims for record in records),
        "peak_queue_bytes": max((record.peak_queue_bytes for record in records), default=0),
        "lowest_rate_bps": lowest_rate_bps(records),
        "lowest_window_bytes": lowest_window_bytes(records),
        "delivered": 1 - lost_bytes / sent_bytes if sent_bytes else 1.0,
        "origins": _origins(run),
    }
