"""How many iterations repay a change of layout."""

from math import ceil

from stepwire.results.figures import (
    LayoutSwitch,
)


def iterations_to_repay(transfer_s: float, before_s: float, after_s: float) -> int | None:
    """
    >>> iterations_to_repay(0.06, 1.0, 0.975), iterations_to_repay(0.06, 1.0, 1.0)
    (3, None)
    """
    return ceil(transfer_s / (before_s - after_s)) if after_s < before_s else None


def with_transfer_time(switch: LayoutSwitch, time_s: float) -> LayoutSwitch:
    before_s = switch["iteration_before_s"]
    after_s = switch["iteration_after_s"]
    repaid = None
    if before_s and after_s and switch.get("fits", True):
        repaid = iterations_to_repay(time_s, before_s, after_s)
    return {**switch, "time_s": time_s, "iterations_to_repay": repaid}
