"""The report's plots, as inline SVG."""

import io
from collections.abc import Callable

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stepwire.monitoring.reader import Run
from stepwire.monitoring.schema import Switching
from stepwire.monitoring.summary import MODEL_TITLES, completed_fcts_s

_MEASURED = "#0072b2"
_MODELS = {"alpha_beta": ("#009e73", ":"), "flow": ("#d55e00", "--")}
_STATES = {"switching": "#c4c9ce", "switching, traffic waits": "#d55e00", "up": _MEASURED}
_CIRCUIT_ROWS = 16
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}


def _unit(largest_s: float) -> tuple[str, float]:
    return next(((n, s) for n, s in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if largest_s >= s), ("ns", 1e-9))


def _iterations(axes: Axes, run: Run) -> None:
    times_s = [record.time_s for record in run.iterations]
    predicted_s = {name: model["iteration_time_s"] for name, model in run.manifest.predicted.items()}
    largest_s = max(*times_s, *predicted_s.values())
    unit, unit_s = _unit(largest_s)
    axes.plot(np.array(times_s) / unit_s, "o", color=_MEASURED, label="measured", zorder=3)
    for name, time_s in predicted_s.items():
        colour, dashes = _MODELS[name]
        axes.axhline(time_s / unit_s, color=colour, linestyle=dashes, label=f"{MODEL_TITLES[name]} (predicted)")
    axes.set(xlabel="iteration", ylabel=f"iteration time ({unit})")
    axes.set(xlim=(-0.5, len(times_s) - 0.5), ylim=(0, 1.15 * largest_s / unit_s))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _fcts(axes: Axes, run: Run) -> None:
    measured_s = completed_fcts_s(run)
    predicted_s = [flow.predicted_fct_s for flow in run.planned.values() if flow.predicted_fct_s]
    largest_s = max(measured_s + predicted_s)
    unit, unit_s = _unit(largest_s)
    shares = np.linspace(0, 1, 501)  # enough for the eye, however many flows there are
    curves = (
        (measured_s, "measured", _MEASURED, "-"),
        (predicted_s, "flow model (predicted)", *_MODELS["flow"]),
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
    unit, unit_s = _unit(time_s)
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


def _svg(draw: Callable[[Axes, Run], None], run: Run) -> str:
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 3.4), layout="constrained")
        draw(figure.subplots(), run)
        figure.legend(loc="outside upper center", ncols=2)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def plots(run: Run) -> list[str]:
    """They hold no text of the user's, so the page can include them as they are."""
    switched = _circuit_bars(run) if run.iterations else []
    drawn = ((_iterations, run.iterations), (_fcts, completed_fcts_s(run)), (_circuits, switched))
    return [_svg(draw, run) for draw, data in drawn if data]
