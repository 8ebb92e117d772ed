"""`calibrate`: fit a profile, and judge it on measurements that were left out of the fit."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from stepwire.errors import InputError
from stepwire.gpus import GpuProfile
from stepwire.monitoring.run_folder.files import write_atomically
from stepwire.monitoring.run_folder.outputs import check_named
from stepwire.progress import report
from stepwire.rows import Rows
from stepwire.testbed.calibration.fitting import COMPUTE, NETWORK, QuickModel, fit, quick_collective, quick_step
from stepwire.testbed.calibration.measurements import Measurement, read_measurements
from stepwire.testbed.loading.loader import as_scenario, load
from stepwire.testbed.loading.scenario import Scenario
from stepwire.testbed.prediction.predict import predict
from stepwire.testbed.scenario.parser import Source

_FOLDS, _MAX_POINTS, _POOR = 5, 500, 0.1
FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Calibration:
    """`summary` is what `stepwire calibrate --json` prints. `profile` can be given as `fabric.gpu`."""

    summary: dict[str, Any]

    @property
    def profile(self) -> dict[str, Any]:
        return dict(self.summary["profile"])

    @property
    def rows(self) -> Rows:
        """One for each measurement."""
        return Rows(self.summary["points"], self.summary)


def _gpu_keys(scenario: Scenario) -> list[str]:
    fabric = scenario.settings.fabric
    if each_site := getattr(fabric, "each_site", None):
        return [f"fabric.each_site.{number}.gpu" for number in range(len(each_site))]
    return ["fabric.site.gpu" if getattr(fabric, "site", None) else "fabric.gpu"]


class _Point:
    """One measurement, with the scenario that reproduces it."""

    def __init__(self, scenario: Scenario, measured: Measurement) -> None:
        self._scenario, self.measured = scenario, measured
        self._made: dict[GpuProfile, tuple[Scenario, float]] = {}

    def _predicted(self, gpu: GpuProfile) -> tuple[Scenario, float]:
        if gpu not in self._made:
            profiles = dict.fromkeys(_gpu_keys(self._scenario), gpu.model_dump(mode="json", exclude_none=True))
            try:
                made = load(self._scenario, {**profiles, **self.measured.settings})
            except InputError as error:
                raise InputError(f"{self.measured.place}: {error}") from None
            self._made = {gpu: (made, predict(made).summary["best"]["iteration_time_s"])}
        return self._made[gpu]

    def error(self, gpu: GpuProfile) -> float:
        return self._predicted(gpu)[1] / self.measured.time_s - 1

    def quick_model(self, near: GpuProfile) -> QuickModel:
        """It agrees with `predict` at this profile, so it allows for links that the collective must share."""
        scenario, predicted_s = self._predicted(near)
        if self.measured.is_step:
            return quick_step(scenario, predicted_s)
        idle = quick_collective(scenario)
        ratio = predicted_s / idle(near)
        return lambda gpu: ratio * idle(gpu)


def _fitted(first: GpuProfile, points: Sequence[_Point], collectives: dict[_Point, QuickModel]) -> GpuProfile:
    """The network's constants come first, since a step's time depends on them."""
    network = fit(first, NETWORK, [(collectives[each], each.measured.time_s) for each in points if each in collectives])
    steps = [(each.quick_model(network), each.measured.time_s) for each in points if each.measured.is_step]
    return fit(network, COMPUTE, steps)


def _check_possible(gpu: GpuProfile, points: Sequence[_Point]) -> None:
    share = gpu.matmul_efficiency / gpu.compute_slowdown
    steps = [point.measured for point in points if point.measured.is_step]
    if steps and share > 1:
        problem = f"to be so fast, the GPU's matmuls would run at {share:.0%} of its peak"
        raise InputError(f"{steps[0].place}: {problem}; check that the scenario has this job's batch, model and GPU")


def _folds(points: Sequence[_Point]) -> Iterable[list[_Point]]:
    """Every nth point of one kind. A kind with a single point cannot be left out."""
    for is_step in (False, True):
        kind = [point for point in points if point.measured.is_step == is_step]
        yield from (kind[first::_FOLDS] for first in range(min(len(kind), _FOLDS)) if len(kind) > 1)


def _sizes_of(errors: Iterable[float | None]) -> dict[str, float] | None:
    sizes = [abs(error) for error in errors if error is not None]
    return {"median": median(sizes), "worst": max(sizes)} if sizes else None


def _notes(rows: Sequence[dict[str, Any]], points: Sequence[_Point]) -> Iterable[str]:
    kinds = {point.measured.is_step for point in points}
    if kinds == {False}:
        yield "No step time was given, so compute keeps the preset's constants."
    if kinds == {True}:
        yield "No output of nccl-tests was given, so the network keeps the preset's constants."
    for row in rows:
        if row["left_out_error"] is None:
            yield f"{row['place']} is the only measurement of its kind. It was fitted, and nothing tests that fit."
    if poor := [row["place"] for row in rows if abs(row["fitted_error"]) > _POOR]:
        yield (
            f"The profile is over {_POOR:.0%} from {len(poor)} of the measurements, first at {poor[0]}. Check that the "
            "scenario describes the cluster, and that NCCL was left to pick its own algorithm."
        )


def calibrate(
    scenario: Scenario | Source, against: FilePath | Iterable[FilePath], out: FilePath | None = None
) -> Calibration:
    """Fit the scenario's `fabric.gpu` to nccl-tests' output and step times, and write the profile to `out` if given."""
    scenario, notes = as_scenario(scenario), list[str]()
    if (first := scenario.fabric.gpu) is None:
        raise scenario.error(("fabric",), "calibration starts from a real GPU; name the nearest, like gpu: h100")
    if scenario.settings.jobs or scenario.effects:
        raise scenario.error(("fabric",), "calibration needs an idle cluster; remove jobs, events and background")
    paths = [Path(against)] if isinstance(against, str | os.PathLike) else list(map(Path, against))
    if out and Path(out).resolve() in {path.resolve() for path in paths}:
        raise InputError(f"{out}: the profile would replace a measurement; name another file")
    if out:
        check_named(Path(out), "--out")
    points = [_Point(scenario, each) for path in paths for each in read_measurements(path, scenario, notes)]
    if not 0 < len(points) <= _MAX_POINTS:
        raise InputError(f"against: there are {len(points):,} measurements; give 1 to {_MAX_POINTS}")
    own = (getattr(scenario.settings.workload, key, None) for key in ("gpu", "layer_times"))
    if any(point.measured.is_step for point in points) and any(own):
        raise scenario.error(("workload",), "its own gpu or layer_times would override the profile; remove that key")

    before, collectives = {}, {}
    for done, point in enumerate(points):
        report("predicting the measurements", done / len(points))
        before[point] = point.error(first)
        if not point.measured.is_step:
            collectives[point] = point.quick_model(first)
    left_out: dict[_Point, float] = {}
    for fold in _folds(points):
        report("leaving measurements out", len(left_out) / len(points))
        without = _fitted(first, [point for point in points if point not in fold], collectives)
        left_out |= {point: point.error(without) for point in fold}
    gpu = _fitted(first, points, collectives)
    _check_possible(gpu, points)
    rows: list[dict[str, Any]] = [
        {"place": point.measured.place, "name": point.measured.name, "measured_s": point.measured.time_s}
        | {"error_before": before[point], "fitted_error": point.error(gpu), "left_out_error": left_out.get(point)}
        for point in points
    ]
    was, profile = (each.model_dump(mode="json", exclude_none=True) for each in (first, gpu))
    if out:
        heading = f"# Fitted by stepwire calibrate to {len(points)} measurements. Use it as fabric.gpu.\n"
        write_atomically(Path(out), heading + yaml.safe_dump(profile, sort_keys=False))
    summary = {key: _sizes_of(row[key] for row in rows) for key in ("error_before", "fitted_error", "left_out_error")}
    changed = {key: {"from": was[key], "to": value} for key, value in profile.items() if value != was[key]}
    return Calibration(
        summary | {"changed": changed, "profile": profile, "points": rows, "notes": [*notes, *_notes(rows, points)]}
    )
