"""Runs a sweep's points. Each is named by a hash of its inputs and of the code, so a finished one is not run again."""

import os
import threading
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue

from stepwire.errors import InputError, TooLargeError
from stepwire.monitoring.run_folder.files import MANIFEST, POINTS, REPORT, SUMMARY
from stepwire.results.run import (
    RunSummary,
)
from stepwire.testbed.run.runner import Progress, check_machine, conclude_interrupted
from stepwire.testbed.run.scaling.engine_costs import available_memory_bytes
from stepwire.testbed.run.scaling.scale import Scale, choose_scale
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.sweeps.definition import Study
from stepwire.testbed.tools.sweeps.outcomes import Outcome
from stepwire.testbed.tools.sweeps.predictions import by_one_model, predicted, read_json, stem_of
from stepwire.testbed.tools.sweeps.ranking import INTERRUPTED, NOT_RUN
from stepwire.testbed.tools.sweeps.ray_cluster import WorkerSlot, cluster_slots
from stepwire.testbed.tools.sweeps.results import Findings, write_findings
from stepwire.testbed.tools.sweeps.shared_scale import shared_scales
from stepwire.testbed.tools.sweeps.worker import PointSpec, measure

_STOP_S = 15


def _summary_in(folder: Path) -> RunSummary | None:
    summary: RunSummary | None = read_json(folder / SUMMARY)
    return summary


def _place(points: Path, stem: str) -> tuple[Path, RunSummary | None]:
    """A point's finished run, or else a new folder for it. A failed or killed run is kept, and repeated beside it."""
    for number in count(1):
        folder = points / f"{stem}-{number}"
        if not folder.exists():
            return folder, None
        summary = _summary_in(folder)
        if summary and summary["verdict"] != "failed":
            return folder, summary
    raise AssertionError


def _side_by_side(
    slots: Sequence[WorkerSlot], specs: Mapping[Path, PointSpec], stop: threading.Event, wait_for_slots: bool
) -> Generator[tuple[Path, str], None, None]:
    """Run the points on these slots, and yield each as it ends, with any problem. Closing this stops the others."""
    waiting = SimpleQueue[Path]()
    ended = SimpleQueue[tuple[Path, str]]()

    def serve(slot: WorkerSlot) -> None:
        with suppress(Empty):
            while not stop.is_set() and (folder := waiting.get_nowait()):
                try:
                    ended.put((folder, slot(specs[folder], folder)))
                except Exception as error:
                    ended.put((folder, str(error)))

    for folder in specs:
        waiting.put(folder)
    threads = [threading.Thread(target=serve, args=(slot,), daemon=True) for slot in slots]
    try:
        for thread in threads:
            thread.start()
        yield from (ended.get() for _ in specs)
    finally:
        stop.set()
        if wait_for_slots:
            for thread in threads:
                thread.join(_STOP_S)


def _local_slots(engine: str, scales: Mapping[str, Scale], stop: threading.Event) -> list[WorkerSlot]:
    room = available_memory_bytes() // max(scale.memory_bytes for scale in scales.values())
    return [partial(measure, stop=stop)] * (1 if engine == "live" else max(min(len(os.sched_getaffinity(0)), room), 1))


def _unfinished(folder: Path) -> Outcome:
    if (folder / MANIFEST).exists():
        outcome = Outcome.of_run(folder, _summary_in(folder) or conclude_interrupted(folder))
        return outcome._replace(verdict=INTERRUPTED, reason="") if outcome.verdict == "failed" else outcome
    return Outcome(NOT_RUN)


def _predict_all(
    scenarios: Mapping[str, Scenario], points: Path, model: str | None, progress: Progress
) -> tuple[dict[str, Outcome], BaseException | None]:
    outcomes = dict.fromkeys(scenarios, Outcome(NOT_RUN))
    try:
        for done, (stem, scenario) in enumerate(scenarios.items()):
            progress("predicting", done / len(scenarios))
            outcomes[stem] = predicted(scenario, points, model)
    except (KeyboardInterrupt, SystemExit) as interruption:
        return outcomes, interruption
    return outcomes, None


def _check_folder(folder: Path, tables: Sequence[str]) -> None:
    """Only a folder that holds one of these tables, or nothing that would be replaced, can be used."""
    is_ours = (folder / POINTS).is_dir() and any((folder / table).exists() for table in tables)
    in_the_way = any((folder / name).exists() for name in (REPORT, *tables))
    if folder.is_file() or (folder / SUMMARY).exists() or (in_the_way and not is_ours):
        raise InputError(f"{folder} already holds something else; choose a new folder with --out")


