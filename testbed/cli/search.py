"""The `search` command."""

from pathlib import Path
from typing import Annotated

import typer

import stepwire
from stepwire.testbed.cli.kernel import offer_kernel
from stepwire.testbed.cli.options import (
    EXIT_CODES,
    EngineName,
    EngineOption,
    FormatOption,
    JsonOption,
    ModelOption,
    PlotFormat,
    PlotsOption,
    ScenarioArgument,
    SetOption,
    overrides_of,
    print_json,
    save_into,
)
from stepwire.testbed.cli.progress import progress
from stepwire.testbed.cli.sweeps import RayOption

_SHOWN = 20


def search(
    scenario: ScenarioArgument,
    layouts: Annotated[bool, typer.Option("--layouts", help="Try every parallel layout and placement.")] = False,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUES", help="As for sweep. May be repeated.")] = None,
    minimise: Annotated[
        str, typer.Option("--minimise", "--minimize", metavar="KEY", help="time, cost, power, or a varied key.")
    ] = "time",
    within: Annotated[str | None, typer.Option(metavar="5%", help="Keep only those so near the fastest.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="SCENARIO", help="Measure --within from this instead.")
    ] = None,
    after_events: Annotated[
        bool, typer.Option("--after-events", help="Try the layouts on what the lasting events leave.")
    ] = False,
    confirm: Annotated[int, typer.Option(metavar="N", min=0, help="Emulate the first N, folded if need be.")] = 0,
    engine: EngineOption = EngineName.live,
    model: ModelOption = None,
    ray: RayOption = None,
    plots: PlotsOption = None,
    plot_format: FormatOption = PlotFormat.svg,
    out: Annotated[Path | None, typer.Option(help="A new folder, or a search's. [default: runs/NAME-search]")] = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank layouts or settings by predicted time, cost or power."""
    from stepwire.monitoring.report.search import search_plots
    from stepwire.testbed.cli import display
    from stepwire.testbed.scenario.parsing.document import CommandLineOverrides
    from stepwire.testbed.tools.search.results import shown_rows
    from stepwire.testbed.tools.sweeps.values import varied

    offer_kernel(engine.value if confirm and not ray else None)
    with progress("searching") as show:
        summary = stepwire.search(
            scenario,
            layouts=layouts,
            vary=varied(vary or ()),
            minimise=minimise,
            within=within,
            baseline=baseline,
            after_events=after_events,
            model=model,
            confirm=confirm,
            engine=engine.value,
            overrides=CommandLineOverrides(overrides_of(settings)),
            ray=ray,
            out=out or Path("runs", f"{Path(scenario).stem}-search"),
            progress=show,
        ).summary
    save_into(plots, plot_format, search_plots(summary))
    if as_json:
        print_json(summary)
    else:
        if candidates := summary["candidates"]:
            display.rows_of(shown_rows(candidates[: max(_SHOWN, confirm)]))
        display.notes(summary["notes"])
        display.fields([("table", summary["table"]), ("report", summary["report"])])
    raise typer.Exit(EXIT_CODES.get(summary["verdict"], 0))
