"""A search's page: each candidate's time against its cost, and against its power."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Plot, time_unit
from stepwire.monitoring.report.templates import fill
from stepwire.results.search import Candidate, SearchSummary, measured_s
from stepwire.units import format_time

_NUMBERED = 5
_CAPTION = "No candidate is both faster and cheaper than a best trade-off. Numbers are rows of the table."


def _scatter(axes: Axes, summary: SearchSummary, key: Literal["cost_usd", "power_w"], size: float, title: str) -> None:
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


def render_search(summary: SearchSummary, rows: Sequence[Sequence[str]]) -> str:
    lead = ["No candidate is within the limit."]
    candidates = summary["candidates"]
    if candidates:
        where = ", ".join(f"{key} = {value}" for key, value in candidates[0]["settings"].items())
        times = f"predicted at {format_time(candidates[0]['iteration_time_s'])}"
        if time_s := measured_s(candidates[0]):
            times = f"measured at {format_time(time_s)} and {times}"
        lead = [f"The first candidate is {where}, {times}."]
    cost = partial(_scatter, summary=summary, key="cost_usd", size=1e3, title="the network's cost (thousands of US$)")
    power = partial(_scatter, summary=summary, key="power_w", size=1e3, title="the network's power (kW)")
    plots = [
        Plot("cost", "Time against cost", _CAPTION, cost, 7.5, 4.6),
        Plot("power", "Time against power", _CAPTION, power, 7.5, 4.6),
    ]
    links = [each.get("folder") for each in candidates]
    return fill(
        "table.html.jinja",
        name=summary["name"],
        lead=lead,
        plots=[plot.figure() for plot in plots],
        caption=f"Candidates are in order of {summary['minimise']}.",
        rows=rows,
        links=links if any(links) else [],
        notes=summary["notes"],
    )
