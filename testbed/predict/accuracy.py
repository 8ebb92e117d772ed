"""How far a prediction may be from real hardware: what was found for its kind, and what no measurement checks."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwire.results.prediction import (
    Accuracy,
)
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Plan

SMALL_CALL_BYTES = 16 * 2**20
_COMPUTE_BOUND = 0.6  # of an iteration, on the busiest GPU; the least among the published steps is about 0.75
_CHECKED_COMPUTE = ("a100", "a100-40gb", "h100", "h100-500w", "h800")


class Record(NamedTuple):
    """Errors against measurements, each with its source left out of the fit. Nine in ten lie from `low` to `high`."""

    rows: int
    median: float  # of their sizes
    low: float
    high: float


# The benchmark `fit-ranges` makes these.
RECORDS = {
    "compute-bound": Record(63, 0.04, -0.109, 0.077),
    "network-bound": Record(294, 0.059, -0.438, 0.139),
    "small calls": Record(149, 0.197, -0.652, 0.381),
}


def kind_of(plan: Plan, compute_s: float, time_s: float) -> str:
    """A job has small calls if those carry most of its bytes."""
    if compute_s >= _COMPUTE_BOUND * time_s:
        return "compute-bound"
    sizes = [(task.size_bytes / task.calls, count * task.size_bytes) for task, count in plan.distinct_collectives]
    small_bytes = sum(total for each, total in sizes if each < SMALL_CALL_BYTES)
    return "small calls" if 2 * small_bytes > sum(total for _, total in sizes) else "network-bound"


def _unmeasured(scenario: Scenario, compute_s: float, is_window_limited: bool) -> Iterator[str]:
    assert scenario.fabric.gpu
    if is_window_limited or (scenario.whole_fabric.has_long_haul and not _on_sockets(scenario)):
        yield "RDMA over distance rests on NCCL's source code alone."
    if any(effect.retries for effect in scenario.effects):
        yield "The cost of an outage rests on NCCL's source code alone. A NIC that resends adaptively recovers sooner."
    if any(picked.startswith("PAT") for picked in scenario.picked.values()):
        yield "PAT's time rests on NCCL's source code alone."
    preset = scenario.fabric.gpu.preset
    if compute_s and preset not in _CHECKED_COMPUTE:
        yield f"No measured training step checks the {preset} preset's compute."
    algorithms = {task.algorithm for task, _ in scenario.whole_plan.distinct_collectives}
    if "deepep" in algorithms and preset != "h800":
        yield "DeepEP's time was checked only on H800s."
    if others := sorted(algorithms - {"nccl", "gloo", "deepep"}):
        yield f"No measurement checks these algorithms on real GPUs: {', '.join(others)}."


def _on_sockets(scenario: Scenario) -> bool:
    return bool(scenario.fabric.interconnect and scenario.fabric.interconnect.is_tcp)


def accuracy_of(scenario: Scenario, compute_s: float, time_s: float, is_window_limited: bool) -> Accuracy | None:
    """A textbook cluster stands for no real one, and has none."""
    if scenario.fabric.gpu is None:
        return None
    kind = kind_of(scenario.whole_plan, compute_s, time_s)
    record = RECORDS[kind]
    return {
        "kind": kind,
        "measurements": record.rows,
        "median_error": record.median,
        "range_s": [time_s / (1 + record.high), time_s / (1 + record.low)],
        "unmeasured": list(_unmeasured(scenario, compute_s, is_window_limited)),
    }
