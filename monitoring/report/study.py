"""A sweep's page: iteration time against its first key, with a line for each value of the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Plot, parity, time_unit
from stepwire.monitoring.report.templates import fill

Point = Mapping[str, Any]


def _lines(
    axes: Axes, findings: Mapping[str, Any], scales: int, keys: tuple[str, str], unit: float, title: str
) -> None:
    """Plot one line for each combination of the other keys. `keys` name the measured and the predicted column."""
    (across, *others), points = findings["keys"], findings["points"]
    places = list(dict.fromkeys(point[across] for point in points))
    lines: dict[str, list[Point]] = defaultdict(list)
    for point in points:
        lines[", ".join(f"{key.rpartition('.')[2]} {point[key]}" for key in others)].append(point)

    def plot(line: Sequence[Point], key: str, **style: Any) -> bool:
        values = defaultdict(list)
        for point in (point for point in line if point[key]):
            values[places.index(point[across])].append(point[key] / unit)
        if values:
            least, mean, most = np.array([(min(each), np.mean(each), max(each)) for each in values.values()]).T
            spread = abs(np.array([mean - least, most - mean])) if (most > least).any() else None
            axes.errorbar(list(values), mean, spread, capsize=3, **style)
        return bool(values)

    for (label, line), colour in zip(lines.items(), cycle(SERIES)):
        drawn = False
        for scale, marker in zip(range(scales), cycle("os^v")):
            byte_factor = f"bytes / {line[scale]['byte_factor']}" if scales > 1 else ""
            name = ", ".join(filter(None, (label, byte_factor))) or "measured"
            valid = [point for point in line[scale::scales] if point["verdict"] == "valid"]
            drawn |= plot(
                valid, keys[0], color=colour, marker=marker, mfc="none" if scale else colour, label=f" {name}"
            )
        plot(
            line[::scales],
            keys[1],
            color=colour,
            linestyle=":",
            marker="x",
            label=f" {label}" if label and not drawn else None,
        )
    axes.plot([], [], color="#555" if others else SERIES[0], linestyle=":", marker="x", label="predicted")
    crowded = sum(map(len, places)) > 70
    axes.set_xticks(range(len(places)), places, rotation=30 if crowded else 0, ha="right" if crowded else "center")
    axes.set(xlabel=across, ylabel=title, ylim=(0, None))


def render_study(findings: Mapping[str, Any], rows: Sequence[Sequence[str]], scales: int) -> str:
    points = [point | {"model_s": point["predicted_s"] or point["alpha_beta_s"]} for point in findings["points"]]
    unit, unit_s = time_unit(max(point["iteration_time_s"] or point["model_s"] or 0 for point in points))
    lines = partial(_lines, findings={**findings, "points": points}, scales=scales)
    times = partial(lines, keys=("iteration_time_s", "model_s"), unit=unit_s, title=f"iteration time ({unit})")
    plots = [Plot("study", times, 7.5, 4.6)]
    if any(point["predicted_slowdown"] for point in points):
        slowdowns = partial(
            lines, keys=("slowdown", "predicted_slowdown"), unit=1, title="slowdown against the baseline"
        )
        plots.append(Plot("slowdown", slowdowns, 7.5, 4.6))
    if pairs_s := [(point["iteration_time_s"], point["model_s"]) for point in points if point["verdict"] == "valid"]:
        plots.append(Plot("parity", partial(parity, pairs_s=np.array(pairs_s), what="point")))
    return fill(
        "table.html.jinja",
        name=findings["name"],
        lead=[],
        plots=[plot.svg() for plot in plots],
        caption="A measured point is the mean iteration time of a valid run. Bars span the seeds. Predictions are the "
        "flow model's, or alpha-beta's where that was left out.",
        rows=rows,
        links=[point["folder"] for point in points],
        notes=findings["notes"],
    )
