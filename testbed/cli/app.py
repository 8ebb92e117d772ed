"""The commands."""

import io
import json
import os
import signal
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from types import FrameType
from typing import Annotated, NoReturn

import typer

import stepwire
from stepwire.errors import InputError, StepwireError
from stepwire.testbed.cli import calibration, demo, doctor, explain, monitor, search, simulators, sweeps
from stepwire.testbed.cli.kernel import build_kernel, offer_kernel
from stepwire.testbed.cli.monitor import PORT, CaptureOption, GrafanaOption, MonitorOption, PortOption, watching
from stepwire.testbed.cli.options import (
    EXIT_CODES,
    EngineName,
    EngineOption,
    FoldOption,
    FormatOption,
    JsonOption,
    ModelOption,
    OutOption,
    PlotFormat,
    PlotsOption,
    ScenarioArgument,
    SetOption,
    VerboseOption,
    load_with,
    print_json,
    save_into,
)
from stepwire.testbed.cli.progress import progress
from stepwire.testbed.run.conductor import CONDUCTOR
from stepwire.testbed.scenario.cycle_collection import collect_cycles_rarely

app = typer.Typer(
    help="Emulate an AI training network with real PyTorch ranks and real packets, beside what models predict.",
    epilog="Exit codes: 0 done and valid, 1 the run failed, 2 bad input, 3 a prerequisite is missing, 4 inconclusive, "
    "5 outside the tolerance.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _version(asked: bool) -> None:
    if asked:
        print(f"stepwire {stepwire.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(epilog="Example: stepwire run ring-all-reduce --set workload.size=64MiB")
def run(
    scenario: ScenarioArgument,
    out: OutOption = None,
    engine: EngineOption = EngineName.live,
    fold: FoldOption = False,
    settings: SetOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    capture: CaptureOption = None,
    monitor: MonitorOption = False,
    port: PortOption = PORT,
    grafana: GrafanaOption = None,
) -> None:
    """Emulate a scenario, and write its run folder."""
    from stepwire.emulator.engines import ENGINES

    with ENGINES[engine.value].standby(CONDUCTOR):
        from stepwire.testbed.cli import display
        from stepwire.testbed.cli.results import show_run

        loaded = load_with(scenario, settings, fold)
        offer_kernel(engine.value)
        with watching(out, port, grafana) if monitor or grafana else nullcontext(), progress("planning") as show:
            result = stepwire.run(loaded, out=out, engine=engine.value, progress=show, capture=capture or ())
    if as_json:
        print_json(result.summary)
        display.err.print(f"report: {result.report}")
    else:
        show_run(result.summary, result.notices, str(result.report), verbose)
    if result.verdict == "failed":
        display.err.print(f"error: {result.summary['reasons'][0]}")
    raise typer.Exit(EXIT_CODES[result.verdict])


@app.command(epilog="Example: stepwire predict llama-dp --set fabric.nic.rate=800Gb/s")
def predict(
    scenario: ScenarioArgument,
    model: ModelOption = None,
    flows: Annotated[Path | None, typer.Option(help="Write each flow's prediction to this CSV file.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write the page that a run would have to this file.")] = None,
    plots: PlotsOption = None,
    plot_format: FormatOption = PlotFormat.svg,
    settings: SetOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Predict with the models alone: no root, and any size."""
    from stepwire.monitoring.run_folder.outputs import check_named_page

    if report:
        check_named_page(report, "--report")
    if flows and model == "alpha-beta":
        raise InputError("--flows: only the flow model predicts single flows; leave out --model")
    loaded = load_with(scenario, settings)
    with progress("predicting"):
        prediction = stepwire.predict(loaded, model=model)
    if flows:
        from stepwire.monitoring.analysis.tables import to_csv
        from stepwire.monitoring.run_folder.files import write_atomically
        from stepwire.monitoring.run_folder.outputs import check_named
        from stepwire.testbed.predict.predicted_flows import PredictedFlow

        check_named(flows, "--flows")
        if "folded" in prediction.summary and not (loaded.folding or model):
            raise InputError("--flows: the job is so large that it was folded; add --model flow to follow it whole")
        for notice in prediction.notices:
            if notice.code == "no-estimate":
                raise InputError(f"--flows: only the flow model predicts single flows. {notice.text}")
        write_atomically(flows, to_csv(iter([PredictedFlow._fields, *prediction.flows])))
    if report:
        with progress("drawing the report"):
            prediction.write_report(report)
    if plots:
        from stepwire.monitoring.report.plots import plots_for_files

        save_into(plots, plot_format, plots_for_files([prediction.explorable()]))
    if as_json:
        print_json(prediction.summary)
    else:
        from stepwire.testbed.cli.results import show_prediction

        show_prediction(loaded.name, prediction.summary, prediction.notices, verbose)


@app.command(epilog="Example: stepwire check lab.yaml")
def check(
    scenario: ScenarioArgument,
    engine: EngineOption = EngineName.live,
    fold: FoldOption = False,
    settings: SetOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Validate a scenario, and show what running it would cost."""
    from stepwire.testbed.cli.results import show_check

    loaded = load_with(scenario, settings, fold)
    with progress("checking"):
        from stepwire.testbed.run.check import checked

        summary, notices = checked(loaded, engine.value)
    if as_json:
        print_json(summary)
    else:
        show_check(loaded.name, summary, notices, verbose)


@app.command(epilog="Example: stepwire optics two-sites --set fabric.long_haul.distance=120km")
def optics(scenario: ScenarioArgument, settings: SetOption = None, as_json: JsonOption = False) -> None:
    """Show the optical budget of each link between sites."""
    from stepwire.testbed.cli.optics import show_optics
    from stepwire.testbed.scenario.building.hardware import optics_of

    loaded = load_with(scenario, settings)
    links = optics_of(loaded)
    if not links:
        raise loaded.error(
            ("fabric", "kind"), "only kind: sites has long-haul links; see `stepwire examples two-sites`"
        )
    if as_json:
        print_json({"links": links})
    else:
        show_optics(links)


app.command(epilog="Example: stepwire explain llama-circuits llama-3d")(explain.explain)
app.command(epilog="Example: stepwire demo --engine virtual")(demo.demo)
app.command(epilog="Example: stepwire sweep llama-dp --vary fabric.nic.rate=100Gb/s..800Gb/s:x2")(sweeps.sweep)
app.command(epilog="Example: stepwire study buffers --engine virtual")(sweeps.study)
app.command(epilog="Example: stepwire search llama-3d --layouts")(search.search)
app.command(epilog="Example: stepwire calibrate lab.yaml --against all_reduce.txt steps.csv -o ours.yaml")(
    calibration.calibrate
)
app.add_typer(simulators.import_app, name="import")
app.add_typer(simulators.export_app, name="export")
app.command(epilog="Example: stepwire compare runs/lab --against stdout.txt --tolerance 3%")(simulators.compare)


app.command(epilog="Example: stepwire doctor")(doctor.doctor)


@app.command(epilog="Example: stepwire examples llama-dp > lab.yaml")
def examples(name: Annotated[str | None, typer.Argument(help="Print this one.")] = None) -> None:
    """List the bundled scenarios, or print one."""
    from stepwire.testbed.cli import display
    from stepwire.testbed.scenario.examples import description, examples

    bundled = examples()
    if name is None:
        display.fields((each, description(path)) for each, path in bundled.items())
    elif name in bundled:
        print(bundled[name].read_text(encoding="utf-8"), end="")
    else:
        raise InputError(f'"{name}" is not an example; use one of: {", ".join(bundled)}')


@app.command(epilog="Example: stepwire schema > scenario.schema.json")
def schema() -> None:
    """Print the JSON Schema of scenarios, for an editor."""
    from stepwire.testbed.scenario.parsing.json_schema import scenario_schema

    print_json(scenario_schema())


@app.command(epilog="Example: stepwire shell ring-all-reduce, and then: gpu0 ping -c 3 gpu2")
def shell(scenario: ScenarioArgument, settings: SetOption = None) -> None:
    """Build the scaled fabric, and open Mininet's prompt on it."""
    from stepwire.emulator.engines import ENGINES
    from stepwire.emulator.engines.engine import require
    from stepwire.testbed.cli import display
    from stepwire.testbed.run.conductor.shell import open_prompt
    from stepwire.testbed.run.preparation import run_spec_for
    from stepwire.testbed.run.scaling.scale import choose_scale

    loaded = load_with(scenario, settings)
    with progress("planning"):
        scale = choose_scale(loaded, "live")
    require(ENGINES["live"].examine(), "build a fabric")
    byte_factor = scale.info.bytes
    time_factor = scale.info.time
    scaled = f"Delays here are {time_factor:g} times the scenario's, and rates 1/{byte_factor * time_factor:g} of them."
    display.err.print(f"{scaled} Try: nodes, help")
    fabric = loaded.fabric.scaled(byte_factor, time_factor)
    wiring = None
    if loaded.circuit_plan:
        spec = run_spec_for(loaded, scale)
        fabric = spec.fabric
        wiring = spec.wiring
        display.err.print("The iteration's first circuits are up, with routes for the pairs that the workload uses.")
    raise typer.Exit(1 if open_prompt(fabric, scale.host_stack, wiring) else 0)


@app.command(epilog="Example: stepwire report runs/a runs/b -o both.html")
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, finished or not.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="[default: report.html in the run's folder, or here for several]"),
    ] = None,
    plots: PlotsOption = None,
    plot_format: FormatOption = PlotFormat.svg,
    trace: Annotated[Path | None, typer.Option(help="Also write the timeline here, for Perfetto.")] = None,
) -> None:
    """Make one HTML page from a run, or from several side by side."""
    with progress("drawing the report"):
        from stepwire.monitoring.report.perfetto import perfetto_trace
        from stepwire.monitoring.report.results import plots_in, write_report
        from stepwire.monitoring.run_folder.files import write_atomically
        from stepwire.monitoring.run_folder.outputs import check_named
        from stepwire.monitoring.run_folder.reader import runs_in

        if trace:
            check_named(trace, "--trace")
        read = [run for folder in runs for run in runs_in(folder)]
        path = write_report(runs, read, output)
        if trace:
            write_atomically(trace, json.dumps(perfetto_trace(read)))
    if plots:
        save_into(plots, plot_format, plots_in(runs, read))
    print(path)


app.command(epilog="Example: stepwire monitor --grafana http://127.0.0.1:3000")(monitor.monitor)

kernel_app = typer.Typer(help="The virtual engine's kernel.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(kernel_app, name="kernel")


kernel_app.command("build", epilog="Example: stepwire kernel build --source linux-6.12.tar.xz")(build_kernel)


def _stop(number: int, _: FrameType | None) -> NoReturn:
    """Ctrl-C, SIGTERM and a closed terminal all unwind the same way. An impatient second Ctrl-C is let pass."""

    def be_patient(*_: object) -> None:
        signal.signal(signal.SIGINT, _stop)
        os.write(sys.stderr.fileno(), b"Saving the results so far. Another Ctrl-C gives them up.\n")

    signal.signal(signal.SIGINT, be_patient)
    raise _Interrupted(128 + number)


class _Interrupted(SystemExit):
    pass


def main() -> None:
    collect_cycles_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names, in a terminal that cannot show them
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, _stop)
    try:
        app(prog_name="stepwire")
    except _Interrupted as interruption:
        with suppress(OSError):  # the terminal may be gone
            print("Interrupted.", *getattr(interruption, "__notes__", ()), file=sys.stderr)
        raise
    except (StepwireError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, StepwireError) else 1)
