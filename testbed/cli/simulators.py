"""The `import`, `export` and `compare` commands."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwire.errors import InputError
from stepwire.testbed.cli.options import (
    EXIT_CODES,
    FormatOption,
    JsonOption,
    PlotFormat,
    PlotsOption,
    ScenarioArgument,
    SetOption,
    load_with,
    print_json,
    save_into,
)
from stepwire.testbed.cli.progress import progress

if TYPE_CHECKING:
    from stepwire.testbed.tools.simulators.formats.scenario_output import Imported

import_app = typer.Typer(
    help="Make a scenario from another tool's inputs.", no_args_is_help=True, rich_markup_mode=None
)
export_app = typer.Typer(
    help="Write a scenario or a run in a simulator's format.", no_args_is_help=True, rich_markup_mode=None
)

FileOption = Annotated[Path | None, typer.Option("--output", "--out", "-o", help="[default: standard output]")]
FolderOption = Annotated[Path, typer.Option("--output", "--out", "-o", help="The folder for the files.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace files that hold something else.")]
ConfigOption = Annotated[Path | None, typer.Option(help="ns-3's configuration, for RoCE and its congestion control.")]
PayloadOption = Annotated[
    int | None, typer.Option(min=1, help="Bytes of payload in ns-3's packets. [default: 1000, or 9000 for SimAI]")
]


def _write(files: Mapping[Path, bytes], force: bool) -> None:
    from stepwire.monitoring.run_folder.files import write_atomically

    for path, data in files.items():
        if path.is_dir() or (path.is_file() and not force and path.read_bytes() != data):
            raise InputError(f"{path} already exists; choose another name, or replace a file with --force")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)


def _deliver(text: str, output: Path | None, force: bool, notes: list[str]) -> None:
    if output:
        _write({output: text.encode()}, force)
    else:
        sys.stdout.write(text)
    for line in [*notes, f"wrote {output}"] if output else notes:
        print(line, file=sys.stdout if output and output.is_file() else sys.stderr)


def _imported(imported: "Imported", source: Path, notes: list[str], output: Path | None, force: bool) -> None:
    from stepwire.testbed.tools.simulators.formats.scenario_output import scenario_files

    notes = sorted(dict.fromkeys(notes), key=lambda note: note.partition(":")[0])
    with progress("checking the scenario"):
        text, beside = scenario_files(imported, [f"Imported from {source.name}", *notes], output)
    if output and beside:
        _write({output: text.encode(), **beside}, force)
    _deliver(text, output, force, [*notes, *(f"wrote {path}" for path in beside)])


def _exported(files: Mapping[str, bytes], notes: list[str], folder: Path, force: bool) -> None:
    _write({folder / name: data for name, data in files.items()}, force)
    named = [name for name in files if not name.endswith(".et")]
    if "workload.0.et" in files:
        named.append("workload.RANK.et")
    print(*notes, f"wrote {', '.join(named)} in {folder}", sep="\n")


@import_app.command(
    "astra-sim", epilog="Example: stepwire import astra-sim --network n.yml --system s.json --workload w"
)
def import_astra_sim(
    network: Annotated[Path, typer.Option(help="The analytical network's YAML, or an ns-3 topology.")],
    system: Annotated[Path, typer.Option(help="The system's JSON.")],
    workload: Annotated[Path, typer.Option(help="The prefix of Chakra traces, or a text workload.")],
    groups: Annotated[Path | None, typer.Option(help="The communicator groups' JSON.")] = None,
    logical: Annotated[Path | None, typer.Option(help="With an ns-3 topology, the logical dimensions' JSON.")] = None,
    config: ConfigOption = None,
    output: FileOption = None,
    force: ForceOption = False,
) -> None:
    """ASTRA-sim's network, system and workload."""
    from stepwire.testbed.tools.simulators.formats.astra_import import import_astra

    notes: list[str] = []
    with progress("importing"):
        imported = import_astra(network, system, workload, groups, logical, notes, config)
    _imported(imported, workload, notes, output, force)


