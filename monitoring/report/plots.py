"""The report's plots, as inline SVG."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stepwire.monitoring.comparison import MODEL_TITLES
from stepwire.monitoring.reader import Run
from stepwire.monitoring.report.drawing import MEASURED, MODELS, SERIES, svg, time_unit
from stepwire.monitoring.schema import Incident, Iteration, Queues, Switching
from stepwire.monitoring.summary import completed_fcts_s
from stepwire.monitoring.tables import loss_curve

_STATES = {"switching": "#c4c9ce", "switching, traffic waits": "#d55e00", "up": MEASURED}
_CIRCUIT_ROWS = 16
_SIZES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1))


def _iterations(axes: Axes, run: Run) -> None:
    times_s = [record.time_s for record in run.iterations]
    predicted_s = {name: model["iteration_time_s"] for name, model in run.manifest.predicted.items()}
    largest_s = max(
        [*times_s, *predicted_s.values(), *run.manifest.predicted.get("flow", {}).get("iteration_times_s", ())]
    )
    unit, unit_s = time_unit(largest_s)
    axes.plot(np.array(times_s) / unit_s, "o", color=MEASURED, label="measured", zorder=3)
    for name, time_s in predicted_s.items():
        colour, dashes = MODELS[name]
        each_s = run.manifest.predicted[name].get("iteration_times_s") or [time_s] * len(times_s)
        edges, label = np.arange(len(each_s) + 1) - 0.5, f"{MODEL_TITLES[name]} (predicted)"
        axes.stairs(
            np.array(each_s) / unit_s, edges, baseline=None, color=colour, linestyle=dashes, lw=1.5, label=label
        )
    axes.set(xlabel="iteration", ylabel=f"iteration time ({unit})")
    axes.set(xlim=(-0.5, len(times_s) - 0.5), ylim=(0, 1.15 * largest_s / unit_s))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _fcts(axes: Axes, run: Run) -> None:
    measured_s = completed_fcts_s(run)
    predicted_s = [flow.predicted_fct_s for flow in run.planned.values() if flow.predicted_fct_s]
    largest_s = max(measured_s + predicted_s)
    unit, unit_s = time_unit(largest_s)
    shares = np.linspace(0, 1, 501)  # enough for the eye, however many flows there are
    curves = (
        (measured_s, "measured", MEASURED, "-"),
        (predicted_s, "flow model (predicted)", *MODELS["flow"]),
    )
    for fcts_s, label, colour, dashes in curves:
        if fcts_s:
            points = np.quantile(fcts_s, shares, method="inverted_cdf") / unit_s
            axes.step(points, shares, where="post", color=colour, linestyle=dashes, label=label)
    axes.set(xlabel=f"flow completion time ({unit})", ylabel="share of flows")
    axes.set(xlim=(0, 1.05 * largest_s / unit_s), ylim=(0, 1.02))


def _circuit_bars(run: Run) -> list[tuple[str, tuple[int, int], float, float]]:
    """Each circuit's states over the first measured iteration, with times from its start."""
    shown, last = run.iterations[0], run.iterations[-1]
    bars = [("up", (a, b), shown.start_s, shown.end_s) for a, b, _ in run.manifest.fixed_circuits]
    removed_s: dict[tuple[int, int], float] = {}
    for each in sorted(run.records(Switching), key=lambda each: -each.start_s):
        # No record says when the run's last circuits went, so they are drawn for as long as they were needed.
        needed = (span.end_s for span in run.spans if (span.iteration, span.task) == (each.iteration, each.task))
        known_s = max(needed, default=last.end_s) if each.iteration == shown.iteration == last.iteration else last.end_s
        times_s = each.start_s, each.end_s - each.stall_s, each.end_s
        for pair in ((a, b) for a, b, _ in each.circuits):
            ends_s = (*times_s[1:], removed_s.get(pair, known_s))
            bars += [(state, pair, start, end) for state, start, end in zip(_STATES, times_s, ends_s, strict=True)]
        removed_s |= dict.fromkeys(each.removed, each.start_s)
    inside = (bar for bar in bars if bar[3] > shown.start_s and bar[2] < shown.end_s)
    return [(state, pair, start_s - shown.start_s, end_s - shown.start_s) for state, pair, start_s, end_s in inside]


def _circuits(axes: Axes, run: Run) -> None:
    bars, time_s = _circuit_bars(run), run.iterations[0].time_s
    unit, unit_s = time_unit(time_s)
    pairs = sorted({pair for _, pair, *_ in bars})
    rows = pairs[:_CIRCUIT_ROWS]
    for state, colour in _STATES.items():
        if drawn := [(rows.index(pair), start, end) for its, pair, start, end in bars if its == state and pair in rows]:
            at, starts, ends = np.array(drawn).T
            axes.barh(at, (ends - starts) / unit_s, 0.7, starts / unit_s, color=colour, label=state)
    axes.set_yticks(range(len(rows)), [f"{a}–{b}" for a, b in rows])
    some = f" ({len(rows)} of {len(pairs)})" if rows != pairs else ""
    axes.set(xlabel=f"time into iteration 0 ({unit})", ylabel=f"circuit between ranks{some}")
    axes.set(xlim=(0, time_s / unit_s), ylim=(len(rows) - 0.5, -0.5))


