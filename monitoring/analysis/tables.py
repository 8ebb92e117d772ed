"""A run's CSV files. Warm-up is left out of all but the losses."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import accumulate
from typing import NamedTuple

from stepwire.monitoring.analysis.capture_check import Captured, captured_rows
from stepwire.monitoring.analysis.jobs import JobIteration, job_iterations
from stepwire.monitoring.analysis.roce import lowest, port_rows, roce_records
from stepwire.monitoring.analysis.summary import breakdowns, compute_times_s
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Iteration, Loss, Span, Switching

Rows = Iterator[Sequence[object]]


class LinkUse(NamedTuple):
    """One direction of a link, over the measured iterations."""

    src: str
    dst: str
    tier: str
    rate_bps: float
    planned_bytes: int
    bytes: int
    utilisation: float
    drops: int
    peak_queue_bytes: int | None
    mean_queue_bytes: int | None


def link_uses(run: Run) -> list[LinkUse]:
    iterations = run.iterations
    uses = []
    total_s = sum(record.time_s for record in iterations)
    sampled = [record for record in iterations if record.peak_queue_bytes]
    sampled_s = sum(record.time_s for record in sampled)
    for hop, planned_bytes in enumerate(run.manifest.planned_bytes if iterations else ()):
        link = run.manifest.links[hop // 2]
        carried = sum(record.link_bytes[hop] for record in iterations)
        utilisation = 8 * carried / (link.rate_bps * total_s)
        drops = sum(record.link_drops[hop] for record in iterations)
        planned = planned_bytes * len(iterations)
        peak = max((record.peak_queue_bytes[hop] for record in sampled), default=None)
        mean = round(sum(r.mean_queue_bytes[hop] * r.time_s for r in sampled) / sampled_s) if sampled else None
        src, dst = run.hop_ends(hop)
        use = LinkUse(
            src=src,
            dst=dst,
            tier=link.tier,
            rate_bps=link.rate_bps,
            planned_bytes=planned,
            bytes=carried,
            utilisation=utilisation,
            drops=drops,
            peak_queue_bytes=peak,
            mean_queue_bytes=mean,
        )
        uses.append(use)
    return uses


def _links(run: Run) -> Rows:
    yield LinkUse._fields
    yield from link_uses(run)


def _flows(run: Run) -> Rows:
    yield (
        *("flow_id", "iteration", "collective", "src", "dst", "bytes", "start_s", "end_s", "fct_s"),
        *("ideal_fct_s", "slowdown", "predicted_fct_s", "late_s", "job", "chunk", "level", "delivered"),
    )
    for flow in sorted(run.flows, key=lambda flow: flow.start_s):
        plan = run.planned[flow.flow_id]
        what = flow.flow_id, flow.iteration, run.manifest.tasks[plan.task].name, plan.src, plan.dst, plan.bytes
        beside = plan.ideal_fct_s, flow.fct_s / plan.ideal_fct_s, plan.predicted_in(flow.iteration), flow.late_s
        job = run.manifest.jobs[run.manifest.tasks[plan.task].job].name if run.manifest.jobs else None
        yield (
            *what,
            flow.start_s,
            flow.end_s,
            flow.fct_s,
            *beside,
            job,
            *(plan.stage or (None, None))[:2],
            flow.delivered,
        )


_PART_COLUMNS = ("switching", "tp", "ep", "dp", "sync", "other", "pp", "bubble", "cp")  # new ones go last


def _iterations(run: Run) -> Rows:
    yield (
        *("iteration", "start_s", "end_s", "iteration_time_s", "compute_time_s", "exposed_comm_time_s"),
        *(f"{part}_s" for part in _PART_COLUMNS),
    )
    computed_s = compute_times_s(run)
    for record, parts_s in zip(run.iterations, breakdowns(run), strict=True):
        compute_s = computed_s[record.iteration]
        times_s = record.start_s, record.end_s, record.time_s, compute_s, record.time_s - compute_s
        yield record.iteration, *times_s, *(parts_s[part] for part in _PART_COLUMNS)


def loss_curve(run: Run) -> list[tuple[int, float, float | None]]:
    """Each iteration, with the training time up to its end and its loss.

    Warm-up trains too, but its time is left out.
    """
    losses = {each.iteration: each.loss for each in run.records(Loss)}
    records = run.records(Iteration)
    elapsed_s = accumulate(record.time_s if record.iteration >= 0 else 0.0 for record in records)
    rows = zip((record.iteration for record in records), elapsed_s, strict=True)
    return [(number, time_s, losses[number]) for number, time_s in rows if number in losses]


def _losses(run: Run) -> Rows:
    yield "iteration", "time_s", "loss"
    yield from loss_curve(run)


class CollectiveTime(NamedTuple):
    iteration: int
    task: int
    group: int
    start_s: float
    end_s: float


def _timed_send(run: Run, index: int) -> bool:
    before = run.manifest.tasks[max(index - 1, 0)]
    task = run.manifest.tasks[index]
    return task.op == "send" and before.idle and before.turn >= 0


def collective_times(run: Run) -> Iterator[CollectiveTime]:
    """Each collective's time on each group, from the group's first start to its last end."""
    spans: dict[tuple[int, int], dict[int, Span]] = defaultdict(dict)
    for span in run.spans:
        spans[span.iteration, span.task][span.rank] = span
    for (iteration, index), by_rank in sorted(spans.items()):
        task = run.manifest.tasks[index]
        for number, group in enumerate(task.groups if task.op != "compute" else ()):
            if all(rank in by_rank for rank in group):
                # In a pipeline, or for a flow that starts later, the receiver is ready long before the sender.
                starters = group[:1] if task.parallelism == "pp" or _timed_send(run, index) else group
                start_s = min(by_rank[r].start_s for r in starters)
                end_s = max(by_rank[r].end_s for r in group)
                yield CollectiveTime(iteration, index, number, start_s, end_s)


def _collectives(run: Run) -> Rows:
    yield (
        *("iteration", "collective", "op", "algorithm", "group", "ranks", "bytes"),
        *("start_s", "end_s", "time_s", "parallelism", "members"),
    )
    for iteration, index, number, start_s, end_s in collective_times(run):
        task = run.manifest.tasks[index]
        group = task.groups[number]
        what = iteration, task.name, task.op, task.algorithm, number, len(group), task.size_bytes
        yield *what, start_s, end_s, end_s - start_s, task.parallelism, " ".join(map(str, group))


def _switchings(run: Run) -> Rows:
    yield "iteration", "collective", "circuits", "start_s", "end_s", "duration_s", "stall_s", "late_s"
    for each in run.records(Switching):
        if each.iteration >= 0:
            name = "" if each.task is None else run.manifest.tasks[each.task].name
            circuits = " ".join(f"gpu{a}-gpu{b}x{width}" for a, b, width in each.circuits)
            yield each.iteration, name, circuits, each.start_s, each.end_s, each.duration_s, each.stall_s, each.late_s


def _jobs(run: Run) -> Rows:
    yield JobIteration._fields
    yield from job_iterations(run)


def _captured(run: Run) -> Rows:
    yield Captured._fields
    yield from captured_rows(run)


def _roce_ports(run: Run) -> Rows:
    yield "src", "dst", "pauses", "paused_s", "marks", "peak_queue_bytes", "trims"
    yield from map(astuple, port_rows(run))


def _roce_samples(run: Run) -> Rows:
    counts = "pauses", "paused_s", "marks", "cnps"
    yield "iteration", "time_s", *counts, "lowest_rate_bps", "trims", "lowest_window_bytes"
    for record in roce_records(run):
        for place, time_s in enumerate(record.times_s):
            totals = (record.series[key][place] for key in counts)
            rate_bps = lowest(pair.rates_bps[place] for pair in record.rates)
            trims = record.series["trims"][place] if record.trims else 0
            window_bytes = lowest(pair.windows_bytes[place] for pair in record.rates if pair.windows_bytes)
            yield record.iteration, time_s, *totals, rate_bps, trims, window_bytes


ROCE_TABLES: dict[str, Callable[[Run], Rows]] = {"roce_ports.csv": _roce_ports, "roce.csv": _roce_samples}
TABLES: dict[str, Callable[[Run], Rows]] = {
    "flows.csv": _flows,
    "iterations.csv": _iterations,
    "collectives.csv": _collectives,
    "links.csv": _links,
    "switchings.csv": _switchings,
    "jobs.csv": _jobs,
    "losses.csv": _losses,
    "captured.csv": _captured,
}


def _as_text(cell: object) -> object:
    """Quote a cell that a spreadsheet would otherwise evaluate as a formula. A list of sentences is one cell."""
    if isinstance(cell, list):
        cell = " ".join(cell)
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def mappings_to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    return to_csv(iter([list(rows[0]), *(list(row.values()) for row in rows)]))


def to_csv(rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()
