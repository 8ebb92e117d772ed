"""Results for people, on standard output, and progress, on standard error. Users' text is never markup."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from stepwire.units import format_size, format_time

_COLOURS = {"valid": "bold green", "inconclusive": "bold yellow", "failed": "bold red"}
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal. Elsewhere, a line for each new stage or tenth."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=err, transient=True, refresh_per_second=4, redirect_stdout=False)
    task, last = bar.add_task("planning", total=1), None

    def show(stage: str, share: float) -> None:
        nonlocal last
        bar.update(task, description=stage, completed=share)
        if (stage, int(share * 10)) != last and not err.is_terminal:
            err.print(f"[{share:4.0%}] {stage}")
        last = stage, int(share * 10)

    if err.is_terminal:
        with bar:
            yield show
    else:
        yield show


def fields(rows: Iterable[Sequence[str | Text]]) -> None:
    """Labels and values. Lines are never folded, so that paths can be copied."""
    rows = list(rows)
    width = max(len(row[0]) for row in rows)
    for label, *values in rows:
        out.print(Text.assemble(label, " " * (width - len(label) + 2), *values))


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        out.print(f"note: {line}")


def comparison(summary: Mapping[str, Any]) -> None:
    from stepwire.monitoring.summary import MODEL_TITLES, comparisons

    measured = "verdict" in summary
    table = Table("", box=None, pad_edge=False)
    for title in ["measured"] * measured:
        table.add_column(title, justify="right", style="bold")
    for model in summary["predicted"]:
        for title in (MODEL_TITLES[model], *["error"] * measured):
            table.add_column(title, justify="right")
    for row in comparisons(summary):
        cells = [row.title] + [format_time(row.measured_s) if row.measured_s else "-"] * measured
        for model in summary["predicted"]:
            error = row.error(model) if model in row.predicted_s else None
            cells.append(format_time(row.predicted_s[model]) if model in row.predicted_s else "")
            cells += ["" if error is None else f"{error:+.1%}"] * measured
        table.add_row(*cells)
    out.print(table, soft_wrap=False)
    out.print()


def run_result(summary: Mapping[str, Any], report: str) -> None:
    scale = summary["scale"]
    out.print(
        f"{summary['name']}: {summary['ranks']} ranks, {summary['engine']} engine, "
        f"{summary['link_backend'] or 'no'} links, bytes / {scale['bytes']}, time x {scale['time']:g}\n"
    )
    comparison(summary)
    rows: list[tuple[str | Text, ...]] = []
    if summary["iterations"]:
        times = summary["iteration_time_s"]
        spread = f"from {format_time(times['min'])} to {format_time(times['max'])}"
        exposed = f"exposed communication {format_time(summary['exposed_comm_time_s'])}"
        rows.append(("iterations", f"{summary['iterations']}, {spread}; {summary['fct_s']['count']} flows"))
        rows.append(("breakdown", f"compute {format_time(summary['compute_time_s'])}, {exposed}"))
    if summary["hardware"] and summary["iterations"]:
        stall = f"stalling traffic for {format_time(summary['switching_stall_s'])}"
        rows.append(("circuits", f"{summary['reconfigurations_per_iteration']:g} switchings an iteration, {stall}"))
    rows.append(("verdict", Text(summary["verdict"], _COLOURS[summary["verdict"]])))
    rows += [("reason", reason) for reason in summary["reasons"]]
    fields([*rows, ("report", report)])
    notes(summary["notes"])


def prediction(name: str, summary: Mapping[str, Any]) -> None:
    parameters = f", {summary['parameters']:,} parameters" if "parameters" in summary else ""
    compute = format_time(summary["compute_time_s"])
    out.print(f"{name}: {summary['ranks']} ranks{parameters}, compute {compute}; predicted, not measured\n")
    comparison(summary)
    notes(summary["notes"])


def check(name: str, facts: Mapping[str, Any]) -> None:
    distortion = facts["distortion"]
    out.print(f"{name}: a valid scenario with {facts['ranks']} ranks, for the {facts['engine']} engine")
    fields(
        [
            ("scale", f"bytes / {facts['scale']['bytes']}, time x {facts['scale']['time']:g}"),
            (
                "distortion",
                f"at most {distortion['iteration']:.1%} of an iteration, ",
                f"{distortion['fct_p50']:.1%} of the median FCT",
            ),
            ("wall time", f"about {facts['wall_time_s']:,.0f} s"),
            ("memory", f"about {format_size(float(format(facts['memory_bytes'], '.2g')))}"),
        ]
    )
    notes(facts["notes"])