def _queues(axes: Axes, run: Run) -> None:
    """In the slowest iteration, with the events that began or ended in it."""
    shown, queues = _slowest_queues(run)[0]
    unit, unit_s = time_unit(shown.time_s)
    size, size_bytes = next(each for each in _SIZES if max(map(max, queues.bytes)) >= each[1])
    for hop, depths, colour in zip(queues.hops, queues.bytes, SERIES, strict=False):
        times = (np.array(queues.times_s) - shown.start_s) / unit_s
        axes.plot(times, np.array(depths) / size_bytes, color=colour, label=" " + " → ".join(run.hop_ends(hop))[:32])
    for number, at_s in enumerate({each.at_s for each in run.records(Incident) if each.iteration == shown.iteration}):
        axes.axvline((at_s - shown.start_s) / unit_s, color="#555", linestyle=":", label=None if number else "event")
    axes.set(xlabel=f"time into iteration {shown.iteration} ({unit})", ylabel=f"queue ({size})")
    axes.set(xlim=(0, shown.time_s / unit_s), ylim=(0, None))


def _slowest_queues(run: Run) -> list[tuple[Iteration, Queues]]:
    slowest = sorted(run.iterations, key=lambda record: -record.time_s)[:1]
    return [(shown, each) for shown in slowest for each in run.records(Queues) if each.iteration == shown.iteration]


def _chunk_bars(run: Run) -> list[tuple[tuple[int, str, str], float, float]]:
    """For the lowest rank that has chunks, in the first measured iteration: each step that it sends.

    A step has its level from its send call, or from the arrival of the step before it there, until it arrives.
    """
    shown, bars, free_s = run.iterations[0], [], dict[str, float]()
    planned = [(flow, run.planned[flow.flow_id]) for flow in run.flows if flow.iteration == shown.iteration]
    rank = min((plan.src for _, plan in planned if plan.stage), default=None)
    for flow, plan in sorted(planned, key=lambda each: each[0].end_s):
        if plan.stage and plan.src == rank:
            start_s, free_s[plan.stage[1]] = max(flow.start_s, free_s.get(plan.stage[1], 0.0)), flow.end_s
            bars.append((plan.stage, start_s - shown.start_s, flow.end_s - shown.start_s))
    return bars


def _chunks(axes: Axes, run: Run) -> None:
    bars, time_s = _chunk_bars(run), run.iterations[0].time_s
    unit, unit_s = time_unit(time_s)
    rows = [level.name for level in run.manifest.levels if any(stage[1] == level.name for stage, *_ in bars)]
    for op, alpha in (("reduce_scatter", 1.0), ("all_gather", 0.45)):
        if drawn := [(rows.index(level), chunk, a, b) for (chunk, level, its), a, b in bars if its == op]:
            at, chunks, starts, ends = np.array(drawn).T
            colours = [SERIES[int(chunk) % len(SERIES)] for chunk in chunks]
            axes.barh(at, (ends - starts) / unit_s, 0.7, starts / unit_s, color=colours, alpha=alpha, linewidth=0)
            axes.fill_between([], [], color="#333", alpha=alpha, linewidth=0, label=op.replace("_", "-"))
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=f"time into iteration 0 ({unit}), on one rank; neighbouring chunks differ in colour")
    axes.set(xlim=(0, time_s / unit_s), ylim=(len(rows) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def _losses(axes: Axes, run: Run) -> None:
    points = [(time_s, loss) for number, time_s, loss in loss_curve(run) if number >= -1]
    unit, unit_s = time_unit(points[-1][0])
    times_s, losses = np.array(points, dtype=float).T
    axes.plot(times_s / unit_s, losses, ".-", color=MEASURED)
    axes.set(xlabel=f"time trained after warm-up ({unit})", ylabel="loss", xlim=(0, None))


def plots(run: Run) -> list[str]:
    switched, chunked = (_circuit_bars(run), _chunk_bars(run)) if run.iterations else ([], [])
    drawn = (
        (_iterations, run.iterations),
        (_fcts, completed_fcts_s(run)),
        (_losses, run.iterations and loss_curve(run)),
        (_circuits, switched),
        (_queues, _slowest_queues(run)),
    )
    wide = [svg(partial(_chunks, run=run), 9.8, 2.6)] if chunked else []
    return [svg(partial(draw, run=run)) for draw, data in drawn if data] + wide
