"""The files in a run folder that are worked out from its records, and can always be made again."""

import json
from typing import Any

from stepwire.monitoring.folder import REPORT, SUMMARY, write_whole
from stepwire.monitoring.reader import Run
from stepwire.monitoring.report.page import render
from stepwire.monitoring.summary import summarise
from stepwire.monitoring.tables import TABLES, to_csv


def write_results(run: Run) -> dict[str, Any]:
    """Write the summary, the tables and the report, and return the summary."""
    summary = summarise(run)
    write_whole(run.folder / SUMMARY, json.dumps(summary, indent=2) + "\n")
    for name, rows in TABLES.items():
        write_whole(run.folder / name, to_csv(rows(run)))
    write_whole(run.folder / REPORT, render([run]))
    return summary
