"""Fits the presets' and stacks' constants to the published measurements, and judges each source with it left out.

Each constant starts from the figure that the manual gives for it, and is pulled back towards that.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.optimize import least_squares

import stepwire
from benchmarks.table import Table
from stepwire.gpus import PRESETS, GpuProfile
from stepwire.interconnects import INTERCONNECTS
from stepwire.testbed.predict.accuracy import RECORDS
from stepwire.testbed.scenario.building.plans import cluster_of
from stepwire.testbed.tools.calibration.fitting import quick_collective
from stepwire.workloads.kinds.llm.layer_pass import pass_over
from stepwire.workloads.kinds.llm.schedules.passes import Direction
from stepwire.workloads.transformer.kernels import KernelModel
from stepwire.workloads.transformer.stacks import STACKS
from tests.support import published
from tests.support.published import median_size

_A100 = ("a100", "a100-40gb")
_H100 = ("h100", "h100-500w", "h200")
_B200 = ("b200", "gb200")
_GPUS = tuple(PRESETS)
_VERBS = ("infiniband", "roce")
# How far like clusters differ, as a natural logarithm: in a step or a long collective, and more in one under 1 ms.
_NOISE = 0.04
_LATENCY_NOISE = 0.2
_LATENCY_S = 1e-3
_INDEPENDENT_ROWS = 12  # the most that one source counts for


class Constant(NamedTuple):
    owners: tuple[str, ...]  # presets, interconnects or stacks
    name: str
    start: float
    spread: float  # as a natural logarithm


NETWORK = (
    Constant(_A100, "scale_up_efficiency", 0.775, 0.05),
    Constant(_H100, "scale_up_efficiency", 0.815, 0.05),
    Constant(_B200, "scale_up_efficiency", 0.78, 0.07),
    Constant(_H100, "nvls_efficiency", 0.85, 0.05),
    Constant(("b200",), "nvls_efficiency", 0.76, 0.1),
    Constant(("gb200",), "nvls_efficiency", 0.76, 0.15),
    Constant(("gb200",), "nccl_nics", 16, 0.5),
    *(Constant(owners, "nccl_startup", 3e-6, 0.7) for owners in (_A100, _H100, _B200)),
    Constant(_GPUS, "nccl_scale_up_latency", 1.0, 0.3),
    Constant(_GPUS, "nccl_ramp", 0.4, 0.5),
    Constant(_GPUS, "nvls_ramp", 0.4, 0.7),
    Constant(_GPUS, "nccl_send_efficiency", 0.95, 0.05),
    Constant(("efa",), "nic_efficiency", 0.93, 0.05),
    Constant(("slingshot",), "nic_efficiency", 0.93, 0.15),
    Constant(("sockets",), "nic_efficiency", 0.96, 0.02),
    Constant((*_VERBS, "efa", "sockets"), "all_to_all_efficiency", 0.95, 0.05),
    Constant(("slingshot",), "all_to_all_efficiency", 0.95, 0.3),
    Constant(tuple(INTERCONNECTS), "sharp_efficiency", 0.58, 0.3),
    Constant(_VERBS, "nccl_network_latency", 1.5, 0.5),
    *(Constant((name,), "nccl_network_latency", 5, 0.5) for name in ("efa", "slingshot")),
    Constant(_VERBS, "nccl_message_time", 2e-6, 0.5),
    *(Constant((name,), "nccl_message_time", 4e-6, 0.7) for name in ("efa", "slingshot")),
    *(Constant(owners, "nccl_network_ramp", 1, 0.5) for owners in (_VERBS, ("efa",), ("slingshot",))),
)
# Without the one cluster that shows it: the most that Zhang et al. (NetAI 2020) saw NCCL move over TCP at 100 Gb/s.
_UNFITTED_NIC_LIMIT = {Constant(("sockets",), "nic_limit", 32e9, 0): 32e9}
COMPUTE = (
    Constant(_A100, "matmul_efficiency", 0.8, 0.06),
    Constant(_H100, "matmul_efficiency", 0.72, 0.06),
    Constant(_A100, "flash_2_efficiency", 0.6, 0.15),
    Constant(_H100, "flash_2_efficiency", 0.33, 0.3),
    Constant(_H100, "attention_efficiency", 0.55, 0.15),
    Constant(_GPUS, "speed_spread", 0.015, 0.5),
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
    presets = {name: profile.model_dump(mode="json", exclude_none=True) for name, profile in profiles.items()}
    stacks, networks = ({n: replace(x, **_of(n, values)) for n, x in each.items()} for each in (STACKS, INTERCONNECTS))
    with patch.dict(PRESETS, presets), patch.dict(STACKS, stacks), patch.dict(INTERCONNECTS, networks):
        yield


def _quick_collective(case):
    scenario = stepwire.load(case.scenario)
    model = quick_collective(scenario)
    gpu = scenario.fabric.gpu.preset
    network = scenario.fabric.interconnect.name
    ratio = published.predicted_s(scenario) / model({}) if "round_trip_ms" in case.row else 1
    return lambda values: ratio * model(_of(gpu, values) | _of(network, values))


def _says_something_of_nccl(case):
    """superbench's one thread launched all 8 GPUs, which slows its shorter calls. Training has a process for each."""
    return case.row["library"] == "nccl" and not (case.source == "superbench" and case.row["bytes"] < 2**27)


