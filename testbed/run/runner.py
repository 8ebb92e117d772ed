"""Manages a run from outside its engine: choose the scale, start it, follow its records, judge it and write results."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepwire.emulator.engines import ENGINES
from stepwire.emulator.engines.engine import Engine, Launch, Prerequisite, require
from stepwire.errors import InputError, RunError
from stepwire.monitoring.analysis.captures import captured_flows
from stepwire.monitoring.run_folder.files import (
    LOGS,
    POINTS,
    REPORT,
    SCENARIO,
    append,
    archive_attempt,
    create_run_folder,
    write_atomically,
)
from stepwire.monitoring.run_folder.reader import Run, runs_in
from stepwire.monitoring.run_folder.schema import Flow, Iteration, Span, Stage, Verdict
from stepwire.notices import Notice
from stepwire.progress import report
from stepwire.results.run import (
    RunSummary,
    SizesSummary,
)
from stepwire.temporary import removed_afterwards
from stepwire.testbed.predict.loading.build import at_each_size
from stepwire.testbed.predict.loading.loader import as_scenario
from stepwire.testbed.predict.predict import prediction_of
from stepwire.testbed.run.capture_links import capture_ends
from stepwire.testbed.run.conductor.run_spec import SPEC_FILE
from stepwire.testbed.run.preparation import prepare
from stepwire.testbed.run.scaling.scale import Scale, choose_scale
from stepwire.testbed.run.verdict import judge
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.kinds.script import ScriptSettings

MAX_ATTEMPTS = 3
# Of the time factor, from one attempt to the next.
_RETRY_MARGIN = 1.5
_LEAST_GROWTH = 2
_MOST_GROWTH = 6
_INTERRUPTED = "the run was interrupted"
Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Result:
    """A finished run. `summary` is its summary.json."""

    folder: Path
    summary: RunSummary | SizesSummary = field(repr=False)

    @property
    def verdict(self) -> str:
        return self.summary["verdict"]

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def notices(self) -> list[Notice]:
        """The summary's `notes`, with their codes and severities."""
        return list(dict.fromkeys(notice for run in runs_in(self.folder) for notice in run.notices))


def engine_named(name: str) -> Engine:
    if name not in ENGINES:
        raise InputError(f'engine: "{name}" is not an engine; use one of: {", ".join(ENGINES)}')
    return ENGINES[name]


def run(
    scenario: Scenario | Source,
    *,
    out: str | os.PathLike[str] | None = None,
    engine: str = "live",
    progress: Progress | None = None,
    capture: Sequence[str] = (),
    fold: bool = False,
) -> Result:
    """Emulate a scenario and write its run folder: `out`, or a new one under runs/.

    A run that fails or is inconclusive still returns, so look at `verdict`. `progress` is called now and then
    with what is going on and the share of the work done. `capture` names links to write pcaps of, and `fold` emulates
    fewer ranks that have the same iteration time. Bad input raises `InputError`, and a machine that cannot run the
    engine `PrerequisiteError`, both before anything is written.
    """
    started_s = time.monotonic()
    scenario = as_scenario(scenario, fold)
    folder = None if out is None else Path(out)
    engine_named(engine)
    captures = captures_of(scenario, [capture] if isinstance(capture, str) else capture)
    if sizes := at_each_size(scenario):
        return _run_sizes(scenario, sizes, folder, engine, progress, captures)
    return emulate(scenario, choose_scale(scenario, engine), folder, engine, progress, captures, started_s)


def captures_of(scenario: Scenario, links: Sequence[str]) -> Sequence[tuple[int, int]]:
    if links and not scenario.transport.uses_kernel_frames:
        raise InputError(
            "capture: RoCE's packets are inside the data plane, and on no device; leave it out, or use TCP"
        )
    return capture_ends(scenario.fabric, links)


def _run_sizes(
    scenario: Scenario,
    sizes: Mapping[int, Scenario],
    out: Path | None,
    engine: str,
    progress: Progress | None,
    captures: Sequence[tuple[int, int]],
) -> Result:
    from stepwire.monitoring.report.results import write_sizes

    scales = {size: choose_scale(each, engine) for size, each in sizes.items()}
    runs: list[Run] = []
    check_machine(scenario, engine)
    folder = create_run_folder(out, scenario.name)
    write_atomically(folder / SCENARIO, scenario.to_yaml())
    try:
        for size, each in sizes.items():
            show = progress and part_of(progress, f"size {len(runs) + 1} of {len(sizes)}", len(runs), len(sizes))
            result = emulate(each, scales[size], folder / POINTS / f"size-{size}", engine, show, captures)
            runs.append(Run(result.folder))
    except (KeyboardInterrupt, SystemExit) as interruption:
        if runs:
            write_sizes(folder, runs, unfinished=len(sizes) - len(runs))
            interruption.add_note(f"The finished sizes are in {folder / REPORT}")
        raise
    return Result(folder, write_sizes(folder, runs))


def part_of(progress: Progress, title: str, done: int, total: int) -> Progress:
    return lambda stage, share: progress(f"{title}: {stage}", (done + share) / total)


