"""The HTML page that compares another simulator's prediction with a run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from stepwire.monitoring.report.drawing import MEASURED, MODELS, Data, Plot, Sample, cdfs, parity, time_unit
from stepwire.monitoring.report.table_page import TablePage
from stepwire.monitoring.views.simulator_comparison import compared_rows, comparison_notes, lead_sentences, side_titles
from stepwire.results.comparison import Compared, ComparisonSummary

_PREDICTED = MODELS["flow"][0]
Times = NDArray[np.float64]


def _bars(axes: Axes, findings: ComparisonSummary) -> Data:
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
    return [
        ("part", "measured_s", "predicted_s"),
        *((row["name"], row["measured_s"], row["predicted_s"]) for row in rows),
    ]


def _distributions(axes: Axes, samples: Sequence[Times], titles: tuple[str, str]) -> Data:
    unit, unit_s = time_unit(samples[0].max())
    data = cdfs(
        axes,
        [Sample(titles[0], samples[0], MEASURED), Sample(titles[1], samples[1], _PREDICTED, "--")],
        "fct_s",
        unit_s,
    )
    axes.set(xlabel=f"flow completion time ({unit})", xlim=(0, None))
    return data


def _each_flow(axes: Axes, flows_s: Times, worst: Compared, titles: tuple[str, str]) -> Data:
    data = parity(axes, flows_s, "flow", by=titles[1], of=titles[0])
    _, unit_s = time_unit(flows_s.max())
    at = worst["predicted_s"] / unit_s, worst["measured_s"] / unit_s
    axes.plot(*at, "o", markersize=15, mfc="none", color="#b3261e", label="the largest error")
    return data


def comparison_page(
    findings: ComparisonSummary, samples: Sequence[Times], flows_s: Times, run_page: str | None
) -> TablePage:
    """`run_page` is the address of the run's report."""
    titles = side_titles(findings)
    ours, theirs = titles
    beside = partial(parity, by=theirs, of=ours)
    above = "A point above the line took longer in this run."
    plots = []
    if findings["whole"]:
        caption = "The whole, and its parts where both sides give them."
        plots.append(Plot("whole", "The iteration", caption, partial(_bars, findings=findings), 6.1, 2.6))
    if len(findings["collectives"]) > (1 if findings["whole"] else 0):
        pairs_s = np.array([(row["measured_s"], row["predicted_s"]) for row in findings["collectives"]])
        plots.append(Plot("collectives", "Each collective", above, partial(beside, pairs_s=pairs_s, what="collective")))
    if findings["fct"]:
        caption = "The share of the matched flows that took at most this long."
        plots.append(
            Plot("fct", "Flow completion times", caption, partial(_distributions, samples=samples, titles=titles))
        )
        draw = partial(_each_flow, flows_s=flows_s, worst=findings["fct"]["worst"][0], titles=titles)
        plots.append(Plot("flows", "Each flow", above, draw))
    rows = compared_rows(findings, 40)
    return TablePage(
        name=f"{Path(findings['run']).resolve().name} against {Path(findings['against']).resolve().name}",
        verdict=findings["verdict"],
        lead=[f"{text[0].upper()}{text[1:].removesuffix('.')}." for text in lead_sentences(findings)],
        basis=[f"The run is {findings['run']}, and the other is {findings['against']}."],
        see=[("The run's own report", run_page)] if run_page else (),
        plots=plots,
        caption=f"The error is {theirs} ÷ {ours} − 1. Times are medians over the iterations, unless named otherwise. "
        "The CSV file beside this page has every row.",
        rows=rows,
        marked=[row for row, (name, *_) in enumerate(rows[1:]) if name.startswith("flow ")][:1],
        notes=comparison_notes(findings),
    )
