"""A search's page: its first candidates, and their times against their cost and power."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Data, Plot, time_unit
from stepwire.monitoring.report.table_page import TablePage
from stepwire.monitoring.views.settings import key_titles, key_words, settings_phrase
from stepwire.results.search import Candidate, SearchSummary, measured_s
from stepwire.units import format_time

_NUMBERED = 5
_BARS = 20
_LABEL_CHARACTERS = 70
_SELF_EXPLAINING = ("workload.placement", "workload.schedule")
_CAPTION = "No candidate is both faster and cheaper than a best trade-off. Numbers are rows of the table."


def _scatter(axes: Axes, summary: SearchSummary, key: Literal["cost_usd", "power_w"], size: float, title: str) -> Data:
    kept = summary["candidates"]
    every = [*summary["candidates"], *summary["outside"]]
    unit, unit_s = time_unit(max(each["iteration_time_s"] for each in every))

    def plot(some: Sequence[Candidate], style: str, is_measured: bool = False, **more: Any) -> None:
        if some:
            times_s = [(is_measured and measured_s(each)) or each["iteration_time_s"] for each in some]
            axes.plot([each[key] / size for each in some], [time_s / unit_s for time_s in times_s], style, **more)

    plot(every, "o", color="#999", markersize=4, label="predicted")
    best = sorted((each for each in every if each["pareto"]), key=lambda each: each[key])
    plot(best, "o-", color=SERIES[0], drawstyle="steps-post", label="best trade-offs of time and cost")
    plot(list(filter(measured_s, kept)), "x", is_measured=True, color="black", label="measured")
    if summary["limit_s"]:
        axes.axhline(summary["limit_s"] / unit_s, color="#555", linestyle=":", label="the limit")
    for number, each in list(enumerate(kept, 1))[: _NUMBERED if len({one[key] for one in kept}) > 1 else 1]:
        axes.annotate(
            str(number), (each[key] / size, each["iteration_time_s"] / unit_s), (5, 5), textcoords="offset points"
        )
    axes.set(xlabel=title, ylabel=f"mean iteration ({unit})")
    rows = (
        (settings_phrase(each["settings"]), each[key], each["iteration_time_s"], measured_s(each)) for each in every
    )
    return [("candidate", key, "predicted_s", "measured_s"), *rows]


def _what_differs(summary: SearchSummary, candidate: Candidate) -> dict[str, object]:
    every = [*summary["candidates"], *summary["outside"]]
    own = candidate["settings"]
    return {key: own[key] for key in own if any(each["settings"].get(key) != own[key] for each in every)} or own


def _bars(axes: Axes, summary: SearchSummary) -> Data:
    first = summary["candidates"][:_BARS]
    unit, unit_s = time_unit(max(each["iteration_time_s"] for each in first))
    rows = range(len(first))
    times_s = [each["iteration_time_s"] for each in first]
    colours = [SERIES[1] if each.get("present") else SERIES[0] for each in first]
    axes.barh(rows, [time_s / unit_s for time_s in times_s], 0.7, color=colours)
    if measured := [(time_s / unit_s, row) for row in rows if (time_s := measured_s(first[row]))]:
        axes.plot(*zip(*measured, strict=True), "x", color="black", label="measured")
    if present_s := summary.get("present_s"):
        axes.axvline(present_s / unit_s, color=SERIES[1], linestyle="--", label="the present layout")
    labels = [f"{row + 1}: {_short(_what_differs(summary, first[row]))}" for row in rows]
    axes.set_yticks(rows, [label[:_LABEL_CHARACTERS] for label in labels], fontsize=9)
    axes.set(xlabel=f"predicted mean iteration ({unit})", ylim=(len(first) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    return [("candidate", "predicted_s", "measured_s"), *zip(labels, times_s, map(measured_s, first), strict=True)]


def _short(settings: Mapping[str, object]) -> str:
    """A degree of 1, or a count that follows from the degrees, says nothing about a layout."""
    said = {key: value for key, value in settings.items() if not (".parallel." in key and value in (1, None))}
    if any(".parallel." in key for key in settings):
        said.pop("workload.micro_batches", None)
    titles = key_titles(list(said))
    texts = {key: "-".join(map(str, value)) if isinstance(value, list) else value for key, value in said.items()}
    return ", ".join(f"{texts[key]}" if key in _SELF_EXPLAINING else f"{titles[key]} {texts[key]}" for key in said)


def _lead(summary: SearchSummary) -> Iterator[str]:
    if not summary["candidates"]:
        yield "No candidate is within the limit."
        return
    first = summary["candidates"][0]
    times = f"predicted at {format_time(first['iteration_time_s'])}"
    if time_s := measured_s(first):
        times = f"measured at {format_time(time_s)} and {times}"
    yield f"The first candidate is {times}. It has {settings_phrase(_what_differs(summary, first))}."
    if first.get("present"):
        yield "That is the present layout."
    elif present_s := summary.get("present_s"):
        change = first["iteration_time_s"] / present_s - 1
        yield f"The present layout is predicted at {format_time(present_s)}, so this changes the time by {change:+.1%}."


def search_plots(summary: SearchSummary) -> list[Plot]:
    """Layouts on one fabric all cost the same, so they get only the first."""
    plots = []
    if count := min(len(summary["candidates"]), _BARS):
        caption = "Numbers are rows of the table. A placement lists the kinds of parallelism from the innermost out."
        plots.append(
            Plot(
                "candidates", "The first candidates", caption, partial(_bars, summary=summary), 9.8, 1.3 + 0.26 * count
            )
        )
    if len({each["cost_usd"] for each in (*summary["candidates"], *summary["outside"])}) > 1:
        scatter = partial(_scatter, summary=summary, size=1e3)
        cost = partial(scatter, key="cost_usd", title="the network's cost (thousands of US$)")
        power = partial(scatter, key="power_w", title="the network's power (kW)")
        plots.append(Plot("cost", "Time against cost", _CAPTION, cost, 6.1, 4.4))
        plots.append(Plot("power", "Time against power", _CAPTION, power, 6.1, 4.4))
    return plots


def search_page(summary: SearchSummary, rows: Sequence[Sequence[str]]) -> TablePage:
    candidates = summary["candidates"]
    folders = [each.get("folder") for each in candidates]
    present = [row for row, each in enumerate(candidates) if each.get("present")]
    return TablePage(
        name=summary["name"],
        lead=list(_lead(summary)),
        plots=search_plots(summary),
        caption=f"Candidates are in order of {key_words(summary['minimise'])}."
        + " The marked one is the present layout." * bool(present),
        rows=rows,
        marked=present,
        folders=folders if any(folders) else (),
        notes=summary["notes"],
    )
