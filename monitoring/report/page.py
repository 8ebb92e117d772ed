"""One self-contained HTML page, from one run or several side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.analysis.summary import summarise
from stepwire.monitoring.analysis.tables import LinkUse, link_uses
from stepwire.monitoring.report.explorer import explorer_data, packed_bokeh
from stepwire.monitoring.report.filling import fill
from stepwire.monitoring.report.multi_run_plots import run_titles
from stepwire.monitoring.report.plots import multi_run_plots_of, plots
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Probe
from stepwire.monitoring.views.causes import cause_rows, path_sentences, why_each_is_slower
from stepwire.monitoring.views.comparison import (
    comparisons,
    footnotes,
    marks,
    model_title,
    parts,
    throughput,
    time_split,
    utilisations,
)
from stepwire.monitoring.views.sentences import (
    best_phrase,
    bound_phrase,
    computed_phrase,
    what_happened,
    worst_flow_phrase,
)
from stepwire.monitoring.views.settings import differing
from stepwire.notices import by_severity

_ROWS = 8  # of the links and of the probes
_PATH_ROWS = 6


def _settings(run: Run) -> Mapping[str, Any]:
    try:
        settings = yaml.load(run.scenario_text(), yaml.BaseLoader)
    except yaml.YAMLError:
        return {}
    return settings if isinstance(settings, dict) else {}


def _links(run: Run) -> list[LinkUse]:
    """The busiest, and then the others that dropped most, with the bytes of one iteration.

    A folded link has the size of the one that it stands for.
    """
    uses = sorted(link_uses(run), key=lambda use: -use.utilisation)
    dropping = sorted((use for use in uses[_ROWS:] if use.drops), key=lambda use: -use.drops)
    shares = run.manifest.folded["link_shares"] if run.manifest.folded else {}
    gpus = run.manifest.nodes[: run.manifest.ranks]

    def whole(use: LinkUse) -> LinkUse:
        share = 1 if use.src in gpus or use.dst in gpus else shares.get(use.tier, 1)
        sizes = {key: round(getattr(use, key) / share / len(run.iterations)) for key in ("planned_bytes", "bytes")}
        return use._replace(rate_bps=use.rate_bps / share, **sizes)

    return list(map(whole, uses[:_ROWS] + dropping[:_ROWS]))


def _view(run: Run, title: str) -> dict[str, Any]:
    summary = summarise(run)
    breakdown_s = summary["breakdown_s"]
    best = summary["best"]
    bound = summary["bound"]
    mean_s = best_mean_s(best) if best and run.is_predicted else summary["iteration_time_s"]["mean"]
    path = summary["critical_path"]
    notices = by_severity(run.notices)
    return {
        "title": title,
        "manifest": run.manifest,
        "summary": summary,
        "mean_s": mean_s,
        "why": path_sentences(path) if path else [],
        "causes": cause_rows(path) if path else [],
        "path_collectives": [(each["name"], each["time_s"]) for each in path["collectives"][:_PATH_ROWS]]
        if path
        else [],
        "path_links": [(" → ".join(each["link"]), each["time_s"]) for each in path["links"][:_PATH_ROWS]]
        if path
        else [],
        "explorer": explorer_data(run) if path else None,
        "tiers": {level.name: level.tier for level in run.manifest.levels},
        "warnings": [notice for notice in notices if notice.severity == "warning"],
        "notices": [notice for notice in notices if notice.severity != "warning"],
        "happened": what_happened(summary, [record.time_s for record in run.iterations]),
        "split": time_split(breakdown_s) if breakdown_s else {},
        "computed": computed_phrase(summary),
        "best": best and best_phrase(best, summary["predicted"]),
        "bound": bound and bound["link"] and bound_phrase(bound),
        "worst_flow": summary["worst_flow"] and worst_flow_phrase(summary["worst_flow"]),
        "comparisons": comparisons(summary),
        "parts": parts(breakdown_s) if breakdown_s else [],
        "throughput": throughput(summary["training"]) if summary["training"] else "",
        "marks": marks(summary),
        "footnotes": list(footnotes(summary)),
        "utilisations": utilisations(summary),
        "plots": [plot.figure() for plot in plots(run) if plot.name != "timeline"],
        "links": _links(run),
        "probes": sorted(run.records(Probe), key=lambda p: p.set_round_trip_s - p.round_trip_s)[:_ROWS],
        "scenario": run.scenario_text(),
    }


def render(runs: Sequence[Run]) -> str:
    views = [_view(run, title) for run, title in zip(runs, run_titles(runs), strict=True)]
    valid = [view for view in views if view["summary"]["verdict"] == "valid"]
    priced = [view for view in valid if "cost_usd" in (view["summary"]["hardware"] or {})]
    costs_differ = len({view["summary"]["hardware"]["cost_usd"] for view in priced}) > 1
    paths = {view["title"]: view["summary"]["critical_path"] for view in valid if view["causes"]}
    return fill(
        "page.html.jinja",
        runs=views,
        ranked=sorted(valid, key=lambda view: view["summary"]["iteration_time_s"]["mean"]),
        cheapest=min(priced, key=lambda view: view["summary"]["hardware"]["cost_usd"]) if costs_differ else None,
        why=why_each_is_slower(paths),
        packed_bokeh=packed_bokeh,
        differing=differing([_settings(run) for run in runs]) if len(runs) > 1 else {},
        beside=[plot.figure() for plot in multi_run_plots_of(runs)],
        model_title=model_title,
    )
