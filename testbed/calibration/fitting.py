"""Fits a profile's constants by least squares. Each stays near its first value unless the measurements move it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.gpus import GpuProfile
from stepwire.testbed.loading.scenario import Scenario
from stepwire.testbed.loading.servers import ServerFinder
from stepwire.testbed.models.alpha_beta import computed_s
from stepwire.workloads.algorithms.nccl.tuner import pick

QuickModel = Callable[[GpuProfile], float]


class Constant(NamedTuple):
    name: str
    spread: float  # how far like clusters differ in it, as a natural logarithm
    most: float


NETWORK = (
    Constant("scale_up_efficiency", 0.1, 1),
    Constant("nic_efficiency", 0.2, 1),
    Constant("nvls_efficiency", 0.1, 1),
    Constant("sharp_efficiency", 0.3, 1),
    Constant("nccl_startup", 1.5, 1),
    Constant("nccl_scale_up_latency", 0.7, 1000),
    Constant("nccl_network_latency", 1.0, 1000),
    Constant("nccl_ramp", 0.7, 1000),
    Constant("nccl_send_efficiency", 0.1, 1),
    Constant("nccl_ll_bandwidth", 0.3, 1e17),
)
COMPUTE = (Constant("compute_slowdown", 0.3, 100),)
_NOISE = 0.02  # of a measured time


def quick_collective(scenario: Scenario) -> QuickModel:
    """The scenario's one NCCL call on an idle cluster, for any profile."""
    (task,), first = scenario.plan.collectives, scenario.fabric.gpu
    servers = ServerFinder(scenario.fabric).of(task.groups.members[0], "allowed")[0]
    assert first

    def time_s(gpu: GpuProfile) -> float:
        other = replace(
            servers,
            gpu=gpu,
            scale_up_bps=servers.scale_up_bps * gpu.scale_up_efficiency / first.scale_up_efficiency,
            nic_bps=servers.nic_bps * gpu.nic_efficiency / first.nic_efficiency,
        )
        return pick(task.op, task.size_bytes, other).time_s(task.size_bytes, other)

    return time_s


def quick_step(scenario: Scenario, predicted_s: float) -> QuickModel:
    """A training step whose compute changes with the profile, and whose exposed communication stays as predicted."""
    compute_s, first = scenario.models().alpha_beta.compute_chain_s(scenario.plan, computed_s), scenario.fabric.gpu
    assert first
    return lambda gpu: predicted_s + compute_s * (gpu.compute_slowdown / first.compute_slowdown - 1)


def fit(first: GpuProfile, constants: Sequence[Constant], points: Sequence[tuple[QuickModel, float]]) -> GpuProfile:
    """Each point is a model and its measured time. Errors are relative, and one far-off point counts for less."""
    from scipy.optimize import least_squares

    constants = [constant for constant in constants if getattr(first, constant.name)]
    starts = np.array([getattr(first, constant.name) for constant in constants])
    spreads, highest = np.array([(constant.spread, constant.most) for constant in constants]).T

    def profile(logs: NDArray[np.float64]) -> GpuProfile:
        values = (starts * np.exp(logs)).tolist()
        return first.model_copy(update={each.name: value for each, value in zip(constants, values, strict=True)})

    def residuals(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        gpu = profile(logs)
        return np.concatenate([np.log([model(gpu) / time_s for model, time_s in points]) / _NOISE, logs / spreads])

    if not points:
        return first
    found = least_squares(
        residuals, np.zeros(len(starts)), bounds=(-4, np.log(highest / starts)), x_scale=spreads, loss="soft_l1"
    )
    fitted = profile(found.x)
    moved = (constant.name for constant, log in zip(constants, found.x, strict=True) if abs(log) > 1e-3)
    return first.model_copy(update={name: float(f"{getattr(fitted, name):.4g}") for name in moved})
