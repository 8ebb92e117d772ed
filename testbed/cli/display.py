"""Prints results on standard output. Users' text is never treated as markup."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stepwire.monitoring.analysis.sizes import size_doubts, size_table
from stepwire.monitoring.views.hardware import hardware_phrase
from stepwire.monitoring.views.roce import counts_phrase, origin_sentence
from stepwire.units import format_rate, format_size, format_time

_COLOURS = {"valid": "bold green", "inconclusive": "bold yellow", "failed": "bold red"}
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_UNFOLDED = Console(width=10_000)  # for tables, whose numbers must not be broken over lines


def fields(rows: Iterable[Sequence[str | Text]]) -> None:
    """Labels and values. Lines are never folded, so that paths can be copied."""
    rows = list(rows)
    width = max((len(row[0]) for row in rows), default=0)
    for label, *values in rows:
        out.print(Text.assemble(label, " " * (width - len(label) + 2), *values))


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        out.print(f"note: {line}")


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    shown = Table(box=None, pad_edge=False)
    for index, title in enumerate(titles):
        shown.add_column(Text(title), justify="right" if index else "left")
    for row in rows:
        shown.add_row(*map(Text, row))
    _UNFOLDED.print(shown)


def rows_of(titled: Sequence[Sequence[str]]) -> None:
    """A table whose first row is its titles, and a blank line."""
    table(titled[0], titled[1:])
    out.print()


def comparison(summary: Mapping[str, Any]) -> None:
    from stepwire.monitoring.views.comparison import MODEL_TITLES, comparisons, footnotes, marks, utilisations

    measured = "verdict" in summary
    models = marks(summary)
    rows = []

    def add_row(title: str, value: str, by_model: Mapping[str, tuple[str, str]]) -> None:
        """Each model has a prediction and its error. Without a measurement, only the predictions are shown."""
        cells = [by_model.get(model, ("", "")) for model in models]
        if measured:
            rows.append([title, value, *(cell for both in cells for cell in both)])
        else:
            rows.append([title, *(predicted for predicted, _ in cells)])

    add_row("", "measured", {model: (MODEL_TITLES[model], "error") for model in models})
    for row in comparisons(summary):
        errors = {model: "" if (error := row.error(model)) is None else f"{error:+.1%}" for model in row.predicted_s}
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


def _work_rows(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    from stepwire.monitoring.views.comparison import parts, throughput

    rows = []
    if breakdown_s := figures.get("mean_breakdown_s") or figures.get("breakdown_s"):
        rows.append(
            (
                "mean breakdown" if "verdict" in figures or "mean_breakdown_s" in figures else "breakdown",
                ", ".join(f"{title} {format_time(time_s)}" for title, time_s in parts(breakdown_s)),
            )
        )
    return rows + [("training", throughput(training)) for training in [figures.get("training")] if training]


def _best_rows(summary: Mapping[str, Any]) -> list[tuple[str | Text, ...]]:
    from stepwire.monitoring.views.sentences import (
        accuracy_phrase,
        best_phrase,
        bound_phrase,
        export_lines,
        switch_phrase,
        tuning_phrase,
    )

    rows: list[tuple[str | Text, ...]] = []
    if best := summary["best"]:
        rows.append(("predicted" if "verdict" in summary else "best", best_phrase(summary)))
        rows += [(Text("doubt", "bold yellow"), doubt) for doubt in best["doubts"]]
    bound = summary["bound"]
    if bound and bound["link"]:
        rows.append(("at least", bound_phrase(bound)))
    if switch := summary.get("switch"):
        rows.append(("switch", switch_phrase(switch)))
    if accuracy := summary.get("accuracy"):
        rows.append(("on hardware", accuracy_phrase(accuracy)))
    if tuning := summary.get("nccl_tuning"):
        rows.append((Text("NCCL", "bold yellow"), tuning_phrase(tuning)))
        rows += [("", line) for line in export_lines(tuning)]
    return rows


def run_result(summary: Mapping[str, Any], report: str) -> None:
    from stepwire.monitoring.views.sentences import (
        computed_phrase,
        event_phrase,
        ranks_phrase,
        timed_events,
        worst_flow_phrase,
    )

    if "sizes" in summary:
        out.print(f"{summary['name']}: {summary['ranks']} ranks, {summary['engine']} engine, a run for each size\n")
        rows_of(size_table(summary["sizes"]))
        doubts = (("doubt", doubt) for doubt in size_doubts(summary["sizes"]))
        fields([*doubts, *(("reason", reason) for reason in summary["reasons"]), ("report", report)])
        return
    scale = summary["scale"]
    out.print(
        f"{summary['name']}: {ranks_phrase(summary)}, {summary['engine']} engine, "
        f"{summary['link_backend'] or 'no'} links, bytes / {scale['bytes']}, time x {scale['time']:g}\n"
    )
    comparison(summary)
    rows = _best_rows(summary)
    if computed := computed_phrase(summary):
        rows.insert(0, ("measured", computed))
    if summary["worst_flow"]:
        rows.append(("worst flow", worst_flow_phrase(summary["worst_flow"])))
    if summary["iterations"]:
        times = summary["iteration_time_s"]
        spread = f"from {format_time(times['min'])} to {format_time(times['max'])}"
        rows.append(("iterations", f"{summary['iterations']}, {spread}; {summary['fct_s']['count']} flows"))
        rows += _work_rows(summary)
    if loss := summary["loss"]:
        rows.append(("loss", " to ".join("not finite" if each is None else f"{each:.4f}" for each in loss.values())))
    if "optical" in summary["hardware"] and summary["iterations"]:
        dark, stall = (format_time(summary[key]) for key in ("dark_time_s", "switching_stall_s"))
        stall = f"dark for {dark}, stalling traffic for {stall}"
        rows.append(("circuits", f"{summary['reconfigurations_per_iteration']:g} switchings an iteration, {stall}"))
    if summary["drops"] or summary["retransmits"]:
        what = "packets" if summary["roce"] else "frames"
        rows.append(("losses", f"{summary['drops']} {what} dropped, {summary['retransmits']} sent again"))
    if summary["roce"] and summary["iterations"]:
        rows.append(("RoCE", counts_phrase(summary["roce"])))
        rows += [("pause", origin_sentence(origin)) for origin in summary["roce"]["origins"][:3]]
    rows += [("event", event_phrase(event)) for event in timed_events(summary)]
    for flow in summary["background"]:
        sizes = (format_size(float(f"{flow[key]:.4g}")) for key in ("delivered_bytes", "sent_bytes"))
        rows.append(("background", f"{flow['name']}: {' of '.join(sizes)} delivered"))
    for each in summary["captures"]:
        apart = f"; FCTs differ from the ranks' by {each['median_difference']:+.1%}" if each["compared"] else ""
        missed = f"; {each['missed_frames']} frames were missed" if each["missed_frames"] else ""
        rows.append(("capture", f"{each['file']}: {each['flows']} flows{apart}{missed}"))
    rows.append(("network", hardware_phrase(summary["hardware"])))
    rows.append(("verdict", Text(summary["verdict"], _COLOURS[summary["verdict"]])))
    rows += [("reason", reason) for reason in summary["reasons"]]
    fields([*rows, ("report", report)])
    notes(summary["notes"])


def prediction(name: str, summary: Mapping[str, Any]) -> None:
    parameters = f", {summary['parameters']:,} parameters" if "parameters" in summary else ""
    compute = format_time(summary["compute_time_s"])
    out.print(f"{name}: {summary['ranks']} ranks{parameters}, compute {compute}; predicted, not measured\n")
    if "sizes" in summary:
        rows_of(size_table(summary["sizes"]))
        fields(("doubt", doubt) for doubt in size_doubts(summary["sizes"]))
    else:
        fields(_best_rows(summary))
        out.print()
        comparison(summary)
    if "parameters" in summary:
        for figures in list(summary["predicted"].values())[-1:]:
            fields(_work_rows(figures))
    if roce := summary["predicted"].get("packet", {}).get("roce"):
        losses = f"{roce['drops']:,} packets dropped, {roce['retransmits']:,} sent again"
        fields([("RoCE", counts_phrase(roce)), ("losses", losses)])
    fields([("network", hardware_phrase(summary["hardware"]))])
    notes(summary["notes"])


def optics(links: Sequence[Mapping[str, Any]]) -> None:
    for link in links:
        a, b = link["sites"]
        out.print(f"site{a} - site{b}: {link['distance_km']:g} km, {format_rate(link['rate_bps'])} each way")
        huts = f"{link['spans'] - 1} amplifier huts" if link["spans"] > 1 else "no in-line amplifiers"
        spans = f"{link['spans']} x {link['span_km']:.4g} km, each losing {link['span_loss_db']:.1f} dB"
        rows = [("delay", f"{format_time(link['delay_s'])} one way"), ("line", f"{link['reach']}: {spans}; {huts}")]
        if used := link["budget"]:
            lit = f"{link['wavelengths']} of {used['most_wavelengths']} wavelengths in the {link['band']} band"
            needs = f"{used['required_osnr_db']:g} dB and a margin of {link['margin_db']:g} dB"
            rows += [
                ("capacity", f"{used['transceiver']} on {lit}, fibre pairs: {link['fibre_pairs']}"),
                ("OSNR", f"{used['osnr_db']:.2f} dB, or {used['gsnr_db']:.2f} dB with nonlinearity; it needs {needs}"),
                ("dispersion", f"{used['dispersion_ps_per_nm']:,.0f} ps/nm"),
            ]
        else:
            rows.append(("capacity", "given outright, so no budget was applied"))
        fields(rows)
        out.print()
        table(("mode", "rate", "launch", "OSNR", "nonlinear", "spare", "fails on"), map(_mode_row, link["modes"]))
        out.print()


def _mode_row(mode: Mapping[str, Any]) -> list[str]:
    why_not = "noise" if mode["spare_db"] < 0 else "dispersion"
    return [
        *(mode["transceiver"], format_rate(mode["wavelength_bps"]), f"{mode['launch_dbm']:+.1f} dBm"),
        *(f"{mode['osnr_db']:.2f} dB", f"{mode['gsnr_db']:.2f} dB", f"{mode['spare_db']:+.2f} dB"),
        "" if mode["closes"] else why_not,
    ]


def check(name: str, facts: Mapping[str, Any]) -> None:
    from stepwire.monitoring.views.sentences import ranks_phrase

    distortion = facts["distortion"]
    out.print(f"{name}: a valid scenario with {ranks_phrase(facts)}, for the {facts['engine']} engine")
    fields(
        [
            ("scale", f"bytes / {facts['scale']['bytes']}, time x {facts['scale']['time']:g}"),
            ("time factor", f"set by {facts['time_factor_set_by']}"),
            (
                "distortion",
                f"at most {distortion['iteration']:.1%} of an iteration, ",
                f"{distortion['fct_p50']:.1%} of the median FCT",
            ),
            ("wall time", f"about {facts['wall_time_s']:,.0f} s"),
            ("memory", f"about {format_size(float(format(facts['memory_bytes'], '.2g')))}"),
            *(("doubt", doubt) for doubt in facts.get("folded", {}).get("doubts", ())),
        ]
    )
    notes(facts["notes"])
