"""Figures that a prediction and a run both have."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class FctStatistics(TypedDict):
    count: int
    p50: float | None
    p99: float | None
    max: float | None
    merged: NotRequired[bool]  # each flow stands for several messages, so these are not the job's own FCTs
    estimated: NotRequired[bool]  # from each kind of call by itself, and not from following every message


FctName = Literal["p50", "p99", "max"]


class Utilisation(TypedDict):
    mean: float
    levels: dict[str, float]


class Training(TypedDict):
    tokens_per_iteration: int
    sync_every: int
    local_step_s: float
    syncing_step_s: float
    mean_step_s: float
    tokens_per_s: float
    train_tokens: float | None
    time_to_train_s: float | None


class RoceCounts(TypedDict):
    pauses: int
    paused_s: float  # summed over ports
    marks: int
    cnps: int
    timeouts: int
    packet_hops: int
    trims: int
    peak_queue_bytes: int
    delivered: float  # as a share of the bytes sent
    lowest_rate_bps: NotRequired[float | None]
    lowest_window_bytes: NotRequired[float | None]


class SizeRow(TypedDict):
    """One size of a collective, in the terms of nccl-tests."""

    size_bytes: int
    time_s: float | None
    algbw_bytes_per_s: float | None
    busbw_bytes_per_s: float | None
    # Only a run has these three.
    predicted_s: NotRequired[float]
    verdict: NotRequired[str]
    folder: NotRequired[str]
    doubts: NotRequired[list[str]]


class FoldedLevel(TypedDict):
    name: str
    tier: str
    rate_bps: float
    capacity_bps: float


class Folded(TypedDict):
    ranks: int
    whole_ranks: int
    kept: list[int]
    link_shares: dict[str, float]
    levels: list[FoldedLevel]
    tier_bytes: dict[str, float]
    circuit_scale: float
    difference: float | None
    doubts: list[str]


class LayoutSwitch(TypedDict):
    bytes: int
    iteration_before_s: float | None
    iteration_after_s: float | None
    fits: NotRequired[bool]
    doubts: list[str]
    time_s: float
    iterations_to_repay: int | None
