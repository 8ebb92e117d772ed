"""Fits a profile's constants by least squares. Each stays near its first value unless the measurements move it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.gpus import GpuProfile
from stepwire.interconnects import NetworkConstants
from stepwire.testbed.predict.solvers.alpha_beta import computed_s
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario.building.servers import ServerFinder
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import rounded
from stepwire.workloads.algorithms.nccl.timing import idle_time_s
from stepwire.workloads.algorithms.nccl.tuner import pick
from stepwire.workloads.plan.grid import Servers

Values = Mapping[str, float]  # of the constants that differ from the scenario's
QuickModel = Callable[[Values], float]


class Constant(NamedTuple):
    name: str
    spread: float  # how far like clusters differ in it, as a natural logarithm
    most: float
    is_a_ceiling: bool = False  # it may change nothing until it falls below another


IN_A_SERVER = (
    Constant("scale_up_efficiency", 0.1, 1),
    Constant("nvls_efficiency", 0.1, 1),
    Constant("nccl_startup", 1.5, 1),
    Constant("nccl_scale_up_latency", 0.7, 1000),
    Constant("nccl_ramp", 0.7, 1000),
    Constant("nvls_ramp", 0.7, 1000),
    Constant("nccl_send_efficiency", 0.1, 1),
    Constant("nccl_ll_bandwidth", 0.3, 1e17),
)
BETWEEN_SERVERS = (
    Constant("nic_efficiency", 0.2, 1, is_a_ceiling=True),
    Constant("nic_limit", 0.7, 1e17),
    Constant("all_to_all_efficiency", 0.3, 1),
    Constant("sharp_efficiency", 0.3, 1),
    Constant("nccl_network_latency", 1.0, 1000),
    Constant("nccl_message_time", 1.0, 1),
    Constant("nccl_network_ramp", 0.7, 1000),
)
COMPUTE = (Constant("compute_slowdown", 0.3, 100),)
_NOISE = 0.02  # of a measured time
_LOWER_CEILINGS = (0.75, 0.5)  # of the first value, from which the fit is also tried


def servers_of(scenario: Scenario) -> Servers:
    """Those of the scenario's one NCCL call."""
    (task,) = scenario.plan.collectives
    return ServerFinder(scenario.fabric, scenario.settings.nccl_variables).of(task.groups.members[0], "allowed")[0]


def first_values(scenario: Scenario, constants: Sequence[Constant]) -> dict[str, float]:
    """Those of these constants that this GPU and interconnect have."""
    owners = (
        scenario.fabric.interconnect if c.name in NetworkConstants.model_fields else scenario.fabric.gpu
        for c in constants
    )
    values = {each.name: getattr(owner, each.name) for each, owner in zip(constants, owners, strict=True)}
    return {name: value for name, value in values.items() if value and value < inf}


def with_values(servers: Servers, values: Values) -> Servers:
    of_network = {name: value for name, value in values.items() if name in NetworkConstants.model_fields}
    gpu = servers.gpu.model_copy(update={name: value for name, value in values.items() if name not in of_network})
    first = servers.interconnect
    network = replace(servers.interconnect, **of_network)  # type: ignore[arg-type]
    if servers.nic_bps / servers.nics_per_gpu > 0.999 * first.nic_limit:
        nic_factor = network.nic_limit / first.nic_limit
    else:
        nic_factor = network.nic_efficiency / first.nic_efficiency
    return replace(
        servers,
        gpu=gpu,
        interconnect=network,
        scale_up_bps=servers.scale_up_bps * gpu.scale_up_efficiency / servers.gpu.scale_up_efficiency,
        nic_bps=servers.nic_bps * nic_factor,
    )


def quick_collective(scenario: Scenario) -> QuickModel:
    """The scenario's one NCCL call on an idle cluster."""
    (task,) = scenario.plan.collectives
    servers = servers_of(scenario)

    def time_s(values: Values) -> float:
        other = with_values(servers, values)
        return idle_time_s(pick(task.op, task.size_bytes, other), task.size_bytes, other)

    return time_s


def quick_step(scenario: Scenario, predicted_s: float) -> QuickModel:
    """A training step whose compute changes with the profile, and whose exposed communication stays as predicted."""
    compute_s = solvers_for(scenario).alpha_beta.compute_chain_s(scenario.plan, computed_s)
    gpu = scenario.fabric.gpu
    assert isinstance(gpu, GpuProfile)
    first = gpu.compute_slowdown
    return lambda values: predicted_s + compute_s * (values.get("compute_slowdown", first) / first - 1)


def _solve(
    first: Values, constants: Sequence[Constant], points: Sequence[tuple[QuickModel, float]], known: Values
) -> dict[str, float]:
    from scipy.optimize import least_squares

    names = [each.name for each in constants]
    starts = np.array([first[each.name] for each in constants])
    spreads, highest = np.array([(constant.spread, constant.most) for constant in constants]).T

    def values(logs: NDArray[np.float64]) -> dict[str, float]:
        return dict(zip(names, (starts * np.exp(logs)).tolist(), strict=True))

    def residuals(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        tried = {**known, **values(logs)}
        return np.concatenate([np.log([model(tried) / time_s for model, time_s in points]) / _NOISE, logs / spreads])

    ceilings = np.array([each.is_a_ceiling for each in constants])
    bounds = (-4, np.log(highest / starts))
    beginnings = [ceilings * log(share) for share in (1, *(_LOWER_CEILINGS if ceilings.any() else ()))]
    found = (least_squares(residuals, each, bounds=bounds, x_scale=spreads, loss="soft_l1") for each in beginnings)
    return values(min(found, key=lambda each: each.cost).x)


def fit(
    first: Values, constants: Sequence[Constant], points: Sequence[tuple[QuickModel, float]], known: Values
) -> dict[str, float]:
    """The constants that the points move. A point is a model and its measured time; a far-off one counts for less.

    A constant whose fitted value changes no point by half a measurement's noise was not identified, and keeps its
    first value.
    """
    constants = [constant for constant in constants if constant.name in first]
    while points and constants:
        fitted = _solve(first, constants, points, known)
        times_s = [model({**known, **fitted}) for model, _ in points]
        effects = {}
        for name in fitted:
            undone = {**known, **fitted, name: first[name]}
            effects[name] = max(
                abs(log(model(undone) / each_s)) for (model, _), each_s in zip(points, times_s, strict=True)
            )
        if min(effects.values()) > _NOISE / 2:
            return {name: rounded(value, 4) for name, value in fitted.items()}
        constants = [constant for constant in constants if effects[constant.name] > _NOISE / 2]
    return {}
