"""A profile's recorded times beside the modelled ones, as rows."""

from collections import defaultdict
from statistics import median

from stepwire.results.prediction import Best, Recorded, RecordedCollective
from stepwire.units import format_size, format_time

_SHOWN = 12


def _row(name: str, calls: str, recorded_s: float, modelled_s: float) -> tuple[str, ...]:
    error = f"{modelled_s / recorded_s - 1:+.0%}" if recorded_s else "-"
    return name, calls, format_time(recorded_s), format_time(modelled_s), error


def recorded_rows(recorded: Recorded, best: Best | None) -> list[tuple[str, ...]]:
    """Alike calls share a row with their medians. Those that took longest in all come first."""
    alike: defaultdict[str, list[RecordedCollective]] = defaultdict(list)
    for call in recorded["collectives"]:
        alike[f"{call['op']} of {format_size(call['bytes'])} on {call['ranks']:,}"].append(call)
    rows = [("", "calls", "recorded", "modelled", "difference")]
    steps = [_row("the step", "", recorded["iteration_time_s"], best["iteration_time_s"])] if best else []
    longest = sorted(alike.items(), key=lambda each: -sum(call["recorded_s"] for call in each[1]))[:_SHOWN]
    for name, calls in longest:
        recorded_s = median(call["recorded_s"] for call in calls)
        steps.append(_row(name, f"{len(calls):,}", recorded_s, median(call["modelled_s"] for call in calls)))
    return [*rows, *steps]
