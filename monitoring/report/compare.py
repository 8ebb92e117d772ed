"""The HTML page that compares another simulator's prediction with a run."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from stepwire.monitoring.report.drawing import MEASURED, MODELS, Plot, cdf, parity, time_unit
from stepwire.monitoring.report.templates import fill
from stepwire.monitoring.views.simulator_comparison import compared_rows, comparison_notes, conclusion

_PREDICTED = MODELS["flow"][0]
Times = NDArray[np.float64]


def _bars(axes: Axes, findings: Mapping[str, Any]) -> None:
    rows = [findings["whole"], *findings["parts"]]
    unit, unit_s = time_unit(max(rows[0]["measured_s"], rows[0]["predicted_s"]))
    for offset, side, colour in ((-0.2, "measured", MEASURED), (0.2, "predicted", _PREDICTED)):
        axes.barh(
            np.arange(len(rows)) + offset, [row[f"{side}_s"] / unit_s for row in rows], 0.38, color=colour, label=side
        )
    for violation in findings["impossible"][:1]:
        if violation["predicted_s"] == rows[0]["predicted_s"]:
            axes.axvline(violation["bound_s"] / unit_s, color="black", linestyle="--", label="the link's limit")
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set(xlabel=f"time ({unit})", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def _distributions(axes: Axes, samples: Sequence[Times]) -> None:
    unit, unit_s = time_unit(samples[0].max())
    cdf(axes, samples[0] / unit_s, color=MEASURED, label="measured")
    cdf(axes, samples[1] / unit_s, color=_PREDICTED, linestyle="--", label="predicted")
    axes.set(xlabel=f"flow completion time ({unit})", xlim=(0, None))


def render_comparison(findings: Mapping[str, Any], samples: Sequence[Times], flows_s: Times) -> str:
    plots = [Plot("whole", partial(_bars, findings=findings), 9.8, 2.4)] if findings["whole"] else []
    if len(findings["collectives"]) > (1 if findings["whole"] else 0):
        pairs_s = np.array([(row["measured_s"], row["predicted_s"]) for row in findings["collectives"]])
        plots.append(Plot("collectives", partial(parity, pairs_s=pairs_s, what="collective")))
    if findings["fct"]:
        plots.append(Plot("fct", partial(_distributions, samples=samples)))
        plots.append(Plot("flows", partial(parity, pairs_s=flows_s, what="flow")))
    return fill(
        "table.html.jinja",
        name=f"{findings['run']} against {findings['against']}",
        lead=[conclusion(findings), *(each["text"] for each in findings["impossible"])],
        plots=[plot.svg() for plot in plots],
        caption="The error is predicted ÷ measured − 1. The CSV file beside this page has every row.",
        rows=compared_rows(findings, 40),
        links=[],
        notes=comparison_notes(findings),
    )