def _measure(
    scenarios: Mapping[str, Scenario], points: Path, engine: str, ray: str | None, progress: Progress
) -> tuple[dict[str, Outcome], BaseException | None]:
    """Each point's outcome. After an interruption, those so far and the exception, for the caller to raise."""
    outcomes: dict[str, Outcome] = {}
    own: dict[str, Scale] = {}
    places = {stem: _place(points, stem) for stem in scenarios}
    for stem, (folder, summary) in places.items():
        if summary:
            outcomes[stem] = Outcome.of_run(folder, summary)
    if len(outcomes) < len(scenarios):
        for stem, scenario in scenarios.items():
            progress("planning", 0)
            try:
                own[stem] = choose_scale(scenario, engine)
            except TooLargeError as error:
                outcomes.setdefault(stem, predicted(scenario, points, None, f"too large to emulate: {error}"))
            except InputError as error:
                outcomes.setdefault(stem, Outcome("failed", str(error)))
    stems = {places[stem][0]: stem for stem in own if stem not in outcomes}
    if not stems:
        return outcomes, None
    scales = shared_scales(scenarios, own, engine)
    specs = {}
    for folder, stem in stems.items():
        scenario = scenarios[stem]
        info = scales[stem].info
        # A retry may raise the time factor.
        fixed = {key: value for key, value in info.settings.items() if key != "time"}
        specs[folder] = PointSpec(scenario.name, scenario.to_yaml(**fixed), engine, info.time, scenario.label)
    if not ray:
        check_machine(scenarios[next(iter(stems.values()))], engine)
    stop = threading.Event()
    try:
        with (
            cluster_slots(ray, engine) if ray else nullcontext(_local_slots(engine, scales, stop)) as slots,
            closing(_side_by_side(slots, specs, stop, wait_for_slots=not ray)) as ending,
        ):
            progress(f"0 of {len(specs)} runs done, {min(len(slots), len(specs))} at a time", 0)
            for done, (folder, problem) in enumerate(ending, 1):
                summary = _summary_in(folder)
                outcomes[stems[folder]] = Outcome.of_run(folder, summary) if summary else Outcome("failed", problem)
                progress(f"{done} of {len(specs)} runs done", done / len(specs))
    except (KeyboardInterrupt, SystemExit) as interruption:
        left = {stem: _unfinished(folder) for folder, stem in stems.items() if stem not in outcomes}
        return outcomes | left, interruption
    return outcomes, None


def run_study(
    study: Study,
    folder: Path,
    table: str,
    engine: str | None,
    progress: Progress,
    ray: str | None = None,
    other_tables: Sequence[str] = (),
) -> Findings:
    """Run a sweep and write its results. Without an engine, every point is only predicted.

    `other_tables` are those of the command that this sweep is a part of.
    """
    if ray and not engine:
        raise InputError("--ray: predictions are made on this machine; leave out one of --ray and --predict")
    points = folder / POINTS
    _check_folder(folder, [table, *other_tables])
    points.mkdir(parents=True, exist_ok=True)
    scenarios: dict[str, Scenario] = {}

    def add(scenario: Scenario | None) -> str | None:
        if scenario is None:
            return None
        stem = stem_of(scenario, engine)
        if scenario.label or stem not in scenarios:  # a baseline may be one of the points
            scenarios[stem] = scenario
        return stem

    pairs = [(add(point.scenario), add(point.baseline)) for point in study.points]
    if engine:
        outcomes, interruption = _measure(scenarios, points, engine, ray, progress)
    else:
        outcomes, interruption = _predict_all(scenarios, points, study.model, progress)
    outcomes = by_one_model(outcomes, scenarios, points, study.model, None if interruption else progress)
    rows = [
        (outcomes[own] if own else Outcome("failed", point.problem), outcomes[base] if base else None)
        for point, (own, base) in zip(study.points, pairs, strict=True)
    ]
    progress("writing the results", 1.0)
    findings = write_findings(study, folder, table, rows)
    if interruption:
        interruption.add_note(
            f"The points so far are in {findings.summary['report']}. The same command resumes the sweep."
        )
        raise interruption
    return findings
