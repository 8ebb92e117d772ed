"""Fits the presets' and stacks' constants to the published measurements, and judges each source with it left out.

Each constant starts from the figure that docs/real-clusters.md gives for it, and is pulled back towards that.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.optimize import least_squares

import stepwire
from benchmarks import published
from benchmarks.harness import Table
from benchmarks.published import LARGE_BYTES, median_size
from stepwire.gpus import PRESETS, GpuProfile
from stepwire.testbed.calibration.fitting import quick_collective
from stepwire.testbed.loading.plans import cluster_of
from stepwire.workloads.kinds.llm.kernels import KernelModel
from stepwire.workloads.kinds.llm.layer_pass import Exchange, pass_over
from stepwire.workloads.kinds.llm.stacks import STACKS

_A100, _H100, _ALL = ("a100", "a100-40gb"), ("h100", "h100-500w", "h200"), tuple(PRESETS)
# How far like clusters differ, as a natural logarithm: in a step or a long collective, and in a collective's latency.
_NOISE, _LATENCY_NOISE, _LATENCY_S = 0.04, 0.5, 100e-6
_INDEPENDENT_ROWS = 8  # the most that one source counts for


class Constant(NamedTuple):
    owners: tuple[str, ...]  # presets or stacks
    name: str
    start: float
    spread: float  # as a natural logarithm


NETWORK = (
    Constant(_A100, "scale_up_efficiency", 0.775, 0.05),
    Constant(_H100, "scale_up_efficiency", 0.815, 0.05),
    Constant(_H100, "nvls_efficiency", 0.85, 0.05),
    Constant(_A100, "nccl_startup", 12e-6, 0.5),
    Constant((*_H100, "b200"), "nccl_startup", 3e-6, 0.5),
    Constant(_ALL, "nic_efficiency", 0.97, 0.01),
    Constant(_ALL, "sharp_efficiency", 0.58, 0.3),
    Constant(_ALL, "nccl_send_efficiency", 0.95, 0.05),
    Constant(_ALL, "nccl_scale_up_latency", 1.0, 0.3),
    Constant(_ALL, "nccl_network_latency", 1.0, 0.3),
    Constant(_ALL, "nccl_ramp", 0.4, 0.5),
)
COMPUTE = (
    Constant(_A100, "matmul_efficiency", 0.8, 0.06),
    Constant(_H100, "matmul_efficiency", 0.72, 0.06),
    Constant(_A100, "flash_2_efficiency", 0.6, 0.15),
    Constant(_H100, "flash_2_efficiency", 0.33, 0.1),
    Constant(_H100, "attention_efficiency", 0.55, 0.15),
    Constant(("h100-500w",), "compute_slowdown", 1.15, 0.15),
    Constant(("megatron",), "elementwise_passes", 1.5, 0.25),
    Constant(("megatron",), "overlap_cost", 0.3, 0.4),
    Constant(("megatron-2022",), "score_bytes", 13, 0.25),
    Constant(("megatron-2021",), "score_bytes", 13, 0.25),
    Constant(("pytorch",), "elementwise_passes", 3, 0.25),
    Constant(("pytorch-compile",), "elementwise_passes", 1, 0.25),
    Constant(("pytorch", "pytorch-compile"), "parameter_bytes", 16, 0.4),
    Constant(("pytorch", "pytorch-compile"), "overlap_cost", 0.4, 0.4),
)


def _of(owner, values):
    return {constant.name: value for constant, value in values.items() if owner in constant.owners}


@contextmanager
def _with(values):
    profiles = {name: GpuProfile.named(name).model_copy(update=_of(name, values)) for name in PRESETS}
    presets = {name: profile.model_dump(mode="json") for name, profile in profiles.items()}
    with patch.dict(PRESETS, presets), patch.dict(STACKS, {n: replace(s, **_of(n, values)) for n, s in STACKS.items()}):
        yield


def _quick_collective(case):
    scenario = stepwire.load(case.scenario)
    model, gpu = quick_collective(scenario), scenario.fabric.gpu
    return lambda values: model(gpu.model_copy(update=_of(gpu.preset, values)))


def _quick_step(case):
    """The prediction with today's constants, moved by the change in the last stage's compute."""
    scenario = stepwire.load(case.scenario)
    workload, gpu = scenario.settings.workload, scenario.fabric.gpu
    config = workload.config(cluster_of(scenario.fabric, 0), merged=True)
    parts = config.parts(config.stages - 1)
    layers, passes = [part for part in parts if part.layer is not None], config.micro_batches
    passes += (config.stages - 1) / workload.virtual_stages
    counted = [(layers[0], len(layers)), *((part, 1) for part in parts if part.layer is None)]

    def compute_s(values):
        kernels = KernelModel(
            shape=config.shape,
            gpu=gpu.model_copy(update=_of(gpu.preset, values)),
            stack=replace(config.stack, **_of(workload.stack, values)),
            batch=config.batch,
            dtype=workload.dtype,
            flash_attention=config.flash_attention,
        )
        other = replace(config, times=kernels.times())
        return passes * sum(
            count * (item.beside_s if isinstance(item, Exchange) else item.duration_s)
            for part, count in counted
            for backward in (False, True)
            for item in pass_over(other, part, backward)
        )

    rest_s = stepwire.predict(scenario).summary["best"]["iteration_time_s"] - compute_s({})
    return lambda values: rest_s + compute_s(values)


def _fit(constants, points):
    starts, spreads = np.array([(constant.start, constant.spread) for constant in constants]).T
    highest = [-np.log(each.start) if each.name.endswith("efficiency") else np.inf for each in constants]

    rows = Counter(case.source for case, _ in points)
    weights = np.sqrt([min(_INDEPENDENT_ROWS / rows[case.source], 1) for case, _ in points])
    noises = np.array([_NOISE + _LATENCY_NOISE * min(_LATENCY_S / case.time_s, 1) for case, _ in points])

    def values(logs):
        return dict(zip(constants, (starts * np.exp(logs)).tolist(), strict=True))

    def residuals(logs):
        tried = values(logs)
        errors = np.log([model(tried) / case.time_s for case, model in points]) / noises
        # Far-off rows count for less, and the pull towards each start stays quadratic.
        return np.concatenate([weights * np.sign(errors) * np.sqrt(2 * (np.sqrt(1 + errors**2) - 1)), logs / spreads])

    found = least_squares(residuals, np.zeros(len(starts)), bounds=(-np.inf, highest), x_scale=spreads, ftol=1e-3)
    return values(found.x)


def _left_out(constants, cases, quick):
    """Prints the constants fitted to everything. Returns each case's error with its source left out of the fit."""
    points = [(case, quick(case)) for case in cases]
    table = Table("Constants fitted to every source", "of", "constant", "start", "fitted", "in use")
    for constant, value in _fit(constants, points).items():
        owner = constant.owners[0]
        used = getattr(STACKS[owner] if owner in STACKS else GpuProfile.named(owner), constant.name)
        shown = (f"{each:.3g}" for each in (constant.start, value, used))
        table.row(", ".join(constant.owners), constant.name, *shown, met=abs(used / value - 1) < constant.spread / 4)
    errors = []
    for source in dict.fromkeys(case.source for case in cases):
        with _with(_fit(constants, [point for point in points if point[0].source != source])):
            errors += [(case, case.error()) for case in cases if case.source == source]
    return errors


def _by_source(title, errors, target):
    table = Table(
        f"{title}, each source left out of the fit (target: median {target:.0%})", "source", "rows", "median", "worst"
    )
    for source in (*dict.fromkeys(case.source for case, _ in errors), "all"):
        own = [error for case, error in errors if source in (case.source, "all")]
        shown = str(len(own)), f"{median_size(own):.1%}", f"{max(own, key=abs):+.1%}"
        table.row(source, *shown, met=source != "all" or median_size(own) <= target)


def fit_collectives():
    errors = _left_out(NETWORK, published.collectives(), _quick_collective)
    _by_source("Collectives from 16 MiB", [each for each in errors if each[0].row["bytes"] >= LARGE_BYTES], 0.1)
    _by_source("Smaller collectives", [each for each in errors if each[0].row["bytes"] < LARGE_BYTES], 0.3)


def fit_training():
    _by_source("Training steps", _left_out(COMPUTE, published.steps(), _quick_step), 0.07)
