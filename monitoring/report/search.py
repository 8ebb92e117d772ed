"""A search's page: each candidate's time against its cost, and against its power."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Plot, time_unit
from stepwire.monitoring.report.templates import fill
from stepwire.units import format_time

_NUMBERED = 5
_CAPTION = "No candidate is both faster and cheaper than a best trade-off. Numbers are rows of the table."


def _scatter(axes: Axes, summary: Mapping[str, Any], key: str, size: float, title: str) -> None:
    kept = summary["candidates"]
    every = [*summary["candidates"], *summary["outside"]]
    unit, unit_s = time_unit(max(each["iteration_time_s"] for each in every))

    def plot(some: Sequence[Mapping[str, Any]], style: str, time: str = "iteration_time_s", **more: Any) -> None:
        if some:
            axes.plot([each[key] / size for each in some], [each[time] / unit_s for each in some], style, **more)

    plot(every, "o", color="#999", markersize=4, label="predicted")
    best = sorted((each for each in every if each["pareto"]), key=lambda each: each[key])
    plot(best, "o-", color=SERIES[0], drawstyle="steps-post", label="best trade-offs of time and cost")
    plot([each for each in kept if each.get("verdict") == "valid"], "x", "measured_s", color="black", label="measured")
    if summary["limit_s"]:
        axes.axhline(summary["limit_s"] / unit_s, color="#555", linestyle=":", label="the limit")
    for number, each in list(enumerate(kept, 1))[: _NUMBERED if len({one[key] for one in kept}) > 1 else 1]:
        axes.annotate(
            str(number), (each[key] / size, each["iteration_time_s"] / unit_s), (5, 5), textcoords="offset points"
        )
    axes.set(xlabel=title, ylabel=f"mean iteration ({unit})")


def render_search(summary: Mapping[str, Any], rows: Sequence[Sequence[str]]) -> str:
    lead = ["No candidate is within the limit."]
    candidates = summary["candidates"]
    if candidates:
        where = ", ".join(f"{key} = {value}" for key, value in candidates[0]["settings"].items())
        times = f"predicted at {format_time(candidates[0]['iteration_time_s'])}"
        if candidates[0].get("verdict") == "valid":
            times = f"measured at {format_time(candidates[0]['measured_s'])} and {times}"
        lead = [f"The first candidate is {where}, {times}."]
    plots = [
        Plot(
            name,
            f"Time against {name}",
            _CAPTION,
            partial(_scatter, summary=summary, key=key, size=size, title=title),
            7.5,
            4.6,
        )
        for name, key, size, title in (
            ("cost", "cost_usd", 1e3, "the network's cost (thousands of US$)"),
            ("power", "power_w", 1e3, "the network's power (kW)"),
        )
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
