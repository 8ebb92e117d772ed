"""The `demo` command."""

from contextlib import nullcontext

import typer

from stepwire.testbed.cli.kernel import offer_kernel
from stepwire.testbed.cli.monitor import PORT, CaptureOption, GrafanaOption, MonitorOption, PortOption, watching
from stepwire.testbed.cli.options import (
    EXIT_CODES,
    EngineName,
    EngineOption,
    JsonOption,
    OutOption,
    SetOption,
    load_with,
    print_json,
)
from stepwire.testbed.cli.progress import progress

# Each run's example, and its own settings.
_RUNS = {
    "rail": ("llama-3d", []),
    "circuits": ("llama-circuits", []),
    "two-sites": ("llama-sites", ["scale.distortion=3%"]),  # NCCL's small slices would otherwise need very many frames
    "two-sites-tuned": ("llama-sites", ["nccl=tuned"]),
}
# Most of a live run's cost is its stretched time. A short iteration of few messages needs the least.
_SHORTER = [
    "workload.parallel={dp: 4, pp: 2, sharded: true}",
    "workload.micro_batches=2",
    "workload.buckets=1",
    "workload.sequence=2048",
    "workload.gradient_dtype=bf16",
    "scale.distortion=1%",
    "iterations=1",
    "warmup=0",
]
# These messages have hundreds of frames each, so a smaller factor is often inconclusive, and the repeat costs more.
_LEAST_TIME_FACTOR = 22
_TWO_PARTS = (
    "Compute and NCCL's own time are waits of a computed length. The network time is what\n"
    "packets, circuits and this machine's own delays added to those waits:"
)


def demo(
    out: OutOption = None,
    engine: EngineOption = EngineName.live,
    settings: SetOption = None,
    as_json: JsonOption = False,
    capture: CaptureOption = None,
    monitor: MonitorOption = False,
    port: PortOption = PORT,
    grafana: GrafanaOption = None,
) -> None:
    """Compare Llama-3.1-8B on rails, on circuits, and at two sites with default and tuned NCCL."""
    from stepwire.monitoring.analysis.summary import worst_verdict
    from stepwire.monitoring.run_folder.files import POINTS, REPORT, create_run_folder, write_atomically
    from stepwire.monitoring.run_folder.reader import Run
    from stepwire.monitoring.views.causes import why_each_is_slower
    from stepwire.monitoring.views.comparison import network_rows, side_by_side_rows, trade_off_rows
    from stepwire.monitoring.views.sentences import export_lines, tuning_phrase
    from stepwire.results.run import has_several_sizes
    from stepwire.testbed.cli import display
    from stepwire.testbed.run.runner import captures_of, check_machine, emulate, part_of
    from stepwire.testbed.run.scaling.scale import choose_scale

    scenarios = {
        name: load_with(example, [*_SHORTER, *own, *(settings or ())]) for name, (example, own) in _RUNS.items()
    }
    offer_kernel(engine.value)
    check_machine(scenarios["rail"], engine.value)
    captures = {name: captures_of(scenario, capture or ()) for name, scenario in scenarios.items()}
    least_factor = _LEAST_TIME_FACTOR if engine is EngineName.live and not settings else 1
    folder = create_run_folder(out, "demo")
    summaries = {}
    with watching(folder, port, grafana) if monitor or grafana else nullcontext(), progress("planning") as show:
        for done, (name, scenario) in enumerate(scenarios.items()):
            own = folder / POINTS / name
            part = part_of(show, name, done, len(scenarios))
            scale = choose_scale(scenario, engine.value, least_factor)
            result = emulate(scenario, scale, own, engine.value, part, captures[name])
            assert not has_several_sizes(result.summary)
            summaries[name] = result.summary
        from stepwire.monitoring.report.page import render  # brings in matplotlib

        show("drawing the report", 1.0)
        write_atomically(folder / REPORT, render([Run(folder / POINTS / name) for name in summaries]))
    verdict = worst_verdict(summary["verdict"] for summary in summaries.values())
    if as_json:
        print_json({"verdict": verdict, "runs": summaries, "report": str(folder / REPORT)})
    else:
        iterations = min(summary["iterations"] for summary in summaries.values())
        display.out.print(f"Llama-3.1-8B on 8 GPUs, {engine.value} engine, iterations measured: {iterations}\n")
        display.rows_of(side_by_side_rows(summaries))
        paths = {name: path for name, summary in summaries.items() if (path := summary["critical_path"])}
        display.out.print("\n".join(why_each_is_slower(paths)) + "\n")
        display.out.print("Against the rails, with the network's cost and power at assumed prices:\n")
        display.rows_of(trade_off_rows(summaries))
        display.out.print(_TWO_PARTS + "\n")
        display.rows_of(network_rows(summaries))
        reasons = [(name, reason) for name, summary in summaries.items() for reason in summary["reasons"]]
        bests = {name: summary["best"] for name, summary in summaries.items() if summary["best"]}
        doubts = [(f"* {name}", doubt) for name, best in bests.items() for doubt in best["doubts"]]
        tunings = [(name, summary["nccl_tuning"]) for name, summary in summaries.items() if summary["nccl_tuning"]]
        advice = [(name, " ".join([tuning_phrase(each), "; ".join(export_lines(each))])) for name, each in tunings]
        display.fields([*doubts, *advice, *reasons, ("report", str(folder / REPORT))])
    raise typer.Exit(EXIT_CODES[verdict])
