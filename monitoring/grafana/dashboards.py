"""The dashboards, as code."""

import json
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, BigValueTextMode, DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
    VariableRefresh,
    VariableSort,
)

UID = "stepwire"  # of the data source and of the folder, and the tag of dashboards and annotations
_SOURCE = DataSourceRef(type_val="prometheus", uid=UID)
_STATE_COLOURS = {"running": "blue", "valid": "green", "inconclusive": "orange", "failed": "red"}
# Grafana colours by value, so each state gets its own number.
_STATE = " or ".join(f'{n} * stepwire_run_state{{RUN, state="{state}"}}' for n, state in enumerate(_STATE_COLOURS))
# A dashboard opens on its variable's first choice. Runs that Prometheus holds without a start time come last.
_NEWEST_FIRST = (
    "query_result(sort_desc(max by (run) (last_over_time(stepwire_run_start_time_seconds[${__range_s}s])"
    " or last_over_time(stepwire_run_info[${__range_s}s]))))"
)


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]  # by legend; RUN stands for the choice of runs
    over_time: bool = True


def _one(title: str, unit: str, expression: str, legend: str, over_time: bool = True) -> Panel:
    return Panel(title, unit, {legend: expression}, over_time)


def _beside(title: str, quantity: str, measured: str) -> Panel:
    predicted = f'stepwire_predicted_time_seconds{{RUN, quantity="{quantity}"}}'
    return Panel(title, "s", {"measured": measured, "{{model}} predicts": predicted})


def _measured(quantity: str) -> str:
    return f'stepwire_measured_time_seconds{{RUN, quantity="{quantity}"}}'


_TITLES = {"runs": "runs side by side", "roce": "RoCE and Ultra Ethernet"}
_FCT = "stepwire_flow_completion_time_seconds"
_ERROR = 'stepwire_model_error_ratio{RUN, quantity="iteration"}'
BOARDS = {
    "overview": [
        _one("Verdict", "none", _STATE, "{{state}}", over_time=False),
        _one("Median iteration", "s", _measured("iteration"), "measured", over_time=False),
        _one("Model error", "percentunit", _ERROR, "{{model}}", over_time=False),
        _one("Progress", "percentunit", "stepwire_run_progress_ratio{RUN}", "done", over_time=False),
        _beside("Iteration time", "iteration", "stepwire_last_iteration_time_seconds{RUN}"),
        _one("The critical path", "s", "stepwire_critical_path_seconds{RUN} > 0", "{{part}}"),
        _one("Where the busiest rank's time goes", "s", "stepwire_iteration_part_seconds{RUN} > 0", "{{part}}"),
        _one("Doubts about each model", "short", "stepwire_prediction_doubts{RUN}", "{{model}}"),
        _one("The worst flow's error", "percentunit", "stepwire_worst_flow_error_ratio{RUN}", "flow model"),
        _one("Training loss", "none", "stepwire_training_loss{RUN}", "loss"),
        _one("The verdict's evidence", "percentunit", "stepwire_evidence_ratio{RUN}", "{{evidence}}"),
    ],
    "flows": [
        _beside("Median FCT", "fct_p50", _measured("fct_p50")),
        _beside("99th percentile of FCT", "fct_p99", _measured("fct_p99")),
        Panel(
            "FCT from the histogram, to within a bucket",
            "s",
            {f"p{share}": f"histogram_quantile({share / 100}, {_FCT}_bucket{{RUN}})" for share in (10, 50, 90, 99)},
        ),
        _one("Flows completed", "short", f"{_FCT}_count{{RUN}}", "flows"),
    ],
    "fabric": [
        _one("Utilisation by tier", "percentunit", "stepwire_tier_utilisation_ratio{RUN}", "{{tier}}"),
        _one("The busiest links", "bps", "8 * stepwire_link_throughput_bytes_per_second{RUN}", "{{link}}"),
        _one("Deepest queue by tier", "decbytes", "stepwire_tier_peak_queue_bytes{RUN}", "{{tier}}"),
        Panel(
            "Losses", "short", {"dropped": "stepwire_drops_total{RUN}", "sent again": "stepwire_retransmits_total{RUN}"}
        ),
        _one("Circuit switchings", "short", "stepwire_circuit_switchings_total{RUN}", "switchings"),
        _one("Waiting for circuits", "s", "stepwire_circuit_stall_seconds_total{RUN}", "stall"),
        _one("Long haul", "bps", '8 * stepwire_tier_throughput_bytes_per_second{RUN, tier="long-haul"}', "both ways"),
        _one("Optical margin, calculated", "dB", "stepwire_optical_margin_decibels{RUN}", "{{link}}"),
    ],
    "roce": [
        Panel(
            "Pauses, marks, CNPs and trims",
            "short",
            {title: f"stepwire_roce_{title.lower()}_total{{RUN}}" for title in ("pauses", "marks", "CNPs", "trims")},
        ),
        _one("Time paused, over all ports", "s", "stepwire_roce_paused_seconds_total{RUN}", "paused"),
        _one("Where pauses began", "s", "stepwire_roce_origin_paused_seconds{RUN}", "{{link}}"),
        _one("Lowest allowed rate", "bps", "8 * stepwire_roce_lowest_rate_bytes_per_second{RUN}", "rate"),
        _one("Smallest window", "decbytes", "stepwire_roce_lowest_window_bytes{RUN}", "window"),
        _one("Deepest queue in a switch", "decbytes", "stepwire_roce_peak_queue_bytes{RUN}", "queue"),
        _one("Time-outs", "short", "stepwire_roce_timeouts_total{RUN}", "time-outs"),
        _one("Delivered", "percentunit", "stepwire_roce_delivered_ratio{RUN}", "bytes"),
    ],
    "runs": [
        _one("Verdicts", "none", _STATE, "{{run}}: {{state}}", over_time=False),
        _one("Median iteration", "s", _measured("iteration"), "{{run}}", over_time=False),
        _one("99th percentile of FCT", "s", _measured("fct_p99"), "{{run}}", over_time=False),
        _one("Tokens a second", "short", "stepwire_training_tokens_per_second{RUN}", "{{run}}", over_time=False),
        _one("Iteration time", "s", "stepwire_last_iteration_time_seconds{RUN}", "{{run}}"),
        _one("Model error", "percentunit", _ERROR, "{{run}}, {{model}}"),
    ],
}


