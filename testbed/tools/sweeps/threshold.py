"""Where a sweep's slowdown crosses its threshold, and what the sweep's answer rests on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import fmean

from stepwire.monitoring.views.comparison import model_title
from stepwire.monitoring.views.sentences import listed
from stepwire.monitoring.views.settings import key_words, settings_phrase
from stepwire.results.sweep import SweepPoint, model_s, setting_of
from stepwire.testbed.tools.sweeps.definition import Study
from stepwire.testbed.tools.sweeps.values import magnitude
from stepwire.units import format_percent, format_time


def _along_a_line(added: dict[str, float], threshold: float) -> str:
    """`added` is the share that each value adds to the baseline's time."""

    def at(value: str) -> str:
        return f"{value} ({added[value]:+.1%})"

    limit = format_percent(threshold)
    within = [value for value in added if added[value] <= threshold]
    if len(within) == len(added):
        return f"the slowdown stays within {limit}, and is greatest at {at(max(added, key=added.__getitem__))}"
    if not within:
        return f"the slowdown is always over {limit}, and is least at {at(min(added, key=added.__getitem__))}"
    if None in map(magnitude, added):
        return f"the slowdown is within {limit} only for {listed(list(map(at, within)))}"
    neighbours = pairwise(sorted(added, key=lambda value: magnitude(value) or 0.0))
    crossings = [f"between {at(a)} and {at(b)}" for a, b in neighbours if (a in within) != (b in within)]
    return f"the slowdown crosses {limit} {', and again '.join(crossings)}"


def crossings(rows: Sequence[SweepPoint], keys: Sequence[str], threshold: float) -> Iterator[str]:
    """A sentence for each line of the plot. Valid runs decide, or where there are none the predictions."""
    is_measured = any(row["slowdown"] for row in rows)
    lines: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if slowdown := row["slowdown"] if is_measured else row["predicted_slowdown"]:
            line = settings_phrase({key: setting_of(row, key) for key in keys[1:]})
            lines[line][setting_of(row, keys[0])].append(slowdown)
    for line, slowdowns in lines.items():
        found = _along_a_line({value: fmean(each) - 1 for value, each in slowdowns.items()}, threshold)
        yield f"With {line}, {found}." if line else f"{found[0].upper()}{found[1:]}."


def _transceivers(rows: Sequence[SweepPoint], key: str) -> Iterator[str]:
    used = dict.fromkeys((setting_of(row, key), row["transceiver"]) for row in rows if row["transceiver"])
    ranges = [(name, [value for value, _ in some]) for name, some in groupby(used, key=lambda each: each[1])]
    if len(ranges) > 1 and len(used) == len(dict(used.keys())):
        each = [f"{name} at {' to '.join(dict.fromkeys((values[0], values[-1])))}" for name, values in ranges]
        yield f"The transceiver changes with the {key_words(key)}, which can make steps: {listed(each)}."


def basis(study: Study, rows: Sequence[SweepPoint], model: str | None) -> Iterator[str]:
    measured = sum(row["verdict"] == "valid" for row in rows)
    runs = f"{measured} of {len(rows)} points are valid runs" if measured else "Nothing was measured"
    yield f"The scenario is {study.scenario_name}. {runs}."
    if model:
        yield f"Every prediction is by the {model_title(model).removesuffix(' model')} model."
    times_s = {row["baseline_s"] for row in rows if row["baseline_s"]} or {
        (model_s(row) or 0.0) / row["predicted_slowdown"] for row in rows if row["predicted_slowdown"]
    }
    if times_s:
        time = " to ".join(dict.fromkeys(map(format_time, (min(times_s), max(times_s)))))
        yield f"The baseline is {study.baseline_name}, whose mean iteration takes {time}."
    yield from _transceivers(rows, study.keys[0])