@import_app.command("hpcc", hidden=True)
@import_app.command("ns3", epilog="Example: stepwire import ns3 --topology topology.txt --flows flow.txt -o lab.yaml")
def import_ns3(
    topology: Annotated[Path | None, typer.Option(help="HPCC's, ASTRA-sim's or SimAI's topology file.")] = None,
    flows: Annotated[Path | None, typer.Option(help="The flow file.")] = None,
    config: Annotated[Path | None, typer.Option(help="HPCC's config.txt, for RoCE. It can name the other two.")] = None,
    payload: PayloadOption = None,
    output: FileOption = None,
    force: ForceOption = False,
) -> None:
    """An ns-3 topology, its flows, and its PFC and congestion control."""
    from stepwire.testbed.tools.simulators.formats import ns3_import
    from stepwire.testbed.tools.simulators.formats.scenario_output import Imported

    notes: list[str] = []
    with progress("importing"):
        data = ns3_import.import_ns3(topology, flows, payload, notes, config)
    _imported(Imported(data), config or topology or Path(), notes, output, force)


@import_app.command("aicb", hidden=True)
@import_app.command("simai", epilog="Example: stepwire import simai --workload micro.txt --topology Spectrum-X_16g")
def import_simai(
    workload: Annotated[Path, typer.Option(help="SimAI's text workload, or AICB's CSV.")],
    topology: Annotated[Path | None, typer.Option(help="SimAI's topology file.")] = None,
    fabric: Annotated[str | None, typer.Option(metavar="SCENARIO", help="Use this one's fabric instead.")] = None,
    config: ConfigOption = None,
    payload: PayloadOption = None,
    output: FileOption = None,
    force: ForceOption = False,
) -> None:
    """A workload of SimAI's or AICB's."""
    from stepwire.testbed.tools.simulators.formats import simai_import

    notes: list[str] = []
    with progress("importing"):
        imported = simai_import.import_simai(workload, topology, fabric, payload, notes, config)
    _imported(imported, workload, notes, output, force)


@import_app.command("megatron", epilog="Example: stepwire import megatron train.sh --fabric cluster.yaml -o job.yaml")
def import_megatron(
    file: Annotated[Path, typer.Argument(help="A launch script, which is not run, or a log with its arguments.")],
    fabric: Annotated[str, typer.Option(metavar="SCENARIO", help="The scenario whose fabric to use.")],
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set one of the script's variables.")
    ] = None,
    vocab_size: Annotated[int | None, typer.Option(min=1, help="Where the script leaves it to a tokenizer.")] = None,
    output: FileOption = None,
    force: ForceOption = False,
) -> None:
    """A training job of Megatron's."""
    from stepwire.testbed.tools.megatron import megatron_import

    if wrong := next((each for each in var or () if "=" not in each), None):
        raise InputError(f"--var {wrong}: it has no value; write it like --var TP=8")
    variables = dict(each.split("=", 1) for each in var or ())
    notes: list[str] = []
    with progress("importing"):
        imported = megatron_import.import_megatron(file, fabric, variables, vocab_size, notes)
    _imported(imported, file, notes, output, force)


@export_app.command("astra-sim", epilog="Example: stepwire export astra-sim ring-all-reduce -o astra")
def export_astra_sim(
    scenario: ScenarioArgument, output: FolderOption, settings: SetOption = None, force: ForceOption = False
) -> None:
    """ASTRA-sim's network, system and Chakra traces."""
    from stepwire.testbed.tools.simulators.formats.astra_export import export_astra

    notes: list[str] = []
    loaded = load_with(scenario, settings)
    with progress("exporting"):
        files = export_astra(loaded, notes)
    _exported(files, notes, output, force)


