"""The options that several commands share, and the exit codes."""

import json
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwire.errors import InputError
from stepwire.testbed.cli.progress import progress

if TYPE_CHECKING:
    from stepwire.monitoring.report.drawing import Plot
    from stepwire.testbed.scenario.scenario import Scenario

EXIT_CODES = {"valid": 0, "within": 0, "failed": 1, "inconclusive": 4, "outside": 5}


class EngineName(StrEnum):
    live = "live"
    virtual = "virtual"


class PlotFormat(StrEnum):
    svg = "svg"
    png = "png"


ScenarioArgument = Annotated[str, typer.Argument(help="A scenario file, or the name of a bundled example.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
OutOption = Annotated[Path | None, typer.Option(help="A new or empty folder. [default: a new one in runs/]")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Also show routine choices.")]
FoldOption = Annotated[bool, typer.Option("--fold", help="Keep only a few ranks, which stand for all.")]
EngineOption = Annotated[EngineName, typer.Option(help="Real time on this kernel, or virtual time.")]


def _checked_folder(folder: Path | None) -> Path | None:
    from stepwire.monitoring.run_folder.outputs import check_plots_folder

    if folder:
        check_plots_folder(folder)
    return folder


PlotsOption = Annotated[
    Path | None,
    typer.Option(callback=_checked_folder, help="Also save each plot, and its data as CSV, into this folder."),
]
FormatOption = Annotated[PlotFormat, typer.Option("--format", help="Of those plots.")]
ModelOption = Annotated[
    str | None, typer.Option(help="Only this model: alpha-beta, flow, or packet. [default: those that suit]")
]


def save_into(folder: Path | None, kind: PlotFormat, plots: Iterable["Plot"]) -> None:
    if folder:
        from stepwire.monitoring.report.plot_files import save_plots

        with progress("saving the plots"):
            save_plots(plots, folder, kind.value)


def overrides_of(settings: list[str] | None) -> dict[str, str]:
    overrides = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise InputError(f'--set: "{setting}" is not KEY=VALUE; write it like --set workload.size=1GiB')
        overrides[key.strip()] = value
    return overrides


def load_with(source: str, settings: list[str] | None, fold: bool = False) -> "Scenario":
    with progress("loading"):
        from stepwire.testbed.predict.loading.loader import load
        from stepwire.testbed.scenario.parsing.document import CommandLineOverrides

        return load(source, CommandLineOverrides(overrides_of(settings) | ({"fold": "true"} if fold else {})))


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))
