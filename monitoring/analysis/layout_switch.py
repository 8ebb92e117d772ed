"""How many iterations repay a change of layout."""

from collections.abc import Mapping
from math import ceil
from typing import Any


def iterations_to_repay(transfer_s: float, before_s: float, after_s: float) -> int | None:
    """
    >>> iterations_to_repay(0.06, 1.0, 0.975), iterations_to_repay(0.06, 1.0, 1.0)
    (3, None)
    """
    return ceil(transfer_s / (before_s - after_s)) if after_s < before_s else None


def with_transfer_time(figures: Mapping[str, Any], time_s: float) -> dict[str, Any]:
    before_s = figures["iteration_before_s"]
    after_s = figures["iteration_after_s"]
    possible = before_s and after_s and figures.get("fits", True)
    repaid = iterations_to_repay(time_s, before_s, after_s) if possible else None
    return {**figures, "time_s": time_s, "iterations_to_repay": repaid}
