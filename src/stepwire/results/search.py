"""The result of `search`."""

from typing import NotRequired

from typing_extensions import TypedDict


class CandidateFigures(TypedDict):
    iteration_time_s: float
    model: str
    doubts: list[str]
    cost_usd: float
    power_w: float
    gpu_memory_bytes: float | None


class Candidate(CandidateFigures):
    settings: dict[str, object]  # as `--set` takes them
    pareto: NotRequired[bool]
    present: NotRequired[bool]  # the layout that the scenario has
    # After events.
    switch_s: NotRequired[float]
    iterations_to_repay: NotRequired[int | None]
    # Once it has been emulated.
    measured_s: NotRequired[float | None]
    folded: NotRequired[bool]
    verdict: NotRequired[str]
    reason: NotRequired[str | None]
    folder: NotRequired[str | None]


def measured_s(candidate: Candidate) -> float | None:
    """By a valid run."""
    return candidate["measured_s"] if candidate.get("verdict") == "valid" else None


class Dropped(TypedDict):
    memory: int
    too_slow: int
    invalid: int


class SearchSummary(TypedDict):
    name: str
    minimise: str
    limit_s: float | None
    candidates: list[Candidate]
    outside: list[Candidate]
    dropped: Dropped
    notes: list[str]
    verdict: str
    present_s: NotRequired[float]
    table: NotRequired[str]
    report: NotRequired[str]
