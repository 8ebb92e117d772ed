"""The `sweep` and `study` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwire.testbed.cli.kernel import offer_kernel
from stepwire.testbed.cli.options import (
    EXIT_CODES,
    EngineName,
    EngineOption,
    JsonOption,
    ScenarioArgument,
    SetOption,
    VerboseOption,
    overrides_of,
    print_json,
)
from stepwire.testbed.cli.progress import progress

if TYPE_CHECKING:
    from stepwire.testbed.tools.sweeps.definition import Study

PredictOption = Annotated[bool, typer.Option("--predict", "--predict-only", help="Emulate nothing: only the models.")]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the points on this Ray cluster.")]


def _run(
    study: "Study", out: Path, table: str, engine: str | None, ray: str | None, as_json: bool, verbose: bool
) -> None:
    from stepwire.testbed.cli import display
    from stepwire.testbed.tools.sweeps.runner import run_study
    from stepwire.testbed.tools.sweeps.table import shown_rows

    offer_kernel(None if ray else engine)
    with progress("planning") as show:
        findings, notices = run_study(study, out, table, engine, show, ray)
    if as_json:
        print_json(findings)
    else:
        if findings["answer"]:
            display.fields(("answer", sentence) for sentence in findings["answer"])
            display.out.print()
        display.rows_of(shown_rows(findings["keys"], findings["points"]))
        display.notices(notices, verbose)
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
    repeat: Annotated[int, typer.Option(min=1, help="Run each point with this many seeds.")] = 1,
    ray: RayOption = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Run and plot a scenario at each combination of settings."""
    from stepwire.testbed.tools.sweeps.definition import StudySettings, study_of
    from stepwire.testbed.tools.sweeps.values import varied

    given = {"set": overrides_of(settings), "vary": varied(vary), "baseline": baseline, "repeat": repeat}
    with progress("loading the points"):
        study = study_of(
            Path(scenario).stem, StudySettings.model_validate({"scenario": scenario} | given), scenario, baseline
        )
    _run(
        study,
        out or Path("runs", f"{study.name}-sweep"),
        "sweep.csv",
        None if predict else engine.value,
        ray,
        as_json,
        verbose,
    )


def study(
    name: Annotated[str | None, typer.Argument(help="A study file, or a bundled study. [default: list those]")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder, or one to resume. [default: runs/NAME]")] = None,
    engine: EngineOption = EngineName.live,
    predict: PredictOption = False,
    ray: RayOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Run a sweep that is written in a file, or a bundled one."""
    from stepwire.testbed.cli import display
    from stepwire.testbed.scenario.examples import description, studies
    from stepwire.testbed.tools.sweeps.definition import load_study

    if name is None:
        display.fields((each, description(path)) for each, path in studies().items())
        return
    with progress("loading the points"):
        loaded = load_study(name)
    _run(
        loaded, out or Path("runs", loaded.name), "study.csv", None if predict else engine.value, ray, as_json, verbose
    )