def _quick_step(case):
    """The prediction with today's constants, moved by the change in the last stage's compute."""
    scenario = stepwire.load(case.scenario)
    workload = scenario.settings.workload
    gpu = scenario.fabric.gpu
    config = workload.config(cluster_of(scenario.fabric, 0), merged=True)
    parts = config.parts(config.stages - 1)
    layers = [part for part in parts if part.layer is not None]
    passes = config.micro_batches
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
            gpus=scenario.ranks,
        )
        other = replace(config, times=kernels.times())
        return passes * sum(
            count * item.compute_s
            for part, count in counted
            for direction in (Direction.FORWARD, Direction.BACKWARD)
            for item in pass_over(other, part, direction)
        )

    rest_s = stepwire.predict(scenario).summary["best"]["iteration_time_s"] - compute_s({})
    return lambda values: rest_s + compute_s(values)


def _fit(constants, points):
    starts, spreads = np.array([(constant.start, constant.spread) for constant in constants]).T
    highest = [-np.log(each.start) if each.name.endswith("efficiency") else np.inf for each in constants]

    rows = Counter(case.source for case, _ in points)
    weights = np.sqrt([min(_INDEPENDENT_ROWS / rows[case.source], 1) for case, _ in points])
    noises = np.array([_NOISE + _LATENCY_NOISE * min(_LATENCY_S / case.time_s, 1) ** 0.5 for case, _ in points])

    def values(logs):
        return dict(zip(constants, (starts * np.exp(logs)).tolist(), strict=True))

    def residuals(logs):
        tried = values(logs)
        errors = np.log([model(tried) / case.time_s for case, model in points]) / noises
        # Far-off rows count for less, and the pull towards each start stays quadratic.
        return np.concatenate([weights * np.sign(errors) * np.sqrt(2 * (np.sqrt(1 + errors**2) - 1)), logs / spreads])

    found = least_squares(residuals, np.zeros(len(starts)), bounds=(-np.inf, highest), x_scale=spreads, ftol=3e-3)
    return values(found.x)


def _show_fit(constants, points):
    table = Table("Constants fitted to every source", "of", "constant", "start", "fitted", "in use")
    for constant, value in _fit(constants, points).items():
        owner = constant.owners[0]
        used = getattr(STACKS.get(owner) or INTERCONNECTS.get(owner) or GpuProfile.named(owner), constant.name)
        shown = (f"{each:.3g}" for each in (constant.start, value, used))
        table.row(", ".join(constant.owners), constant.name, *shown, met=abs(used / value - 1) < constant.spread / 4)


def _left_out(constants, cases, points):
    """Each case's error with its source left out of the fit."""
    _show_fit(constants, points)
    errors = []
    for source in dict.fromkeys(case.source for case in cases):
        with _with(_fit(constants, [point for point in points if point[0].source != source])):
            errors += [(case, case.error()) for case in cases if case.source == source]
    return errors


@cache
def _collective_errors():
    cases = published.collectives()
    return _left_out(
        NETWORK, cases, [(case, _quick_collective(case)) for case in filter(_says_something_of_nccl, cases)]
    )


@cache
def _step_errors():
    cases = published.steps()
    return _left_out(COMPUTE, cases, [(case, _quick_step(case)) for case in cases])


@cache
def _slowdown_errors():
    """No constant is fitted to these, but the sockets' `nic_limit` is what azuretcp's author measured."""
    errors = []
    for control, slower in published.slowdowns():
        with _with(_UNFITTED_NIC_LIMIT):
            errors += published.slowdown_errors(control, slower)
    return errors


def _by_source(title, errors, target, least_near=0.0, most_bias=1.0):
    heading = f"{title}, each source left out of the fit (target: median {target:.0%})"
    table = Table(heading, "source", "rows", "median", "signed median", "within 20%", "worst")
    for source in (*dict.fromkeys(case.source for case, _ in errors), "all"):
        own = [error for case, error in errors if source in (case.source, "all")]
        near = sum(abs(error) <= 0.2 for error in own) / len(own)
        shown = f"{median_size(own):.1%}", f"{median(own):+.1%}", f"{near:.0%}", f"{max(own, key=abs):+.1%}"
        met = median_size(own) <= target and near >= least_near and abs(median(own)) <= most_bias
        table.row(source, str(len(own)), *shown, met=source != "all" or met)


def fit_collectives():
    _by_source("Collectives from 16 MiB", [each for each in _collective_errors() if each[0].is_large], 0.1)
    _by_source("Smaller collectives", [each for each in _collective_errors() if not each[0].is_large], 0.2)


def fit_training():
    _by_source("Training steps", _step_errors(), 0.05, most_bias=0.02)


def slowdowns():
    _by_source("Slowdowns", _slowdown_errors(), 0.05, least_near=0.9)


def fit_ranges():
    """The figures that a prediction quotes for its kind."""
    by_kind = {
        "compute-bound": _step_errors(),
        "network-bound": [each for each in _collective_errors() if each[0].is_large] + _slowdown_errors(),
        "small calls": [each for each in _collective_errors() if not each[0].is_large],
    }
    table = Table("Errors by kind, each source left out", "kind", "rows", "median", "5th percentile", "95th percentile")
    for kind, found in by_kind.items():
        errors = [error for _, error in found]
        figures = len(errors), median_size(errors), *np.percentile(errors, (5, 95))
        is_quoted = np.allclose(figures, RECORDS[kind], atol=0.01)
        table.row(kind, str(len(errors)), *(f"{figure:.3f}" for figure in figures[1:]), met=is_quoted)
