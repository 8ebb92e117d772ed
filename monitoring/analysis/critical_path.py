"""A run's critical path, added up by cause, by collective and by link, as a mean over its iterations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING, TypeVar

from stepwire.monitoring.analysis.breakdown import busiest_ranks_periods, stalls_in
from stepwire.monitoring.analysis.critical_chain import Piece, critical_chain
from stepwire.monitoring.analysis.iteration_records import IterationRecords, each_iteration
from stepwire.monitoring.run_folder.schema import TaskInfo
from stepwire.results.critical_path import CAUSES, Cause, CriticalPath

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run

_LISTED = 12
_NEGLIGIBLE = 1e-4  # of an iteration
_Key = TypeVar("_Key")


def kind_of(task: TaskInfo) -> str:
    """Collectives of one kind of parallelism and one operation count as one."""
    return f"{task.parallelism} {task.op}" if task.parallelism else task.name


def _link_of(records: IterationRecords, piece: Piece) -> tuple[str, str] | None:
    """Delay belongs to a path's longest link, sending to its slowest, and queueing to its busiest.

    Where a window cannot fill the path, the wait for it is a matter of round trips, and so the longest link's.
    """
    run = records.run
    flow = piece.flow
    if flow is None or piece.cause == "software_s":
        return None
    if not flow.hops:  # the earliest run folders name only the slowest
        return (run.manifest.nodes[flow.slowest[0]], run.manifest.nodes[flow.slowest[1]]) if flow.slowest else None

    window_bytes = records.tasks[piece.task].window_bytes or inf
    round_trip_bytes = 2 * (flow.delay_s or 0.0) * min(run.manifest.links[hop // 2].rate_bps for hop in flow.hops) / 8
    cause = "delay_s" if piece.cause == "queueing_s" and window_bytes < round_trip_bytes else piece.cause

    def rank(hop: int) -> tuple[float, float]:
        link = run.manifest.links[hop // 2]
        load = records.record.link_bytes[hop] / link.rate_bps
        firsts = {"delay_s": link.delay_s, "sending_s": -link.rate_bps, "switching_s": link.tier == "circuit"}
        return firsts.get(cause, load), load

    return run.hop_ends(max(flow.hops, key=rank))


def _during_the_bubble(records: IterationRecords, pieces: Sequence[Piece]) -> Iterator[tuple[Cause, float]]:
    record = records.record
    stalls = stalls_in(records.run, record.iteration)
    periods = busiest_ranks_periods(records.tasks, records.spans, stalls, record.start_s, record.end_s)
    place = 0
    for start_s, end_s in ((start_s, end_s) for part, start_s, end_s in periods if part == "bubble"):
        while place < len(pieces) and pieces[place].start_s < end_s:
            piece = pieces[place]
            yield piece.cause, max(min(piece.end_s, end_s) - max(piece.start_s, start_s), 0.0)
            if piece.end_s > end_s:
                break
            place += 1


def _largest(times_s: dict[_Key, float], total_s: float) -> list[tuple[_Key, float]]:
    worth_listing = (each for each in times_s.items() if each[1] > _NEGLIGIBLE * total_s)
    return sorted(worth_listing, key=lambda each: -each[1])[:_LISTED]


def critical_path(run: "Run") -> CriticalPath | None:
    """None until an iteration has ended."""
    iterations = [records for records in each_iteration(run) if records.spans]
    if not iterations:
        return None
    by_cause = dict.fromkeys(CAUSES, 0.0)
    in_the_bubble = dict.fromkeys(CAUSES, 0.0)
    by_collective: defaultdict[str, float] = defaultdict(float)
    by_link: defaultdict[tuple[str, str], float] = defaultdict(float)
    inside_gloo_s = 0.0
    for records in iterations:
        pieces = critical_chain(records)
        for piece in pieces:
            time_s = (piece.end_s - piece.start_s) / len(iterations)
            task = records.tasks[piece.task]
            by_cause[piece.cause] += time_s
            if task.op != "compute":
                by_collective[kind_of(task)] += time_s
            if link := _link_of(records, piece):
                by_link[link] += time_s
            elif piece.cause == "sending_s" and task.algorithm == "gloo" and not task.stands_for_s:
                inside_gloo_s += time_s
        if any(task.parallelism == "pp" for task in records.tasks):
            for cause, time_s in _during_the_bubble(records, pieces):
                in_the_bubble[cause] += time_s / len(iterations)
    total_s = sum(by_cause.values())
    path: CriticalPath = {
        "compute_s": by_cause["compute_s"],
        "sending_s": by_cause["sending_s"],
        "queueing_s": by_cause["queueing_s"],
        "delay_s": by_cause["delay_s"],
        "switching_s": by_cause["switching_s"],
        "software_s": by_cause["software_s"],
        "collectives": [{"name": name, "time_s": time_s} for name, time_s in _largest(by_collective, total_s)],
        "links": [{"link": list(link), "time_s": time_s} for link, time_s in _largest(by_link, total_s)],
    }
    if any(in_the_bubble.values()):
        path["bubble"] = in_the_bubble
    if inside_gloo_s:
        path["inside_gloo_s"] = inside_gloo_s
    return path