def _colour(built: stat.Panel, panel: Panel) -> None:
    """Set a stat panel's colours. By default Grafana makes every stat green, and red from 80 up."""
    colours = ["text"]
    if _STATE in panel.queries.values():
        colours = list(_STATE_COLOURS.values())
        built.color_mode(BigValueColorMode.BACKGROUND)
    steps = [Threshold(number or None, colour) for number, colour in enumerate(colours)]  # the first has no bound
    built.thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    built.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.THRESHOLDS))


def _panel(number: int, panel: Panel, chosen: str) -> Any:
    built: Any
    if panel.over_time:
        built = timeseries.Panel().span(12).height(8).legend(common.VizLegendOptions().show_legend(True))
    else:
        mode = BigValueTextMode.NAME if panel.unit == "none" else BigValueTextMode.VALUE_AND_NAME
        built = stat.Panel().span(6).height(5).text_mode(mode).graph_mode(BigValueGraphMode.NONE)
        built.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        _colour(built, panel)
    for letter, (legend, expression) in zip("ABCD", panel.queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(letter).expr(expression.replace("RUN", chosen)).legend_format(legend)
        built.with_target(target.range() if panel.over_time else target.instant())
    return built.id(number).title(panel.title).unit(panel.unit).datasource(_SOURCE)


def _dashboard(name: str) -> dict[str, Any]:
    several = name == "runs"
    run = dashboard.QueryVariable("run").datasource(_SOURCE).query(_NEWEST_FIRST)
    run.regex(r'/run="(.*)"\}/').sort(VariableSort.DISABLED)
    run.multi(several).include_all(several).refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    marks = dashboard.AnnotationQuery().name("Runs and faults").enable(True).icon_color("orange")
    marks.datasource(DataSourceRef(type_val="grafana", uid="-- Grafana --"))
    marks.target(dashboard.AnnotationTarget().type("tags").tags([UID]).limit(200).match_any(False))  # type: ignore[arg-type]
    others = dashboard.DashboardLink("stepwire").type(DashboardLinkType.DASHBOARDS).tags([UID])
    others.keep_time(True).include_vars(True)
    board = dashboard.Dashboard(f"stepwire: {_TITLES.get(name, name)}").uid(f"{UID}-{name}").tags([UID])
    board.refresh("5s").time("now-15m", "now").with_variable(run).annotation(marks).link(others)
    for number, panel in enumerate(BOARDS[name], 1):
        board.with_panel(_panel(number, panel, 'run=~"$run"' if several else 'run="$run"'))
    data = dict(json.loads(JSONEncoder().encode(board.build())))
    for control in (*data["links"], *data["annotations"]["list"]):
        del control["placement"]  # the SDK's default hides them in a menu
    return data


def dashboards() -> list[dict[str, Any]]:
    return [_dashboard(name) for name in BOARDS]


def overview_url(grafana_url: str, run: str | None = None) -> str:
    """The overview's address. Without a run, it opens on the newest."""
    choice = "" if run is None else "?" + urlencode({"var-run": run}, quote_via=quote)
    return f"{grafana_url}/d/{UID}-overview{choice}"
