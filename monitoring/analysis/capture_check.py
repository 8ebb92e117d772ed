"""Compares the flows that packet captures saw with the ranks' own timing of them."""

from collections import defaultdict
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from stepwire.monitoring.run_folder.schema import Capture, CapturedFlow, Flow
from stepwire.results.run import (
    CaptureSummary,
)

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run


class Captured(NamedTuple):
    link: str
    iteration: int
    src: int
    dst: int
    bytes: int
    start_s: float
    end_s: float
    fct_s: float
    at_receiver: bool  # otherwise it had further to go
    retransmissions: int
    reordered: int
    flow_id: str | None
    rank_fct_s: float | None


def captured_rows(run: "Run") -> list[Captured]:
    """Each captured flow. A pair's flows are matched to the ranks' in order of their ends, where the counts agree."""
    seen: dict[tuple[int, int, int, int], list[CapturedFlow]] = defaultdict(list)
    timed: dict[tuple[int, int, int], list[Flow]] = defaultdict(list)
    for each in run.records(CapturedFlow):
        seen[each.capture, each.iteration, each.src, each.dst].append(each)
    for flow in sorted(run.flows if seen else (), key=lambda flow: flow.end_s):
        timed[flow.iteration, run.planned[flow.flow_id].src, run.planned[flow.flow_id].dst].append(flow)
    rows = []
    for (number, iteration, src, dst), flows in seen.items():
        capture = run.records(Capture)[number]
        own = timed[iteration, src, dst]
        link = _name(run, capture)
        last = dst in (capture.a, capture.b)
        for each, match in zip(flows, own if len(own) == len(flows) else [None] * len(flows), strict=True):
            row = Captured(
                link=link,
                iteration=iteration,
                src=src,
                dst=dst,
                bytes=each.bytes,
                start_s=each.start_s,
                end_s=each.end_s,
                fct_s=each.end_s - each.start_s,
                at_receiver=last,
                retransmissions=each.retransmissions,
                reordered=each.reordered,
                flow_id=match.flow_id if match else None,
                rank_fct_s=match.fct_s if match else None,
            )
            rows.append(row)
    return sorted(rows, key=lambda row: row.end_s)


def _name(run: "Run", capture: Capture) -> str:
    return f"{run.manifest.nodes[capture.a]} - {run.manifest.nodes[capture.b]}"


def capture_summaries(run: "Run") -> list[CaptureSummary]:
    rows = captured_rows(run)
    summaries: list[CaptureSummary] = []
    for capture in run.records(Capture):
        own = [row for row in rows if row.link == _name(run, capture)]
        differences = [row.fct_s / row.rank_fct_s - 1 for row in own if row.at_receiver and row.rank_fct_s]
        summaries.append(
            {
                "link": _name(run, capture),
                "file": capture.file,
                "missed_frames": capture.missed,
                "flows": len(own),
                "retransmissions": sum(row.retransmissions for row in own),
                "reordered": sum(row.reordered for row in own),
                "compared": len(differences),
                "median_difference": median(differences) if differences else None,
                "largest_difference": max(differences, key=abs, default=None),
            }
        )
    return summaries
