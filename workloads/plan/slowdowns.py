"""Computes when work ends on a rank that is slowed for part of the time."""

from collections.abc import Sequence
from math import inf, prod

Slowdowns = Sequence[tuple[float, float, float]]  # each a start, an end and a factor


def finish_s(start_s: float, work_s: float, slowdowns: Slowdowns) -> float:
    """
    >>> finish_s(0, 3, [(1, 3, 2)])
    4.0
    """
    while True:
        factor = prod((by for since_s, until_s, by in slowdowns if since_s <= start_s < until_s), start=1.0)
        change_s = min((at_s for *times_s, _ in slowdowns for at_s in times_s if at_s > start_s), default=inf)
        if start_s + work_s * factor <= change_s:
            return start_s + work_s * factor
        work_s = work_s - (change_s - start_s) / factor
        start_s = change_s
