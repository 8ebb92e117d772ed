"""The files in a run folder that are derived from its records, and can always be made again."""

import json
from collections.abc import Sequence
from pathlib import Path

from stepwire.errors import InputError
from stepwire.monitoring.analysis.sizes import size_row
from stepwire.monitoring.analysis.summary import summarise, worst_verdict
from stepwire.monitoring.analysis.tables import ROCE_TABLES, TABLES, mappings_to_csv, to_csv
from stepwire.monitoring.report.drawing import Plot
from stepwire.monitoring.report.page import render
from stepwire.monitoring.report.plots import plots_for_files
from stepwire.monitoring.report.sizes import sizes_page
from stepwire.monitoring.run_folder.files import MANIFEST, POINTS, REPORT, SUMMARY, write_atomically
from stepwire.monitoring.run_folder.outputs import PAGE_MARK, check_named_page, check_unnamed
from stepwire.monitoring.run_folder.reader import Run
from stepwire.results.run import (
    RunSummary,
    SizesSummary,
)


def write_results(run: Run) -> RunSummary:
    """Write the summary, the tables and the report, and return the summary."""
    summary = summarise(run)
    write_atomically(run.folder / SUMMARY, json.dumps(summary, indent=2) + "\n")
    for name, rows in (TABLES | ROCE_TABLES if summary["roce"] else TABLES).items():
        write_atomically(run.folder / name, to_csv(rows(run)))
    write_atomically(run.folder / REPORT, render([run]))
    return summary


def summarise_sizes(runs: Sequence[Run], unfinished: int = 0) -> SizesSummary:
    summaries = list(map(summarise, runs))
    rows = []
    reasons = []
    for run, each in zip(runs, summaries, strict=True):
        task = run.manifest.tasks[0]
        row = size_row(task.op, each["ranks"], task.size_bytes, each["iteration_time_s"]["median"])
        best = each["best"]
        assert best  # a collective always has a prediction
        row["predicted_s"] = best["iteration_time_s"]
        row["verdict"] = each["verdict"]
        row["folder"] = f"{POINTS}/{run.folder.name}"
        row["doubts"] = best["doubts"]
        rows.append(row)
        reasons += [f"at {task.size_bytes} B, {reason}" for reason in each["reasons"]]
    verdicts = [each["verdict"] for each in summaries]
    if unfinished:
        verdicts.append("failed")
        reasons.insert(0, f"interrupted, {len(runs)} of {len(runs) + unfinished} sizes")
    first = summaries[0]
    return {
        "format_version": first["format_version"],
        "name": first["name"],
        "engine": first["engine"],
        "link_backend": first["link_backend"],
        "ranks": first["ranks"],
        "folded": first["folded"],
        "verdict": worst_verdict(verdicts),
        "reasons": reasons,
        "wall_time_s": sum(each["wall_time_s"] or 0 for each in summaries),
        "sizes": rows,
    }


def write_sizes(folder: Path, runs: Sequence[Run], unfinished: int = 0) -> SizesSummary:
    """Write the summary, table and report for a collective that was run at several sizes."""
    summary = summarise_sizes(runs, unfinished)
    write_atomically(folder / SUMMARY, json.dumps(summary, indent=2) + "\n")
    write_atomically(folder / "sizes.csv", mappings_to_csv(summary["sizes"]))
    write_atomically(folder / REPORT, sizes_page(summary).html())
    return summary


def plots_in(folders: Sequence[Path], runs: Sequence[Run]) -> list[Plot]:
    has_sizes = len(folders) == 1 and runs[0].folder != folders[0]
    return [*(sizes_page(summarise_sizes(runs)).plots if has_sizes else ()), *plots_for_files(runs)]


def write_page(runs: Sequence[Run], path: Path, option: str) -> None:
    check_named_page(path, option)
    write_atomically(path, render(runs))


def write_report(folders: Sequence[Path], runs: Sequence[Run], output: Path | None) -> Path:
    """Write the page for the runs in these folders. A lone folder whose run was killed also gets its other results."""
    in_place = output is None and len(folders) == 1
    path = folders[0] / REPORT if in_place else output or Path(REPORT)
    if output:
        check_named_page(output, "--output")
    elif not in_place:
        fix = "name the page with --output"
        check_unnamed(path, PAGE_MARK, fix)
        if path.exists() and (Path(MANIFEST).exists() or Path(POINTS).is_dir()):
            raise InputError(f"{path} is this folder's own report, and would be replaced; {fix}")
    if in_place and (runs[0].folder != folders[0] or not (folders[0] / SUMMARY).exists()):
        for run in runs:
            if not (run.folder / SUMMARY).exists():
                write_results(run)
        if runs[0].folder != folders[0]:
            write_sizes(folders[0], runs)
    else:
        write_atomically(path, render(runs))
    return path
