"""A sweep's page: iteration time against its first key, with a line for each value of the others."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Plot, line_styles, parity, time_unit
from stepwire.monitoring.report.templates import fill
from stepwire.monitoring.views.settings import key_titles
from stepwire.results.sweep import SweepPoint, SweepSummary, model_s, setting_of

_AXIS_CHARACTERS = 70  # that fit side by side
Figure = Callable[[SweepPoint], float | None]
_LABEL_GAP = 0.08  # of the axis; a tick that is nearer to the last label has none


def _any_valid(points: Sequence[SweepPoint]) -> bool:
    return any(point["verdict"] == "valid" for point in points)


def _axis(axes: Axes, amounts: Mapping[str, float | None]) -> dict[str, float]:
    """Each value's place. Amounts lie on a true scale, which is logarithmic if each is a multiple of the one before."""
    places = {text: amount for text, amount in amounts.items() if amount is not None}
    if len(places) < max(len(amounts), 2):
        places = {text: float(place) for place, text in enumerate(amounts)}
    elif min(places.values()) > 0 and len(places) > 2:
        logarithms = np.log2(sorted(places.values()))
        if np.allclose(np.diff(logarithms), logarithms[1] - logarithms[0], rtol=0.05):
            places = {text: float(np.log2(amount)) for text, amount in places.items()}
    is_list = None in amounts.values()
    least_gap = 0 if is_list else _LABEL_GAP * (max(places.values()) - min(places.values()))
    labels = {}
    last = -np.inf
    for text, place in sorted(places.items(), key=lambda item: item[1]):
        labels[place] = ""
        if place - last >= least_gap:
            labels[place] = text
            last = place
    crowded = sum(map(len, labels.values())) > _AXIS_CHARACTERS
    axes.set_xticks(list(labels), labels.values(), rotation=30 if crowded else 0, ha="right" if crowded else "center")
    return places


class _Quantity(NamedTuple):
    title: str
    unit: float
    measured: Figure
    predicted: Figure


def _lines(
    axes: Axes, findings: SweepSummary, amounts: Mapping[str, float | None], scales: int, quantity: _Quantity
) -> None:
    """Plot one line for each combination of the other keys."""
    across, *others = findings["keys"]
    points = findings["points"]
    places = _axis(axes, amounts)
    lines: defaultdict[str, list[SweepPoint]] = defaultdict(list)
    titles = key_titles(findings["keys"])
    for point in points:
        lines[", ".join(f"{titles[key]} {setting_of(point, key)}" for key in others)].append(point)

    def place_of(point: SweepPoint) -> float:
        return places[setting_of(point, across)]

    def plot(line: Sequence[SweepPoint], figure: Figure, **style: Any) -> bool:
        values = defaultdict(list)
        for point in sorted(line, key=place_of):
            if value := figure(point):
                values[place_of(point)].append(value / quantity.unit)
        if values:
            least, mean, most = np.array([(min(each), np.mean(each), max(each)) for each in values.values()]).T
            spread = abs(np.array([mean - least, most - mean])) if (most > least).any() else None
            axes.errorbar(list(values), mean, spread, capsize=3, **style)
        return bool(values)

    styles = line_styles()
    for label, line in lines.items():
        drawn = False
        style = next(styles)
        for scale, fill_style in zip(range(scales), cycle(("full", "none", "left", "bottom"))):
            byte_factor = f"bytes / {line[scale]['byte_factor']}" if scales > 1 else ""
            name = ", ".join(filter(None, (label, byte_factor))) or "measured"
            valid = [point for point in line[scale::scales] if point["verdict"] == "valid"]
            drawn |= plot(valid, quantity.measured, **style, fillstyle=fill_style, label=f" {name}")
        named = f" {label}" if label and not drawn else None
        plot(
            line[::scales], quantity.predicted, **style | ({"marker": "x"} if drawn else {}), linestyle=":", label=named
        )
    axes.plot([], [], color="#555" if others else SERIES[0], linestyle=":", label="predicted")
    figure = quantity.measured if _any_valid(points) else quantity.predicted
    fastest: defaultdict[tuple[float, str], list[float]] = defaultdict(list)  # each setting's repeats
    for point in (points[row] for row in findings["fastest"]):
        if value := figure(point):
            fastest[place_of(point), " ".join(setting_of(point, key) for key in others)].append(value)
    if fastest:
        xs = [place for place, _ in fastest]
        ys = [np.mean(repeats) / quantity.unit for repeats in fastest.values()]
        axes.plot(xs, ys, "o", markersize=15, mfc="none", color="black", linestyle="none", label="fastest")
    axes.set(xlabel=across, ylabel=quantity.title, ylim=(0, None))


def render_study(
    findings: SweepSummary, rows: Sequence[Sequence[str]], scales: int, amounts: Mapping[str, float | None]
) -> str:
    points = findings["points"]
    unit, unit_s = time_unit(max(point["iteration_time_s"] or model_s(point) or 0 for point in points))
    lines = partial(_lines, findings=findings, amounts=amounts, scales=scales)
    time = _Quantity(f"mean iteration ({unit})", unit_s, lambda point: point["iteration_time_s"], model_s)
    times = partial(lines, quantity=time)
    caption = "Dotted lines are the flow model's predictions, or alpha-beta's where that was left out."
    caption = f"Solid lines are valid runs, and bars span the seeds. {caption}" if _any_valid(points) else caption
    others = len({tuple(setting_of(point, key) for key in findings["keys"][1:]) for point in points})
    height = 4.6 + 0.22 * (others * scales // 3)  # for the legend
    plots = [Plot("study", f"Iteration time against {findings['keys'][0]}", caption, times, 7.5, height)]
    if any(point["predicted_slowdown"] for point in points):
        slowdown = _Quantity("slowdown", 1, lambda point: point["slowdown"], lambda point: point["predicted_slowdown"])
        slowdowns = partial(lines, quantity=slowdown)
        plots.append(Plot("slowdown", "Slowdown against the baseline", caption, slowdowns, 7.5, height))
    pairs_s = [(point["iteration_time_s"], model_s(point)) for point in points if point["verdict"] == "valid"]
    if pairs_s:
        draw = partial(parity, pairs_s=np.array(pairs_s), what="point")
        above = "A point above the line took longer."
        plots.append(Plot("parity", "Mean iterations, measured and predicted", above, draw))
    return fill(
        "table.html.jinja",
        name=findings["name"],
        lead=findings["answer"],
        plots=[plot.figure() for plot in plots],
        caption="Every time is a mean iteration.",
        rows=rows,
        links=[point["folder"] for point in points],
        notes=findings["notes"],
    )
