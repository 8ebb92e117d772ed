"""The `sweep` and `study` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
    VerboseOption,
    overrides_of,
    print_json,
    save_into,
)
from stepwire.testbed.cli.progress import progress

if TYPE_CHECKING:
    from stepwire.testbed.tools.sweeps.definition import Study
    from stepwire.testbed.tools.sweeps.results import Findings

PredictOption = Annotated[bool, typer.Option("--predict", "--predict-only", help="Emulate nothing: only the models.")]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the points on this Ray cluster.")]


def _run(study: "Study", out: Path, table: str, engine: str | None, ray: str | None) -> "Findings":
    from stepwire.testbed.tools.sweeps.runner import run_study

    offer_kernel(None if ray else engine)
    with progress("planning") as show:
        return run_study(study, out, table, engine, show, ray)


def _show(found: "Findings", as_json: bool, verbose: bool) -> None:
    from stepwire.testbed.cli import display
    from stepwire.testbed.tools.sweeps.table import shown_rows

    findings = found.summary
    if as_json:
        print_json(findings)
    else:
        answers = (("answer", sentence) for sentence in findings["answer"])
        display.fields([("question", findings["question"]), *answers, ("basis", " ".join(findings["basis"]))])
        display.out.print()
        display.rows_of(shown_rows(findings["keys"], findings["points"]))
        display.notices(found.notices, verbose)
        display.fields([("table", findings["table"]), ("report", findings["report"])])
    raise typer.Exit(EXIT_CODES[findings["verdict"]])


def sweep(
    scenario: ScenarioArgument,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="KEY=VALUES", help="Like a,b,c or 1..8 or 0ms..50ms:10ms or 1MB..1GB:x2. May be repeated."
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="A new folder, or one to resume. [default: runs/NAME-sweep]")] = None,
    engine: EngineOption = EngineName.live,
    predict: PredictOption = False,
    baseline: Annotated[str | None, typer.Option(metavar="SCENARIO", help="Add the slowdown against this.")] = None,
    threshold: Annotated[str | None, typer.Option(metavar="10%", help="Say where that slowdown crosses this.")] = None,
    repeat: Annotated[int, typer.Option(min=1, help="Run each point with this many seeds.")] = 1,
    model: ModelOption = None,
    ray: RayOption = None,
    plots: PlotsOption = None,
    plot_format: FormatOption = PlotFormat.svg,
    settings: SetOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Run and plot a scenario at each combination of settings."""
    from stepwire.testbed.tools.sweeps.definition import study_of, sweep_settings
    from stepwire.testbed.tools.sweeps.values import varied

    given = {"set": overrides_of(settings), "vary": varied(vary), "baseline": baseline, "repeat": repeat}
    with progress("loading the points"):
        study = study_of(
            Path(scenario).stem, sweep_settings({"scenario": scenario} | given, threshold, model), scenario, baseline
        )
    found = _run(study, out or Path("runs", f"{study.name}-sweep"), "sweep.csv", None if predict else engine.value, ray)
    save_into(plots, plot_format, found.plots)
    _show(found, as_json, verbose)


def study(
    name: Annotated[str | None, typer.Argument(help="A study file, or a bundled study. [default: list those]")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder, or one to resume. [default: runs/NAME]")] = None,
    engine: EngineOption = EngineName.live,
    predict: PredictOption = False,
    model: ModelOption = None,
    ray: RayOption = None,
    plots: PlotsOption = None,
    plot_format: FormatOption = PlotFormat.svg,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Run a sweep that is written in a file, or a bundled one."""
    from stepwire.testbed.cli import display
    from stepwire.testbed.tools.sweeps.definition import bundled_questions, load_study

    if name is None:
        display.fields(bundled_questions().items())
        return
    with progress("loading the points"):
        loaded = load_study(name, model)
    found = _run(loaded, out or Path("runs", loaded.name), "study.csv", None if predict else engine.value, ray)
    save_into(plots, plot_format, found.plots)
    _show(found, as_json, verbose)
