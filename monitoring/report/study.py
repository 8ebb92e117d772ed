"""A study's page: iteration time against its first key, with a line for each value of the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Plot, time_unit
from stepwire.monitoring.report.templates import fill


def _lines(axes: Axes, findings: Mapping[str, Any], scales: int) -> None:
    (across, *others), points = findings["keys"], findings["points"]
    places = list(dict.fromkeys(point[across] for point in points))
    unit, unit_s = time_unit(max(point["iteration_time_s"] or 0 for point in points))
    lines: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for point in points:
        lines[", ".join(f"{key.rpartition('.')[2]} {point[key]}" for key in others) or "measured"].append(point)

    def plot(line: Sequence[Mapping[str, Any]], key: str, **style: Any) -> None:
        drawn = [point for point in line if point[key] and (point["verdict"] == "valid" or key == "predicted_s")]
        axes.plot([places.index(point[across]) for point in drawn], [point[key] / unit_s for point in drawn], **style)

    for (label, line), colour in zip(lines.items(), cycle(SERIES)):
        plot(line[::scales], "predicted_s", color=colour, linestyle=":")
        for scale, marker in zip(range(scales), cycle("os^v")):
            factor = f", bytes / {line[scale]['byte_factor']}" * (scales > 1)
            face = "none" if scale else colour
            plot(
                line[scale::scales],
                "iteration_time_s",
                color=colour,
                marker=marker,
                mfc=face,
                label=f" {label}{factor}",
            )
    axes.plot([], [], color="#555", linestyle=":", label="flow model (predicted)")
    axes.set_xticks(range(len(places)), places)
    axes.set(xlabel=across, ylabel=f"iteration time ({unit})", ylim=(0, None))


def render_study(findings: Mapping[str, Any], rows: Sequence[Sequence[str]], scales: int) -> str:
    plot = Plot("study", partial(_lines, findings=findings, scales=scales), 7.5, 4.6).svg()
    return fill("study.html.jinja", **findings, rows=rows, plot=plot)
