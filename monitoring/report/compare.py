"""The HTML page that compares another simulator's prediction with a run."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from stepwire.monitoring.report.drawing import MEASURED, MODELS, Plot, cdf, parity, time_unit
from stepwire.monitoring.report.templates import fill
from stepwire.monitoring.views.simulator_comparison import compared_rows, comparison_notes, conclusion, side_titles
from stepwire.results.comparison import ComparisonSummary

_PREDICTED = MODELS["flow"][0]
Times = NDArray[np.float64]


def _bars(axes: Axes, findings: ComparisonSummary) -> None:
    assert findings["whole"]
    rows = [findings["whole"], *findings["parts"]]
    unit, unit_s = time_unit(max(rows[0]["measured_s"], rows[0]["predicted_s"]))
    ours, theirs = side_titles(findings)
    places = np.arange(len(rows))
    axes.barh(places - 0.2, [row["measured_s"] / unit_s for row in rows], 0.38, color=MEASURED, label=ours)
    axes.barh(places + 0.2, [row["predicted_s"] / unit_s for row in rows], 0.38, color=_PREDICTED, label=theirs)
    if findings["impossible"]:
        violation = findings["impossible"][0]
        if violation["predicted_s"] == rows[0]["predicted_s"]:
            axes.axvline(violation["bound_s"] / unit_s, color="black", linestyle="--", label="the link's limit")
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set(xlabel=f"time ({unit})", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def _distributions(axes: Axes, samples: Sequence[Times], titles: tuple[str, str]) -> None:
    unit, unit_s = time_unit(samples[0].max())
    cdf(axes, samples[0] / unit_s, color=MEASURED, label=titles[0])
    cdf(axes, samples[1] / unit_s, color=_PREDICTED, linestyle="--", label=titles[1])
    axes.set(xlabel=f"flow completion time ({unit})", xlim=(0, None))


def render_comparison(findings: ComparisonSummary, samples: Sequence[Times], flows_s: Times) -> str:
    titles = side_titles(findings)
    ours, theirs = titles
    beside = partial(parity, by=theirs, of=ours)
    above = "A point above the line took longer in this run."
    plots = []
    if findings["whole"]:
        caption = "The whole, and its parts where both sides give them."
        plots.append(Plot("whole", "The iteration", caption, partial(_bars, findings=findings), 9.8, 2.4))
    if len(findings["collectives"]) > (1 if findings["whole"] else 0):
        pairs_s = np.array([(row["measured_s"], row["predicted_s"]) for row in findings["collectives"]])
        plots.append(Plot("collectives", "Each collective", above, partial(beside, pairs_s=pairs_s, what="collective")))
    if findings["fct"]:
        caption = "The share of the matched flows that took at most this long."
        plots.append(
            Plot("fct", "Flow completion times", caption, partial(_distributions, samples=samples, titles=titles))
        )
        plots.append(Plot("flows", "Each flow", above, partial(beside, pairs_s=flows_s, what="flow")))
    return fill(
        "table.html.jinja",
        name=f"{findings['run']} against {findings['against']}",
        lead=[conclusion(findings), *(each["text"] for each in findings["impossible"])],
        plots=[plot.figure() for plot in plots],
        caption=f"The error is {theirs} ÷ {ours} − 1. Times are medians over the iterations, unless named otherwise. "
        "The CSV file beside this page has every row.",
        rows=compared_rows(findings, 40),
        links=[],
        notes=comparison_notes(findings),
    )