def check_machine(scenario: Scenario, engine: str) -> None:
    runner = engine_named(engine)
    require(runner.examine(), f"run the {engine} engine")
    name = scenario.transport.kernel_congestion_control
    if name and not runner.has_congestion_control(name):
        fix = f"run: sudo modprobe tcp_{name}; or use --engine virtual"
        require(
            [Prerequisite(name, False, "this kernel lacks that congestion control", fix)], f"run the {engine} engine"
        )


def emulate(
    scenario: Scenario,
    scale: Scale,
    out: Path | None,
    engine: str,
    progress: Progress | None = None,
    captures: Sequence[tuple[int, int]] = (),
    started_s: float | None = None,
) -> Result:
    """Run at this scale. If the result is inconclusive, run again with a larger time factor."""
    started_s = started_s or time.monotonic()
    runner = engine_named(engine)
    check_machine(scenario, engine)
    # The prediction must be of the job that is run, so the flow model may not fold it of its own accord.
    as_it_is = scenario.settings.model_copy(update={"fold": bool(scenario.settings.fold)})
    prediction = prediction_of(replace(scenario, settings=as_it_is))
    folder = create_run_folder(out, scenario.name)

    attempt = 1
    workload = scenario.settings.workload
    own_folder = Path(workload.folder) if isinstance(workload, ScriptSettings) and workload.folder != "/" else None
    with removed_afterwards(folder / SPEC_FILE):  # in case the conductor never takes it
        while True:
            argv = prepare(folder, scenario, prediction, scale, engine, attempt, captures)
            launch = Launch(
                argv, folder, folder / LOGS / "engine.log", scale.guest_memory_bytes, scale.wall_time_s, own_folder
            )
            recorded = Run(folder)
            try:
                _follow(runner, launch, recorded, progress)
            except BaseException as error:
                reason = str(error) if isinstance(error, Exception) else _INTERRUPTED
                result = _conclude(recorded, Verdict("failed", [reason], time.monotonic() - started_s))
                if isinstance(error, RunError):
                    return result
                error.add_note(f"The results so far are in {result.report}")
                raise
            if progress:
                progress("writing the results", 1.0)
            result = conclude(recorded, scale, time.monotonic() - started_s)
            slower = _slower_scale(scenario, scale, recorded) if attempt < MAX_ATTEMPTS else None
            if slower is None:
                return result
            archive_attempt(folder, attempt)
            scale = slower
            attempt += 1


def conclude(recorded: Run, scale: Scale, wall_time_s: float) -> Result:
    """Judge a run whose job has ended, and write its results."""
    recorded.refresh()
    append(recorded.folder, *captured_flows(recorded))
    return _conclude(recorded, judge(recorded, scale, wall_time_s))


def conclude_interrupted(folder: Path) -> RunSummary:
    """Write the results of a run whose process was ended from outside."""
    recorded = Run(folder)
    return _write_results(recorded, None if recorded.last(Verdict) else Verdict("failed", [_INTERRUPTED], 0.0))


def _conclude(recorded: Run, verdict: Verdict) -> Result:
    return Result(recorded.folder, _write_results(recorded, verdict))


def _write_results(recorded: Run, verdict: Verdict | None) -> RunSummary:
    from stepwire.monitoring.report.results import write_results  # brings in matplotlib

    if verdict:
        append(recorded.folder, verdict)
    recorded.refresh()
    try:
        return write_results(recorded)
    except (KeyboardInterrupt, SystemExit):
        write_results(recorded)
        raise


def _follow(engine: Engine, launch: Launch, recorded: Run, progress: Progress | None) -> None:
    manifest = recorded.manifest
    each = len(recorded.planned) + sum(len(group) for task in manifest.tasks for group in task.groups)
    retry = f"attempt {manifest.attempt}: " if manifest.attempt > 1 else ""
    with engine.start(launch) as running:
        while not running.finished():
            time.sleep(0.1)
            recorded.refresh()
            if progress:
                stage = recorded.last(Stage)
                ended = len(recorded.records(Iteration))
                # A script's iterations have fewer records than its plans, so whole iterations are counted too.
                done = max((len(recorded.records(Flow)) + len(recorded.records(Span))) / each, ended)
                share = done / (manifest.warmup + manifest.iterations)
                progress(retry + (stage.name if stage else "starting the engine"), share)
                if stage and stage.activity:
                    report(stage.activity)


def _slower_scale(scenario: Scenario, scale: Scale, recorded: Run) -> Scale | None:
    """The scale for another attempt, if the time factor was automatic and a larger one could help."""
    verdict = recorded.last(Verdict)
    too_coarse = scale.info.bytes > 1 and scale.info.iteration_distortion > scale.distortion_limit
    if not verdict or verdict.verdict != "inconclusive" or scenario.settings.scale.time or too_coarse:
        return None
    excess = max((verdict.evidence[key] or 0.0) / verdict.limits[key] for key in ("iteration_error", "fct_error"))
    growth = min(max(_RETRY_MARGIN * excess, _LEAST_GROWTH), _MOST_GROWTH)
    slower = choose_scale(scenario, recorded.manifest.engine, scale.info.time * growth)
    return slower if slower.info.time > scale.info.time else None
