"""The statistics that measurements and models share."""

from collections.abc import Collection, Sequence
from statistics import fmean, median

from stepwire.results.figures import (
    FctStatistics,
)
from stepwire.results.run import (
    Spread,
)


def percentile(values: Collection[float], share: float) -> float:
    """The value with that share of the others below it, as HPCC's scripts take it.

    FCTs cluster by tier, and a value interpolated between two clusters would be no flow's.

    >>> percentile([1, 1, 9, 9], 0.5)
    9
    """
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def fct_statistics(fcts_s: Sequence[float], merged: bool = False) -> FctStatistics:
    """`merged` marks flows that each stand for several messages."""
    if not fcts_s:
        return {"count": 0, "p50": None, "p99": None, "max": None}
    figures: FctStatistics = {
        "count": len(fcts_s),
        "p50": percentile(fcts_s, 0.5),
        "p99": percentile(fcts_s, 0.99),
        "max": max(fcts_s),
    }
    if merged:
        figures["merged"] = True
    return figures


def spread(times_s: Sequence[float]) -> Spread:
    if not times_s:
        return {"median": None, "mean": None, "min": None, "max": None}
    return {"median": median(times_s), "mean": fmean(times_s), "min": min(times_s), "max": max(times_s)}
