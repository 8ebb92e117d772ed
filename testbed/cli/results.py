"""Prints a prediction, a run or a check: the answer first, then warnings and doubts, and then the details."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.text import Text

from stepwire.monitoring.analysis.sizes import size_doubts, size_table
from stepwire.monitoring.views.causes import causes_of, causes_phrase
from stepwire.monitoring.views.comparison import (
    comparisons,
    footnotes,
    marks,
    model_title,
    parts,
    throughput,
    utilisations,
)
from stepwire.monitoring.views.hardware import hardware_phrase
from stepwire.monitoring.views.recorded import recorded_rows
from stepwire.monitoring.views.roce import counts_phrase, origin_sentence
from stepwire.monitoring.views.sentences import (
    accuracy_phrase,
    best_phrase,
    bound_phrase,
    computed_phrase,
    event_phrase,
    events_of,
    export_lines,
    job_fcts_phrase,
    ranks_phrase,
    switch_phrase,
    tuning_phrase,
    worst_flow_phrase,
)
from stepwire.notices import Notice
from stepwire.results.figures import (
    Training,
)
from stepwire.results.prediction import (
    PredictionSummary,
)
from stepwire.results.run import (
    CheckSummary,
    RunSummary,
    SizesSummary,
    Summary,
    has_several_sizes,
    is_measured,
)
from stepwire.testbed.cli import display
from stepwire.testbed.cli.display import Field, fields, out, rows_of, table
from stepwire.units import format_size, format_time, rounded

_COLOURS = {"valid": "bold green", "inconclusive": "bold yellow", "failed": "bold red"}
_ATTENTION = "bold yellow"
_PAUSE_ORIGINS = 3


def _comparison(summary: Summary) -> None:
    measured = is_measured(summary)
    models = marks(summary)
    rows = []

    def add_row(title: str, value: str, by_model: Mapping[str, tuple[str, str]]) -> None:
        """Each model has a prediction and its error. Without a measurement, only the predictions are shown."""
        cells = [by_model.get(model, ("", "")) for model in models]
        if measured:
            rows.append([title, value, *(cell for both in cells for cell in both)])
        else:
            rows.append([title, *(predicted for predicted, _ in cells)])

    add_row("", "measured", {model: (model_title(model), "error") for model in models})
    for row in comparisons(summary):
        errors = {model: f"{row.error(model):+.1%}" if row.measured_s else "" for model in row.predicted_s}
        times = {model: (format_time(row.predicted_s[model]) + models[model], errors[model]) for model in errors}
        add_row(row.title, format_time(row.measured_s) if row.measured_s else "-", times)
    levels = utilisations(summary)
    if len(levels) > 1:
        for level, share, predicted in levels:
            shares = {model: (f"{each:.1%}", "") for model, each in predicted.items()}
            add_row(f"{level} utilisation", "-" if share is None else f"{share:.1%}", shares)
    if measured or models:
        table(rows[0], rows[1:])
    for line in (*footnotes(summary), ""):
        out.print(line)


def _warnings(notices: Iterable[Notice]) -> Iterator[Field]:
    for notice in notices:
        if notice.severity == "warning":
            yield Text("warning", _ATTENTION), notice.text[0].upper() + notice.text[1:]


def _doubts(doubts: Iterable[str]) -> Iterator[Field]:
    return ((Text("doubt", _ATTENTION), text) for text in doubts)


def _notes(notices: Iterable[Notice], verbose: bool) -> None:
    display.notices([notice for notice in notices if notice.severity in ("note", "routine")], verbose)


def _best(summary: Summary, notices: Sequence[Notice]) -> Iterator[Field]:
    """The prediction, and all that bears on it."""
    best = summary["best"]
    if best:
        yield "predicted" if is_measured(summary) else "best", best_phrase(best, summary["predicted"])
    yield from _warnings(notices)
    yield from _doubts(best["doubts"] if best else ())
    if tuning := summary.get("nccl_tuning"):
        yield Text("NCCL", _ATTENTION), tuning_phrase(tuning)
        yield from (("", line) for line in export_lines(tuning))
    if switch := summary.get("switch"):
        yield "switch", switch_phrase(switch)
    if accuracy := summary.get("accuracy"):
        yield "on hardware", accuracy_phrase(accuracy)
    bound = summary["bound"]
    if bound and bound["link"]:
        yield "at least", bound_phrase(bound)


def _path(summary: Summary) -> Iterator[Field]:
    if path := summary.get("critical_path"):
        yield "critical path", causes_phrase(causes_of(path))


def _work(title: str, breakdown_s: Mapping[str, float] | None, training: Training | None) -> Iterator[Field]:
    if breakdown_s:
        yield title, ", ".join(f"{part} {format_time(time_s)}" for part, time_s in parts(breakdown_s))
    if training:
        yield "training", throughput(training)


def _measured(summary: RunSummary) -> Iterator[Field]:
    times_s = summary["iteration_time_s"]
    which = "mean" if summary["events"] else "median"  # one event may not move the median
    time_s = times_s["mean"] if summary["events"] else times_s["median"]
    if time_s:
        yield "measured", f"{format_time(time_s)} for a {which} iteration"
    if computed := computed_phrase(summary):
        yield "", computed
    yield "verdict", Text(summary["verdict"], _COLOURS[summary["verdict"]])
    yield from (("reason", reason) for reason in summary["reasons"])


def _iterations(summary: RunSummary) -> Iterator[Field]:
    shortest_s = summary["iteration_time_s"]["min"]
    longest_s = summary["iteration_time_s"]["max"]
    if summary["worst_flow"]:
        yield "worst flow", worst_flow_phrase(summary["worst_flow"])
    if shortest_s is not None and longest_s is not None:
        spread = f"from {format_time(shortest_s)} to {format_time(longest_s)}"
        yield "iterations", f"{summary['iterations']}, {spread}; {summary['fct_s']['count']} flows"
    yield from _path(summary)
    yield from _work("mean breakdown", summary["breakdown_s"], summary["training"])
    if loss := summary["loss"]:
        yield (
            "loss",
            " to ".join("not finite" if each is None else f"{each:.4f}" for each in (loss["first"], loss["last"])),
        )


def _on_the_fabric(summary: RunSummary) -> Iterator[Field]:
    hardware = summary["hardware"]
    roce = summary["roce"]
    if hardware and "optical" in hardware and summary["iterations"]:
        switchings = f"{summary['reconfigurations_per_iteration']:g} switchings an iteration"
        dark = format_time(summary["dark_time_s"])
        yield (
            "circuits",
            f"{switchings}, dark for {dark}, stalling traffic for {format_time(summary['switching_stall_s'])}",
        )
    if summary["drops"] or summary["retransmits"]:
        what = "packets" if roce else "frames"
        yield "losses", f"{summary['drops']} {what} dropped, {summary['retransmits']} sent again"
    if roce and summary["iterations"]:
        yield "packets", counts_phrase(roce)
        yield from (("pause", origin_sentence(origin)) for origin in roce["origins"][:_PAUSE_ORIGINS])
    yield from (("event", event_phrase(event)) for event in events_of(summary))
    for flow in summary["background"]:
        delivered = format_size(rounded(flow["delivered_bytes"], 4))
        yield "background", f"{flow['name']}: {delivered} of {format_size(rounded(flow['sent_bytes'], 4))} delivered"
    for each in summary["captures"]:
        apart = f"; FCTs differ from the ranks' by {each['median_difference']:+.1%}" if each["compared"] else ""
        missed = f"; {each['missed_frames']} frames were missed" if each["missed_frames"] else ""
        yield "capture", f"{each['file']}: {each['flows']} flows{apart}{missed}"
    if hardware:
        yield "network", hardware_phrase(hardware)


def show_run(summary: RunSummary | SizesSummary, notices: Sequence[Notice], report: str, verbose: bool) -> None:
    if has_several_sizes(summary):
        out.print(f"{summary['name']}: {summary['ranks']} ranks, {summary['engine']} engine, a run for each size\n")
        rows_of(size_table(summary["sizes"]))
        reasons = (("reason", reason) for reason in summary["reasons"])
        fields([*_warnings(notices), *_doubts(size_doubts(summary["sizes"])), *reasons, ("report", report)])
        return
    scale = summary["scale"]
    out.print(
        f"{summary['name']}: {ranks_phrase(summary)}, {summary['engine']} engine, "
        f"{summary['link_backend'] or 'no'} links, bytes / {scale['bytes']}, time x {scale['time']:g}\n"
    )
    fields([*_measured(summary), *_best(summary, notices)])
    out.print()
    _comparison(summary)
    fields([*_iterations(summary), *_on_the_fabric(summary), ("report", report)])
    _notes(notices, verbose)


def _predicted_details(summary: PredictionSummary) -> Iterator[Field]:
    best = summary["best"]
    yield from _path(summary)
    if "job_fct_s" in summary:
        yield "job's own FCT", job_fcts_phrase(summary["job_fct_s"])
    if best:
        estimate = summary["predicted"][best["model"]]
        if "parameters" in summary:
            mean_s = estimate.get("mean_breakdown_s")
            title = "mean breakdown" if mean_s else "breakdown"
            yield from _work(title, mean_s or estimate.get("breakdown_s"), estimate.get("training"))
        if roce := estimate.get("roce"):
            yield "packets", counts_phrase(roce)
            yield "losses", f"{roce['drops']:,} packets dropped, {roce['retransmits']:,} sent again"
    yield "network", hardware_phrase(summary["hardware"])


def show_prediction(name: str, summary: PredictionSummary, notices: Sequence[Notice], verbose: bool) -> None:
    parameters = f", {summary['parameters']:,} parameters" if "parameters" in summary else ""
    compute = format_time(summary["compute_time_s"])
    out.print(f"{name}: {summary['ranks']} ranks{parameters}, compute {compute}; predicted, not measured\n")
    if "sizes" in summary:
        rows_of(size_table(summary["sizes"]))
        fields([*_warnings(notices), *_doubts(size_doubts(summary["sizes"]))])
    else:
        fields(_best(summary, notices))
        out.print()
        _comparison(summary)
    if "recorded" in summary:
        rows_of(recorded_rows(summary["recorded"], summary["best"]))
    fields(_predicted_details(summary))
    _notes(notices, verbose)


def show_check(name: str, summary: CheckSummary, notices: Sequence[Notice], verbose: bool) -> None:
    scale = summary["scale"]
    distortion = summary["distortion"]
    out.print(f"{name}: a valid scenario with {ranks_phrase(summary)}, for the {summary['engine']} engine")
    rows: list[Field] = [
        ("scale", f"bytes / {scale['bytes']}, time x {scale['time']:g}"),
        ("time factor", f"set by {summary['time_factor_set_by']}"),
        (
            "distortion",
            f"at most {distortion['iteration']:.1%} of an iteration, {distortion['fct_p50']:.1%} of the median FCT",
        ),
        ("wall time", f"about {summary['wall_time_s']:,.0f} s"),
        ("memory", f"about {format_size(rounded(summary['memory_bytes'], 2))}"),
        *_warnings(notices),
    ]
    if "folded" in summary:
        rows += _doubts(summary["folded"]["doubts"])
    fields(rows)
    _notes(notices, verbose)
