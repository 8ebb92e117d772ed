"""The report's plots, as inline SVG."""

import io
from collections.abc import Callable

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stepwire.monitoring.reader import Run
from stepwire.monitoring.summary import MODEL_TITLES, completed_fcts_s

_MEASURED = "#0072b2"
_MODELS = {"alpha_beta": ("#009e73", ":"), "flow": ("#d55e00", "--")}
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
    drawn = ((_iterations, run.iterations), (_fcts, completed_fcts_s(run)))
    return [_svg(draw, run) for draw, data in drawn if data]
