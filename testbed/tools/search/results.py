"""A search's notes, its table and its page."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.monitoring.analysis.tables import mappings_to_csv
from stepwire.monitoring.run_folder.files import POINTS, REPORT, write_atomically
from stepwire.monitoring.views.hardware import format_cost, format_power
from stepwire.monitoring.views.settings import key_titles
from stepwire.results.search import Candidate, SearchSummary
from stepwire.testbed.tools.search.candidates import Tally
from stepwire.testbed.tools.sweeps.values import value_text
from stepwire.units import format_time

TABLE = "search.csv"
CONFIRMED = "confirmed.csv"
_MAX_PROBLEMS = 3
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "iteration_time_s": ("predicted", format_time),
    "measured_s": ("measured", format_time),
    "verdict": ("verdict", str),
    "folded": ("folded", lambda folded: "yes" if folded else "no"),
    "cost_usd": ("cost", format_cost),
    "power_w": ("power", format_power),
    "gpu_memory_bytes": ("memory", lambda size: f"{size / 2**30:.0f} GiB"),
    "switch_s": ("switch", format_time),
    "iterations_to_repay": ("repaid after", "{:,}".format),
}


def notes_on(tally: Tally, kept: Sequence[Candidate], limit_s: float | None) -> list[str]:
    notes = []
    if limit_s and len(kept) < len(tally.candidates):
        notes.append(f"{len(tally.candidates) - len(kept):,} candidates take longer than {format_time(limit_s)}.")
    if tally.too_large:
        notes.append(f"{tally.too_large:,} candidates do not fit in their GPUs' memory.")
    if tally.too_slow:
        notes.append(
            f"{tally.too_slow:,} layouts were not predicted, since their compute and their busiest links alone rule "
            "them out. Some may beat a candidate that is not among the five fastest."
        )
    notes += [f"{count:,} cannot be built: {problem}" for problem, count in tally.problems.most_common(_MAX_PROBLEMS)]
    if any(each["doubts"] for each in kept):
        doubted = next(each for each in kept if each["doubts"])
        notes.append(
            f"* These predictions have doubts, which the table's file lists. The first: {doubted['doubts'][0]}"
        )
    return notes


def flat_row(candidate: Candidate) -> dict[str, object]:
    settings = {
        key: value_text(each) if isinstance(each, list | dict) else each for key, each in candidate["settings"].items()
    }
    return settings | {key: value for key, value in candidate.items() if key != "settings"}


def shown_rows(candidates: Sequence[Candidate]) -> list[list[str]]:
    """A header, and a row for each candidate."""
    keys = list(dict.fromkeys(key for each in candidates for key in each["settings"]))
    keys = [
        key for key in keys if len(candidates) == 1 or len({repr(each["settings"].get(key)) for each in candidates}) > 1
    ]
    columns = {key: how for key, how in _COLUMNS.items() if any(each.get(key) is not None for each in candidates)}

    def cell(candidate: Candidate, key: str) -> str:
        mark = "*" if key == "iteration_time_s" and candidate["doubts"] else ""
        _, shown = columns[key]
        value = candidate.get(key)
        return "-" if value is None else shown(value) + mark

    rows = [
        [
            str(number),
            *(value_text(each["settings"].get(key, "-")) for key in keys),
            *(cell(each, key) for key in columns),
        ]
        for number, each in enumerate(candidates, 1)
    ]
    return [["", *key_titles(keys).values(), *(title for title, _ in columns.values())], *rows]


def check_folder(folder: Path) -> None:
    """A folder may be used again by a search, even one that was interrupted while it confirmed."""
    names = {each.name for each in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or (names - {POINTS} and not (POINTS in names and names & {TABLE, CONFIRMED})):
        raise InputError(f"{folder} already holds something else; choose a new folder with --out")


def write_results(summary: SearchSummary, folder: Path) -> SearchSummary:
    from stepwire.monitoring.report.search import search_page

    (folder / POINTS).mkdir(parents=True, exist_ok=True)
    rows = [flat_row(each) | {"kept": True} for each in summary["candidates"]]
    rows += [flat_row(each) | {"kept": False} for each in summary["outside"]]
    keys = dict.fromkeys(key for row in rows for key in row)
    write_atomically(folder / TABLE, mappings_to_csv([keys | row for row in rows]))
    write_atomically(folder / REPORT, search_page(summary, shown_rows(summary["candidates"])).html())
    return {**summary, "table": str(folder / TABLE), "report": str(folder / REPORT)}
