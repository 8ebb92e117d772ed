"""`calibrate`: fit a profile, and judge it on measurements that were left out of the fit."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import yaml

from stepwire.errors import InputError
from stepwire.gpus import GpuProfile
from stepwire.interconnects import NetworkConstants
from stepwire.monitoring.run_folder.files import write_atomically
from stepwire.monitoring.run_folder.outputs import check_named
from stepwire.progress import report
from stepwire.results.calibration import CalibrationPoint, CalibrationSummary, ErrorSizes, Profile
from stepwire.rows import Rows
from stepwire.testbed.predict.estimating import best_estimate
from stepwire.testbed.predict.loading.loader import as_scenario, load
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.calibration.fitting import (
    BETWEEN_SERVERS,
    COMPUTE,
    IN_A_SERVER,
    Constant,
    QuickModel,
    Values,
    first_values,
    fit,
    quick_collective,
    quick_step,
    servers_of,
)
from stepwire.testbed.tools.calibration.measurements import Measurement, read_measurements
from stepwire.testbed.tools.calibration.possible import check_collective, check_compute

_FOLDS = 5
_MAX_POINTS = 500
_POOR = 0.1
_WITHOUT = {
    IN_A_SERVER: "No nccl-tests log of one server was given, so NVLink and NCCL's start-up keep their constants.",
    BETWEEN_SERVERS: "No nccl-tests log across servers was given, so the interconnect keeps its constants.",
    COMPUTE: "No step time was given, so compute keeps its constants.",
}
FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Calibration:
    """`summary` is what `stepwire calibrate --json` prints. `profile` can be given as `fabric.gpu`."""

    summary: CalibrationSummary

    @property
    def profile(self) -> Profile:
        return dict(self.summary["profile"])

    @property
    def rows(self) -> Rows[CalibrationSummary]:
        """One for each measurement."""
        return Rows(self.summary["points"], self.summary)


def _gpu_keys(scenario: Scenario) -> list[str]:
    fabric = scenario.settings.fabric
    if each_site := getattr(fabric, "each_site", None):
        return [f"fabric.each_site.{number}.gpu" for number in range(len(each_site))]
    return ["fabric.site.gpu" if getattr(fabric, "site", None) else "fabric.gpu"]


def _profile(scenario: Scenario, values: Values) -> GpuProfile:
    """Network constants are marked with their interconnect, and replace any that the profile had for another."""
    gpu = scenario.fabric.gpu
    network = scenario.fabric.interconnect
    assert gpu and network
    if values.keys() & NetworkConstants.model_fields.keys():
        others = {} if gpu.interconnect in (None, network.name) else dict.fromkeys(NetworkConstants.model_fields)
        gpu = gpu.model_copy(update=others | {"interconnect": network.name})
    return gpu.model_copy(update=values)


class _Point:
    """One measurement, with the scenario that reproduces it."""

    def __init__(self, scenario: Scenario, measured: Measurement) -> None:
        self._scenario = scenario
        self.measured = measured
        self._made: dict[GpuProfile, tuple[Scenario, float]] = {}
        made, predicted_s = self._predicted({})
        self.error_before = predicted_s / measured.time_s - 1
        self.constants: tuple[Constant, ...] = COMPUTE
        if not measured.is_step:
            servers = servers_of(made)
            idle = quick_collective(made)
            check_collective(measured, made.plan.collectives[0], servers)
            self.constants = IN_A_SERVER if servers.is_one else BETWEEN_SERVERS
            ratio = predicted_s / idle({})  # for links that the collective must share
            self._collective: QuickModel = lambda values: ratio * idle(values)

    def _predicted(self, values: Values) -> tuple[Scenario, float]:
        gpu = _profile(self._scenario, values)
        if gpu not in self._made:
            profiles = dict.fromkeys(_gpu_keys(self._scenario), gpu.model_dump(mode="json", exclude_none=True))
            try:
                made = load(self._scenario, {**profiles, **self.measured.settings})
            except InputError as error:
                raise InputError(f"{self.measured.place}: {error}") from None
            self._made = {gpu: (made, best_estimate(made)["iteration_time_s"])}
        return self._made[gpu]

    def error(self, values: Values) -> float:
        return self._predicted(values)[1] / self.measured.time_s - 1

    def quick_model(self, near: Values) -> QuickModel:
        return quick_step(*self._predicted(near)) if self.measured.is_step else self._collective


def _fitted(scenario: Scenario, points: Sequence[_Point]) -> dict[str, float]:
    """Each group of constants is fitted to its own kind of measurement, with those before it known."""
    site = getattr(scenario.settings.fabric, "listed", [scenario.settings.fabric])[0]
    given = site.interconnect.model_dump(exclude_none=True) if site.interconnect else {}
    values: dict[str, float] = {}
    for constants in (IN_A_SERVER, BETWEEN_SERVERS, COMPUTE):
        own = [(each.quick_model(values), each.measured.time_s) for each in points if each.constants is constants]
        free = [constant for constant in constants if constant.name not in given]
        values |= fit(first_values(scenario, free), free, own, values)
    return values


def _folds(points: Sequence[_Point]) -> Iterable[list[_Point]]:
    """Every nth point of one kind. A kind with a single point cannot be left out."""
    for is_step in (False, True):
        kind = [point for point in points if point.measured.is_step == is_step]
        yield from (kind[first::_FOLDS] for first in range(min(len(kind), _FOLDS)) if len(kind) > 1)


def _sizes_of(errors: Iterable[float | None]) -> ErrorSizes | None:
    sizes = [abs(error) for error in errors if error is not None]
    return {"median": median(sizes), "worst": max(sizes)} if sizes else None


def _notes(rows: Sequence[CalibrationPoint], points: Sequence[_Point]) -> Iterable[str]:
    for constants, note in _WITHOUT.items():
        if not any(point.constants is constants for point in points):
            yield note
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
    scenario = as_scenario(scenario)
    notes: list[str] = []
    if scenario.fabric.gpu is None:
        raise scenario.error(("fabric",), "calibration starts from a real GPU; name the nearest, like gpu: h100")
    if scenario.settings.jobs or scenario.effects:
        raise scenario.error(("fabric",), "calibration needs an idle cluster; remove jobs, events and background")
    paths = [Path(against)] if isinstance(against, str | os.PathLike) else list(map(Path, against))
    if out and Path(out).resolve() in {path.resolve() for path in paths}:
        raise InputError(f"{out}: the profile would replace a measurement; name another file")
    if out:
        check_named(Path(out), "--out")
    measurements = [each for path in paths for each in read_measurements(path, scenario, notes)]
    if not 0 < len(measurements) <= _MAX_POINTS:
        raise InputError(f"against: there are {len(measurements):,} measurements; give 1 to {_MAX_POINTS}")
    own = (getattr(scenario.settings.workload, key, None) for key in ("gpu", "layer_times"))
    if any(each.is_step for each in measurements) and any(own):
        raise scenario.error(("workload",), "its own gpu or layer_times would override the profile; remove that key")

    points: list[_Point] = []
    for each in measurements:
        report("predicting the measurements", len(points) / len(measurements))
        points.append(_Point(scenario, each))
    values = _fitted(scenario, points)
    gpu = _profile(scenario, values)
    for step in measurements:
        if step.is_step:
            check_compute(step, gpu)
    left_out: dict[_Point, float] = {}
    for fold in _folds(points):
        report("leaving measurements out", len(left_out) / len(points))
        without = _fitted(scenario, [point for point in points if point not in fold])
        left_out |= {point: point.error(without) for point in fold}
    rows: list[CalibrationPoint] = [
        {
            "place": point.measured.place,
            "name": point.measured.name,
            "measured_s": point.measured.time_s,
            "error_before": point.error_before,
            "fitted_error": point.error(values),
            "left_out_error": left_out.get(point),
        }
        for point in points
    ]
    unfitted = _profile(scenario, first_values(scenario, IN_A_SERVER + BETWEEN_SERVERS + COMPUTE))
    was = unfitted.model_dump(mode="json", exclude_none=True)
    profile = gpu.model_dump(mode="json", exclude_none=True)
    if out:
        heading = f"# Fitted by stepwire calibrate to {len(points)} measurements. Use it as fabric.gpu.\n"
        write_atomically(Path(out), heading + yaml.safe_dump(profile, sort_keys=False))
    summary: CalibrationSummary = {
        "error_before": _sizes_of(row["error_before"] for row in rows),
        "fitted_error": _sizes_of(row["fitted_error"] for row in rows),
        "left_out_error": _sizes_of(row["left_out_error"] for row in rows),
        "changed": {key: {"from": was[key], "to": value} for key, value in profile.items() if key in values},
        "profile": profile,
        "points": rows,
        "notes": [*notes, *_notes(rows, points)],
    }
    return Calibration(summary)
