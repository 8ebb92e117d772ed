"""Plots of one measured iteration over time: its ranks, its circuits and its chunks."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.analysis.breakdown import began_s
from stepwire.monitoring.report.drawing import MEASURED, PART_COLOURS, SERIES, time_unit
from stepwire.monitoring.report.link_plots import mark_events
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Incident, Iteration, Switching, TaskInfo
from stepwire.monitoring.views.comparison import PART_TITLES

_STATES = {"switching": "#c4c9ce", "switching, traffic waits": "#d55e00", "up": MEASURED}
_CIRCUIT_ROWS = 16
_NAMED_RANKS = 64
_AS_SLOW = 0.99  # of the longest compute
_DRAWING_ORDER = ("compute", "other", "sync", "dp", "ep", "cp", "tp", "pp")


def _shown(run: Run) -> Iteration:
    """The first measured iteration, or where there were events the slowest."""
    return max(run.iterations, key=lambda record: record.time_s) if run.records(Incident) else run.iterations[0]


def _periods(run: Run, iteration: int) -> Iterator[tuple[float, float, int, TaskInfo]]:
    """When each rank works on each task. A send call returns at once, so a sender is busy until its flow arrives."""
    tasks = run.manifest.tasks
    spans = [span for span in run.spans if span.iteration == iteration]
    starts_s = {(span.task, span.rank): span.start_s for span in spans}
    for span in spans:
        if not tasks[span.task].idle:
            yield began_s(tasks[span.task], span, starts_s), span.end_s, span.rank, tasks[span.task]
    for flow in run.flows:
        if flow.iteration == iteration:
            plan = run.planned[flow.flow_id]
            yield flow.start_s, flow.end_s, plan.src, tasks[plan.task]


def rank_order(run: Run) -> list[int]:
    """The first of the ranks that compute longest, and then all the others."""
    computed_s = [0.0] * run.manifest.ranks
    iteration = _shown(run).iteration
    for span in run.spans:
        if span.iteration == iteration and run.manifest.tasks[span.task].is_compute:
            computed_s[span.rank] += span.end_s - span.start_s
    longest_s = max(computed_s)
    slowest = next(rank for rank, time_s in enumerate(computed_s) if time_s >= _AS_SLOW * longest_s)
    return [slowest, *(rank for rank in range(run.manifest.ranks) if rank != slowest)]


def ranks_height(run: Run) -> float:
    """In inches. Rows get thinner as there are more."""
    count = run.manifest.ranks
    return 1.2 + min(0.26 * count, max(0.16 * min(count, _NAMED_RANKS), 0.04 * count, 4.2))


def ranks(axes: Axes, run: Run) -> None:
    """Plot each rank's compute, with its collectives underneath."""
    shown = _shown(run)
    unit, unit_s = time_unit(shown.time_s)
    rows = rank_order(run)
    row_of = {rank: row for row, rank in enumerate(rows)}
    bars: dict[tuple[str, int], list[list[float]]] = defaultdict(list)
    periods = (each for each in _periods(run, shown.iteration) if each[2] in row_of)
    for start_s, end_s, rank, task in sorted(periods, key=lambda each: each[0]):
        own = bars["compute" if task.op == "compute" else task.parallelism or "other", rank]
        if own and own[-1][0] <= start_s <= own[-1][1] + shown.time_s / 2000:  # too close to tell apart
            own[-1][1] = max(own[-1][1], end_s)
        elif start_s < end_s:
            own.append([start_s, end_s])
    labelled = set()
    for (part, rank), own in sorted(bars.items(), key=lambda item: _DRAWING_ORDER.index(item[0][0])):
        extents = [((a - shown.start_s) / unit_s, max(b - a, shown.time_s / 1000) / unit_s) for a, b in own]
        lane = (row_of[rank] - 0.4, 0.45) if part == "compute" else (row_of[rank] + 0.08, 0.3)
        label = None if part in labelled else PART_TITLES[part]
        axes.broken_barh(extents, lane, facecolors=PART_COLOURS[part], label=label)
        labelled.add(part)
    named = range(0, len(rows), -(-len(rows) // _NAMED_RANKS))
    axes.set_yticks(named, [str(rows[row]) for row in named])
    mark_events(axes, run, shown, unit_s)
    axes.set(
        xlabel=f"time into iteration {_shown(run).iteration} ({unit})", ylabel="rank", xlim=(0, shown.time_s / unit_s)
    )
    axes.set(ylim=(len(rows) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def circuit_bars(run: Run) -> list[tuple[str, tuple[int, int], float, float]]:
    """Each circuit's states over the iteration that is shown, with times from its start."""
    shown = _shown(run)
    last = run.iterations[-1]
    bars = [("up", (a, b), shown.start_s, shown.end_s) for a, b, _ in run.manifest.fixed_circuits]
    removed_s: dict[tuple[int, int], float] = {}
    # No record says when the run's last circuits went, so they are drawn for as long as they were needed.
    needed_until_s: dict[tuple[int, int | None], float] = {}
    for span in sorted(run.spans, key=lambda span: span.end_s):
        if span.iteration == shown.iteration == last.iteration:
            needed_until_s[span.iteration, span.task] = span.end_s
    for each in sorted(run.records(Switching), key=lambda each: -each.start_s):
        known_s = needed_until_s.get((each.iteration, each.task), last.end_s)
        times_s = each.start_s, each.end_s - each.stall_s, each.end_s
        for pair in ((a, b) for a, b, _ in each.circuits):
            ends_s = (*times_s[1:], removed_s.get(pair, known_s))
            bars += [(state, pair, start, end) for state, start, end in zip(_STATES, times_s, ends_s, strict=True)]
        removed_s |= dict.fromkeys(each.removed, each.start_s)
    inside = (bar for bar in bars if bar[3] > shown.start_s and bar[2] < shown.end_s)
    return [(state, pair, start_s - shown.start_s, end_s - shown.start_s) for state, pair, start_s, end_s in inside]


def circuits(axes: Axes, run: Run) -> None:
    bars = circuit_bars(run)
    time_s = _shown(run).time_s
    unit, unit_s = time_unit(time_s)
    pairs = sorted({pair for _, pair, *_ in bars})
    rows = pairs[:_CIRCUIT_ROWS]
    extents = defaultdict(list)
    for state, pair, start_s, end_s in bars:
        extents[state, pair].append((start_s / unit_s, (end_s - start_s) / unit_s))
    for state, colour in _STATES.items():
        used = [row for row, pair in enumerate(rows) if extents[state, pair]]
        for row in used:
            label = state if row == used[0] else None
            axes.broken_barh(extents[state, rows[row]], (row - 0.35, 0.7), facecolors=colour, label=label)
    axes.set_yticks(range(len(rows)), [f"{a}–{b}" for a, b in rows])
    some = f" ({len(rows)} of {len(pairs)})" if rows != pairs else ""
    axes.set(xlabel=f"time into iteration {_shown(run).iteration} ({unit})", ylabel=f"circuit between ranks{some}")
    axes.set(xlim=(0, time_s / unit_s), ylim=(len(rows) - 0.5, -0.5))


def chunk_bars(run: Run) -> list[tuple[tuple[int, str, str], float, float]]:
    """Each step that the lowest rank with chunks sends in the iteration that is shown.

    A step occupies its level from its send call, or from the previous step's arrival, until it arrives.
    """
    shown = _shown(run)
    bars = []
    free_s: dict[str, float] = {}
    planned = [(flow, run.planned[flow.flow_id]) for flow in run.flows if flow.iteration == shown.iteration]
    rank = min((plan.src for _, plan in planned if plan.stage), default=None)
    for flow, plan in sorted(planned, key=lambda each: each[0].end_s):
        if plan.stage and plan.src == rank:
            start_s = max(flow.start_s, free_s.get(plan.stage[1], 0.0))
            free_s[plan.stage[1]] = flow.end_s
            bars.append((plan.stage, start_s - shown.start_s, flow.end_s - shown.start_s))
    return bars


def chunks(axes: Axes, run: Run) -> None:
    bars = chunk_bars(run)
    time_s = _shown(run).time_s
    unit, unit_s = time_unit(time_s)
    rows = [level.name for level in run.manifest.levels if any(stage[1] == level.name for stage, *_ in bars)]
    for op, alpha in (("reduce_scatter", 1.0), ("all_gather", 0.45)):
        if drawn := [(rows.index(level), chunk, a, b) for (chunk, level, its), a, b in bars if its == op]:
            at, chunks, starts, ends = np.array(drawn).T
            colours = [SERIES[int(chunk) % len(SERIES)] for chunk in chunks]
            axes.barh(at, (ends - starts) / unit_s, 0.7, starts / unit_s, color=colours, alpha=alpha, linewidth=0)
            axes.fill_between([], [], color="#333", alpha=alpha, linewidth=0, label=op.replace("_", "-"))
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=f"time into iteration {_shown(run).iteration} ({unit})")
    axes.set(xlim=(0, time_s / unit_s), ylim=(len(rows) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
