"""The result of `compare`."""

from typing import NotRequired

from typing_extensions import TypedDict


class Compared(TypedDict):
    name: str
    measured_s: float
    predicted_s: float
    error: float
    described: NotRequired[str]  # for a flow: its ends, its size, and its line in the other file


class FctComparison(TypedDict):
    matched: int
    percentiles: list[Compared]
    median_absolute_error: float
    worst: list[Compared]
    wasserstein_s: float
    wasserstein: float
    kolmogorov_smirnov: float


class Unmatched(TypedDict):
    count: int
    first: list[str]


class Impossible(TypedDict):
    what: str
    link: list[str]
    bound_s: float
    predicted_s: float
    factor: float
    text: str


class ComparisonSummary(Compared):
    """The keys of `Compared` are those of the figure that decides."""

    run: str
    against: str
    format: str
    verdict: str
    on: str
    tolerance: float
    whole: Compared | None
    parts: list[Compared]
    iterations: list[Compared]
    ranks: list[Compared]
    collectives: list[Compared]
    fct: FctComparison | None
    only_predicted: Unmatched
    only_measured: Unmatched
    impossible: list[Impossible]
    why: str | None  # one run is slower than the other
    notes: list[str]
