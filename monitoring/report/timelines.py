"""Plots of one iteration over time: its ranks, its circuits and its chunks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.analysis.activities import NONE, Activities, Activity
from stepwire.monitoring.analysis.critical_chain import critical_chain
from stepwire.monitoring.analysis.fabric_states import CIRCUIT_CONDITIONS, Mark, marks_in
from stepwire.monitoring.analysis.iteration_records import each_iteration, shown_iteration
from stepwire.monitoring.report.drawing import CONDITION_COLOURS, PART_COLOURS, SERIES, Data
from stepwire.monitoring.report.link_plots import over_an_iteration
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import TaskInfo
from stepwire.monitoring.views.comparison import PART_TITLES

# Each kind of bar's title and colour.
KINDS = {part: (title, PART_COLOURS[part]) for part, title in PART_TITLES.items() if part != "bubble"} | {
    "switching": ("waits for a circuit", PART_COLOURS["switching"]),
    "waiting": ("waits for another rank", PART_COLOURS["bubble"]),
    "software": ("software", "#6b747c"),
    "idle": ("finished, or not due", "#eef0f2"),
}
_LANES = {"state": (-0.42, 0.54), "collectives": (0.18, 0.24)}  # each one's top and height, in rows
_CIRCUIT_ROWS = 16
_NAMED_RANKS = 64
_RESOLUTION = 2000  # parts of an iteration


def kind_of(activity: Activity, tasks: Sequence[TaskInfo]) -> str:
    if activity.state == "communication":
        return tasks[activity.task].parallelism or "other"
    return "idle" if activity.state == "done" else activity.state


def ranks_height(run: Run) -> float:
    """In inches. Rows get thinner as there are more."""
    count = run.manifest.ranks
    return 1.4 + min(0.26 * count, max(0.16 * min(count, _NAMED_RANKS), 0.04 * count, 4.2))


def _joined(activities: Iterable[Activity], tasks: Sequence[TaskInfo], gap_s: float) -> dict[str, list[list[float]]]:
    """By kind, with bars joined where they are too close to tell apart."""
    bars: dict[str, list[list[float]]] = defaultdict(list)
    for activity in sorted(activities):
        own = bars[kind_of(activity, tasks)]
        if own and activity.start_s <= own[-1][1] + gap_s:
            own[-1][1] = max(own[-1][1], activity.end_s)
        else:
            own.append([activity.start_s, activity.end_s])
    return bars


def ranks(axes: Axes, run: Run) -> Data:
    """Plot what each rank does or waits for, with its collectives underneath."""
    shown = shown_iteration(run)
    (records,) = each_iteration(run, [shown])
    activities = Activities(records)
    unit_s = over_an_iteration(axes, run, shown)
    order = activities.rank_order()
    data: list[Sequence[object]] = [("rank", "lane", "start_s", "end_s", "state", "task", "peer")]
    labelled = set()
    for row, rank in enumerate(order):
        for lane, own in zip(_LANES, (activities.states(rank), list(activities.transfers(rank))), strict=True):
            top, height = _LANES[lane]
            for kind, bars in _joined(own, records.tasks, shown.time_s / _RESOLUTION).items():
                title, colour = KINDS[kind]
                extents = [((start_s - shown.start_s) / unit_s, (end_s - start_s) / unit_s) for start_s, end_s in bars]
                axes.broken_barh(
                    extents, (row + top, height), facecolors=colour, label=None if kind in labelled else title
                )
                labelled.add(kind)
            for start_s, end_s, state, task, peer in own:
                name = None if task == NONE else records.tasks[task].name
                other = run.whole_rank(peer) if 0 <= peer < len(order) else None
                data.append(
                    (run.whole_rank(rank), lane, start_s - shown.start_s, end_s - shown.start_s, state, name, other)
                )
    row_of = {rank: row for row, rank in enumerate(order)}
    pieces = [piece for piece in critical_chain(records) if piece.rank in row_of]
    times = [(time_s - shown.start_s) / unit_s for piece in pieces for time_s in (piece.start_s, piece.end_s)]
    axes.plot(
        times, np.repeat([row_of[piece.rank] - 0.15 for piece in pieces], 2), color="#c1121f", label="critical path"
    )
    named = range(0, len(order), -(-len(order) // _NAMED_RANKS))
    axes.set_yticks(named, [str(run.whole_rank(order[row])) for row in named])
    axes.set(ylabel="rank", ylim=(len(order) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    return data


def circuit_bars(run: Run) -> list[Mark]:
    return [mark for mark in marks_in(run, shown_iteration(run)) if mark.condition in CIRCUIT_CONDITIONS]


def circuits(axes: Axes, run: Run) -> Data:
    bars = circuit_bars(run)
    unit_s = over_an_iteration(axes, run, shown_iteration(run))
    pairs = sorted({bar.ends for bar in bars})
    rows = pairs[:_CIRCUIT_ROWS]
    extents = defaultdict(list)
    for condition, pair, start_s, end_s in bars:
        extents[condition, pair].append((start_s / unit_s, (end_s - start_s) / unit_s))
    for condition in CIRCUIT_CONDITIONS:
        used = [row for row, pair in enumerate(rows) if extents[condition, pair]]
        for row in used:
            style = {"facecolors": CONDITION_COLOURS[condition], "label": condition if row == used[0] else None}
            axes.broken_barh(extents[condition, rows[row]], (row - 0.35, 0.7), **style)  # type: ignore[arg-type]
    axes.set_yticks(range(len(rows)), [f"{run.whole_rank(a)} and {run.whole_rank(b)}" for a, b in rows])
    some = f" ({len(rows)} of {len(pairs)})" if rows != pairs else ""
    axes.set(ylabel=f"circuit between ranks{some}", ylim=(len(rows) - 0.5, -0.5))
    drawn = (
        (*map(run.whole_rank, bar.ends), bar.condition, bar.start_s, bar.end_s) for bar in bars if bar.ends in rows
    )
    return [("a", "b", "condition", "start_s", "end_s"), *drawn]


def chunk_bars(run: Run) -> list[tuple[tuple[int, str, str], float, float]]:
    """Each step that the lowest rank with chunks sends in the iteration that is shown.

    A step occupies its level from its send call, or from the previous step's arrival, until it arrives.
    """
    shown = shown_iteration(run)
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


def chunks(axes: Axes, run: Run) -> Data:
    bars = chunk_bars(run)
    unit_s = over_an_iteration(axes, run, shown_iteration(run))
    rows = [level.name for level in run.manifest.levels if any(stage[1] == level.name for stage, *_ in bars)]
    for op, alpha in (("reduce_scatter", 1.0), ("all_gather", 0.45)):
        if drawn := [(rows.index(level), chunk, a, b) for (chunk, level, its), a, b in bars if its == op]:
            at, chunks, starts, ends = np.array(drawn).T
            colours = [SERIES[int(chunk) % len(SERIES)] for chunk in chunks]
            axes.barh(at, (ends - starts) / unit_s, 0.7, starts / unit_s, color=colours, alpha=alpha, linewidth=0)
            axes.fill_between([], [], color="#333", alpha=alpha, linewidth=0, label=op.replace("_", "-"))
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(visible=False, axis="y")
    return [("chunk", "level", "op", "start_s", "end_s"), *((*stage, start_s, end_s) for stage, start_s, end_s in bars)]
