"""One self-contained HTML page, from one run or several side by side."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from stepwire import units
from stepwire.monitoring.folder import SCENARIO
from stepwire.monitoring.reader import Run
from stepwire.monitoring.report.plots import plots
from stepwire.monitoring.schema import Probe
from stepwire.monitoring.summary import MODEL_TITLES, comparisons, summarise
from stepwire.monitoring.tables import link_uses

_ROWS = 8  # of the links and of the probes


def _view(run: Run) -> dict[str, Any]:
    summary, scenario = summarise(run), run.folder / SCENARIO
    return {
        "folder": run.folder.resolve().name,
        "manifest": run.manifest,
        "summary": summary,
        "comparisons": comparisons(summary),
        "plots": plots(run),
        "links": sorted(link_uses(run), key=lambda use: -use.utilisation)[:_ROWS],
        "probes": sorted(run.records(Probe), key=lambda p: p.set_round_trip_s - p.round_trip_s)[:_ROWS],
        "scenario": scenario.read_text(encoding="utf-8", errors="replace") if scenario.exists() else "",
    }


def render(runs: Sequence[Run]) -> str:
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {
        "time": lambda time_s: "–" if time_s is None else units.format_time(time_s),
        "share": lambda share: "–" if share is None else f"{share:.2%}",
        "error": lambda share: "–" if share is None else f"{share:+.1%}",
        "rate": units.format_rate,
        "size": units.format_size,
    }
    template = jinja.from_string(files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8"))
    return template.render(runs=[_view(run) for run in runs], models=MODEL_TITLES)
