"""What RoCE's NICs and switches counted, over a run's measured iterations."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from stepwire.monitoring.run_folder.schema import Roce

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run

_TOTALS = ("pauses", "paused_s", "marks", "cnps", "timeouts", "packet_hops")
_LISTED = 8


def roce_records(run: "Run") -> list[Roce]:
    whole = {record.iteration for record in run.iterations}
    return [record for record in run.records(Roce) if record.iteration in whole]


def port_rows(run: "Run") -> list[dict[str, Any]]:
    """Each port that was paused or marked packets, with the longest paused first."""
    names = run.manifest.nodes
    rows: dict[tuple[int, int], dict[str, Any]] = {}
    for port in (port for record in roce_records(run) for port in record.ports):
        blank = {"src": names[port.ends[0]], "dst": names[port.ends[1]], "pauses": 0, "paused_s": 0.0, "marks": 0}
        row = rows.setdefault(port.ends, blank | {"peak_queue_bytes": 0})
        row |= {key: row[key] + getattr(port, key) for key in ("pauses", "paused_s", "marks")}
        row["peak_queue_bytes"] = max(row["peak_queue_bytes"], port.peak_queue_bytes)
    return sorted(rows.values(), key=lambda row: (-row["paused_s"], -row["marks"]))


def _origins(run: "Run") -> list[dict[str, Any]]:
    names = run.manifest.nodes
    reached_s: defaultdict[tuple[int, int], defaultdict[tuple[int, int], float]] = defaultdict()
    victims: defaultdict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
    senders: Counter[tuple[int, int]] = Counter()
    for origin in (origin for record in roce_records(run) for origin in record.origins):
        for a, b, time_s in origin.reached:
            reached_s.setdefault(origin.ends, defaultdict(float))[a, b] += time_s
        victims[origin.ends].update(origin.victims)
        senders[origin.ends] = max(senders[origin.ends], origin.senders)
    rows: list[dict[str, Any]] = [
        {
            "port": [names[node] for node in ends],
            "senders": senders[ends],
            "paused_s": sum(by_port.values()),
            "reached": [
                {"port": [names[a], names[b]], "paused_s": time_s}
                for (a, b), time_s in sorted(by_port.items(), key=lambda each: -each[1])
            ],
            "victims": [list(pair) for pair in sorted(victims[ends])],
        }
        for ends, by_port in reached_s.items()
    ]
    return sorted(rows, key=lambda row: -row["paused_s"])[:_LISTED]


def roce_summary(run: "Run") -> dict[str, Any] | None:
    """The summary's `roce`, or None under TCP."""
    if "may_drop" not in run.manifest.transport:
        return None
    records = roce_records(run)
    rates_bps = (rate for record in records for pair in record.rates for rate in pair.rates_bps if rate)
    sent_bytes = sum(each.sent_bytes for each in records)
    lost_bytes = sum(each.lost_bytes for each in records)
    return {key: sum(getattr(record, key) for record in records) for key in _TOTALS} | {
        "peak_queue_bytes": max((record.peak_queue_bytes for record in records), default=0),
        "lowest_rate_bps": min(rates_bps, default=None),
        "delivered": 1 - lost_bytes / sent_bytes if sent_bytes else 1.0,
        "origins": _origins(run),
    }