@export_app.command("ns3", epilog="Example: stepwire export ns3 incast -o ns3")
def export_ns3(
    scenario: ScenarioArgument,
    output: FolderOption,
    topology_only: Annotated[bool, typer.Option("--topology-only", help="Write no flow file.")] = False,
    payload: PayloadOption = None,
    settings: SetOption = None,
    force: ForceOption = False,
) -> None:
    """ns-3's topology and flow files, and under RoCE its configuration."""
    from stepwire.testbed.tools.simulators.formats import ns3_export

    notes: list[str] = []
    loaded = load_with(scenario, settings)
    with progress("exporting"):
        files = ns3_export.export_ns3(loaded, payload, not topology_only, notes)
    _exported(files, notes, output, force)


@export_app.command("fct", epilog="Example: stepwire export fct runs/lab -o fct.txt")
def export_fct(
    run: Annotated[Path, typer.Argument(help="A run folder.")], output: FileOption = None, force: ForceOption = False
) -> None:
    """A run's measured flows, as ns-3's fct.txt."""
    from stepwire.monitoring.run_folder.reader import Run
    from stepwire.testbed.tools.simulators.formats.ns3_export import fct_text

    notes: list[str] = []
    with progress("exporting"):
        text = fct_text(Run(run), notes)
    _deliver(text, output, force, notes)


@export_app.command("plan", epilog="Example: stepwire export plan llama-dp -o plan.json")
def export_plan(
    scenario: ScenarioArgument, output: FileOption = None, settings: SetOption = None, force: ForceOption = False
) -> None:
    """Links, routes, compute and messages as JSON, for a simulator of your own."""
    from stepwire.testbed.tools.simulators.formats.plan_export import plan_json

    loaded = load_with(scenario, settings)
    with progress("exporting"):
        text = json.dumps(plan_json(loaded)) + "\n"
    _deliver(text, output, force, [])


@export_app.command("trace", epilog="Example: stepwire export trace script-llama -o trace.json")
def export_trace(
    scenario: ScenarioArgument, output: FileOption = None, settings: SetOption = None, force: ForceOption = False
) -> None:
    """A script's recording, or one step of a profile, as a file that `kind: replay` reads at once."""
    from stepwire.testbed.scenario.building.plans import trace_of
    from stepwire.workloads.trace.trace_file import trace_json

    loaded = load_with(scenario, settings)
    if (trace := trace_of(loaded)) is None:
        raise loaded.error(("workload",), "only a script, `train` or a replay has a trace; try `stepwire export plan`")
    _deliver(trace_json(trace).decode(), output, force, [notice.text for notice in trace.notices])


def compare(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    against: Annotated[Path, typer.Option(help="A simulator's output, a table of predictions, a profile, or a run.")],
    tolerance: Annotated[str, typer.Option(help="Beyond this error, exit with 5.")] = "5%",
    on: Annotated[
        str | None,
        typer.Option(help="What decides: iteration, collectives, or an FCT percentile like p50, p99 or max."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page. [default: compare-NAME.html in the run's folder]")
    ] = None,
    plots: PlotsOption = None,
    plot_format: FormatOption = PlotFormat.svg,
    as_json: JsonOption = False,
) -> None:
    """Set a simulator's result beside a run's."""
    from stepwire.monitoring.views.simulator_comparison import compared_rows, comparison_notes, conclusion
    from stepwire.testbed.cli import display
    from stepwire.testbed.tools.simulators.compare.findings import Comparison
    from stepwire.units import share_of

    allowed = share_of(tolerance, "--tolerance")
    page = output or run / f"compare-{against.resolve().stem}.html"
    with progress("comparing"):
        comparison = Comparison(run, against)
        comparison.check_outputs(page, is_named=output is not None)
        findings = comparison.findings(on, allowed)
        drawn = comparison.write(findings, page)
    save_into(plots, plot_format, drawn)
    if as_json:
        print_json({**findings, "report": str(page)})
    else:
        display.rows_of(compared_rows(findings, 3))
        violation = (("impossible", each["text"]) for each in findings["impossible"])
        why = [("why", findings["why"])] if findings["why"] else []
        display.fields([("result", conclusion(findings)), *violation, *why, ("report", str(page))])
        display.notes(comparison_notes(findings))
    raise typer.Exit(EXIT_CODES[findings["verdict"]])
