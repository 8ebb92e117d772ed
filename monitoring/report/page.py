"""One self-contained HTML page, from one run or several side by side."""

from collections.abc import Sequence
from typing import Any

from stepwire.monitoring.analysis.summary import summarise
from stepwire.monitoring.analysis.tables import link_uses
from stepwire.monitoring.report.plots import multi_run_plots_of, plots
from stepwire.monitoring.report.templates import fill
from stepwire.monitoring.run_folder.files import SCENARIO
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Probe
from stepwire.monitoring.views.comparison import (
    MODEL_TITLES,
    comparisons,
    footnotes,
    marks,
    parts,
    throughput,
    utilisations,
)

_ROWS = 8  # of the links and of the probes


def _view(run: Run) -> dict[str, Any]:
    summary, scenario = summarise(run), run.folder / SCENARIO
    return {
        "folder": run.folder.resolve().name,
        "manifest": run.manifest,
        "summary": summary,
        "comparisons": comparisons(summary),
        "parts": parts(summary["breakdown_s"]) if summary["breakdown_s"] else [],
        "throughput": throughput(summary["training"]) if summary["training"] else "",
        "marks": marks(summary),
        "footnotes": footnotes(summary),
        "utilisations": utilisations(summary),
        "plots": [plot.svg() for plot in plots(run)],
        "links": sorted(link_uses(run), key=lambda use: -use.utilisation)[:_ROWS],
        "probes": sorted(run.records(Probe), key=lambda p: p.set_round_trip_s - p.round_trip_s)[:_ROWS],
        "scenario": scenario.read_text(encoding="utf-8", errors="replace") if scenario.exists() else "",
    }


def render(runs: Sequence[Run]) -> str:
    beside = [plot.svg() for plot in multi_run_plots_of(runs)]
    return fill("page.html.jinja", runs=[_view(run) for run in runs], beside=beside, models=MODEL_TITLES)
