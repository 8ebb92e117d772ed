"""The `calibrate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stepwire
from stepwire.testbed.cli.options import JsonOption, ScenarioArgument, SetOption, load_with, print_json
from stepwire.testbed.cli.progress import progress
from stepwire.units import format_time

if TYPE_CHECKING:
    from stepwire.results.calibration import ErrorName

_ERRORS: "dict[ErrorName, str]" = {"error_before": "before", "fitted_error": "fitted", "left_out_error": "left out"}


def calibrate(
    scenario: ScenarioArgument,
    against: Annotated[
        list[Path], typer.Option(metavar="FILE...", help="nccl-tests' output, tables of step times, or Megatron logs.")
    ],
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the profile to this file.")] = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a GPU profile to your own cluster's measurements.

    It also gives the error on measurements that were left out of the fit.
    """
    from stepwire.testbed.cli import display

    loaded = load_with(scenario, settings)
    with progress("calibrating"):
        summary = stepwire.calibrate(loaded, [*against, *(more or ())], out).summary
    if as_json:
        print_json(summary)
        return
    rows = [["", "measured", *_ERRORS.values()]]
    for point in summary["points"]:
        errors = ("-" if point[key] is None else f"{point[key]:+.1%}" for key in _ERRORS)
        rows.append([point["name"], format_time(point["measured_s"]), *errors])
    sizes = [summary[key] for key in _ERRORS]
    rows.append(["median error", "", *(f"{each['median']:.1%}" if each else "-" for each in sizes)])
    rows.append(["worst error", "", *(f"{each['worst']:.1%}" if each else "-" for each in sizes)])
    display.rows_of(rows)
    changes = [(key, f"{change['to']}, from {change['from']}") for key, change in summary["changed"].items()]
    display.fields([*changes, ("profile", str(out) if out else "not written; name a file with -o")])
    display.notes(summary["notes"])
