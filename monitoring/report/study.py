"""A sweep's page: iteration time against its first key, with a line for each value of the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, Plot, line_styles, parity, time_unit
from stepwire.monitoring.report.templates import fill
from stepwire.monitoring.views.settings import key_titles

Point = Mapping[str, Any]
_LABEL_GAP = 0.08  # of the axis; a tick that is nearer to the last label has none


def _any_valid(points: Sequence[Point]) -> bool:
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
        labels[place], last = (text, place) if place - last >= least_gap else ("", last)
    crowded = sum(map(len, labels.values())) > 70
    axes.set_xticks(list(labels), labels.values(), rotation=30 if crowded else 0, ha="right" if crowded else "center")
    return places


def _lines(
    axes: Axes, findings: Mapping[str, Any], scales: int, keys: tuple[str, str], unit: float, title: str
) -> None:
    """Plot one line for each combination of the other keys. `keys` name the measured and the predicted column."""
    (across, *others) = findings["keys"]
    points = findings["points"]
    places = _axis(axes, findings["amounts"])
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    titles = key_titles(findings["keys"])
    for point in points:
        lines[", ".join(f"{titles[key]} {point[key]}" for key in others)].append(point)

    def plot(line: Sequence[Point], key: str, **style: Any) -> bool:
        values = defaultdict(list)
        for point in sorted((point for point in line if point[key]), key=lambda point: places[point[across]]):
            values[places[point[across]]].append(point[key] / unit)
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
            drawn |= plot(valid, keys[0], **style, fillstyle=fill_style, label=f" {name}")
        named = f" {label}" if label and not drawn else None
        plot(line[::scales], keys[1], **style | ({"marker": "x"} if drawn else {}), linestyle=":", label=named)
    axes.plot([], [], color="#555" if others else SERIES[0], linestyle=":", label="predicted")
    key = keys[0] if _any_valid(points) else keys[1]
    fastest: defaultdict[str, list[Point]] = defaultdict(list)
    for point in (points[row] for row in findings["fastest"] if points[row][key]):
        fastest[" ".join(point[each] for each in findings["keys"])].append(point)
    if fastest:
        xs = [places[repeats[0][across]] for repeats in fastest.values()]
        ys = [np.mean([point[key] for point in repeats]) / unit for repeats in fastest.values()]
        axes.plot(xs, ys, "o", markersize=15, mfc="none", color="black", linestyle="none", label="fastest")
    axes.set(xlabel=across, ylabel=title, ylim=(0, None))


def render_study(
    findings: Mapping[str, Any], rows: Sequence[Sequence[str]], scales: int, amounts: Mapping[str, float | None]
) -> str:
    points = [point | {"model_s": point["predicted_s"] or point["alpha_beta_s"]} for point in findings["points"]]
    unit, unit_s = time_unit(max(point["iteration_time_s"] or point["model_s"] or 0 for point in points))
    lines = partial(_lines, findings={**findings, "points": points, "amounts": amounts}, scales=scales)
    times = partial(lines, keys=("iteration_time_s", "model_s"), unit=unit_s, title=f"mean iteration ({unit})")
    caption = "Dotted lines are the flow model's predictions, or alpha-beta's where that was left out."
    caption = f"Solid lines are valid runs, and bars span the seeds. {caption}" if _any_valid(points) else caption
    others = len({tuple(point[key] for key in findings["keys"][1:]) for point in points})
    height = 4.6 + 0.22 * (others * scales // 3)  # for the legend
    plots = [Plot("study", f"Iteration time against {findings['keys'][0]}", caption, times, 7.5, height)]
    if any(point["predicted_slowdown"] for point in points):
        slowdowns = partial(lines, keys=("slowdown", "predicted_slowdown"), unit=1, title="slowdown")
        plots.append(Plot("slowdown", "Slowdown against the baseline", caption, slowdowns, 7.5, height))
    if pairs_s := [(point["iteration_time_s"], point["model_s"]) for point in points if point["verdict"] == "valid"]:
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
