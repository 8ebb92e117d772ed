"""Orders a search's candidates, and marks the best trade-offs."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

from stepwire.errors import InputError
from stepwire.results.search import Candidate, measured_s
from stepwire.settings import suggest
from stepwire.testbed.tools.sweeps.values import magnitude, value_text

_FIGURES: dict[str, Callable[[Candidate], float]] = {
    "time": lambda candidate: candidate["iteration_time_s"],
    "cost": lambda candidate: candidate["cost_usd"],
    "power": lambda candidate: candidate["power_w"],
}


def objective(minimise: str, vary: Mapping[str, Sequence[Any]]) -> Callable[[Candidate], float]:
    if minimise in _FIGURES:
        return _FIGURES[minimise]
    if minimise not in vary:
        raise InputError(
            f'--minimise: "{minimise}" is not a figure or a varied key; {suggest(minimise, [*_FIGURES, *vary])}'
        )
    for value in vary[minimise]:
        if magnitude(value) is None:
            raise InputError(
                f'--minimise: {minimise} is "{value_text(value)}", which is no amount; minimise time, cost or power'
            )
    return lambda candidate: magnitude(candidate["settings"][minimise]) or 0.0


def mark_trade_offs(candidates: Sequence[Candidate]) -> None:
    """`pareto` is true where no other candidate is as cheap and faster, or as fast and cheaper."""
    fastest = (inf, inf)
    for candidate in sorted(candidates, key=lambda each: (each["cost_usd"], each["iteration_time_s"])):
        own = candidate["iteration_time_s"], candidate["cost_usd"]
        fastest = min(fastest, own)
        candidate["pareto"] = own == fastest


def by_measurements(
    confirmed: Sequence[Candidate], minimise: str, score: Callable[[Candidate], float], limit_s: float | None
) -> list[Candidate]:
    """A valid measurement outranks a prediction, and one that is over the limit goes last."""

    def place(candidate: Candidate) -> tuple[bool, bool, float, float]:
        is_valid = candidate["verdict"] == "valid"
        time_s = measured_s(candidate) or candidate["iteration_time_s"]
        too_slow = limit_s is not None and time_s > limit_s
        return too_slow, not is_valid, time_s if minimise == "time" else score(candidate), time_s

    return sorted(confirmed, key=place)
