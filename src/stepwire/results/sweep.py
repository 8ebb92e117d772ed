"""The result of `sweep` and `study`."""

from typing import cast

from typing_extensions import TypedDict

from stepwire.results.prediction import (
    Best,
    PhysicalBound,
)


class SweepPoint(TypedDict):
    """Before these keys comes each varied key, with its value as text. `setting_of` reads those."""

    byte_factor: int | None
    time_factor: float | None
    verdict: str
    iteration_time_s: float | None  # the measured mean
    predicted_s: float | None  # by the flow model
    fct_p99_s: float | None
    drops: int | None
    retransmits: int | None
    peak_queue_bytes: int | None
    reconfigurations_per_iteration: float | None
    scale_spread: float | None
    folder: str | None
    alpha_beta_s: float | None
    error: float | None
    seed: int | None
    seed_spread: float | None
    baseline_s: float | None
    slowdown: float | None
    predicted_slowdown: float | None
    reason: str | None
    utilisation: float | None
    best: Best | None  # by the sweep's one model
    bound: PhysicalBound | None
    pauses: int | None
    paused_s: float | None
    marks: int | None
    cnps: int | None
    trims: int | None
    delivered: float | None
    cost_usd: float | None
    power_w: float | None
    fct_p50_s: float | None
    folded_ranks: int | None
    packet_s: float | None
    transceiver: str | None


def with_settings(settings: dict[str, str], point: SweepPoint) -> SweepPoint:
    return cast(SweepPoint, {**settings, **point})


def setting_of(point: SweepPoint, key: str) -> str:
    return str(point.get(key))


def model_s(point: SweepPoint) -> float | None:
    """The mean iteration by the sweep's one model."""
    best = point["best"]
    return best.get("mean_iteration_time_s", best["iteration_time_s"]) if best else None


class SweepSummary(TypedDict):
    name: str
    keys: list[str]
    verdict: str
    question: str
    answer: list[str]
    basis: list[str]  # what the answer rests on
    model: str | None
    threshold: float | None
    fastest: list[int]
    points: list[SweepPoint]
    notes: list[str]
    table: str
    report: str
