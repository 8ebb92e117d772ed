"""A sweep's page: each figure against its first key, with a line for each value of the others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from stepwire.monitoring.report.drawing import SERIES, Data, Plot, line_styles, parity, time_unit
from stepwire.monitoring.report.table_page import TablePage
from stepwire.monitoring.views.settings import key_words, settings_phrase
from stepwire.results.sweep import SweepPoint, SweepSummary, model_s, setting_of

_AXIS_CHARACTERS = 60  # that fit side by side
_LABEL_GAP = 0.13  # of the axis; a tick that is nearer to the last label has none
_WIDTH = 6.1
_FAR_BEYOND = 10  # times the threshold, from where a slowdown's axis is logarithmic above it
Figure = Callable[[SweepPoint], float | None]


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
    shown = list(filter(None, labels.values()))
    crowded = len(shown) * max(map(len, shown)) > _AXIS_CHARACTERS
    axes.set_xticks(list(labels), labels.values(), rotation=30 if crowded else 0, ha="right" if crowded else "center")
    return places


class _Quantity(NamedTuple):
    name: str  # of its plot
    title: str
    label: str
    column: str
    unit: float
    measured: Figure
    predicted: Figure


@dataclass(frozen=True)
class _Chart:
    """Some of a sweep's points, with a line for each combination of `line_keys`."""

    findings: SweepSummary
    points: Sequence[SweepPoint]
    line_keys: Sequence[str]
    amounts: Mapping[str, float | None]  # of the first key's values
    scales: int

    @property
    def across(self) -> str:
        return self.findings["keys"][0]

    def split_by(self, keys: Sequence[str]) -> dict[str, list[SweepPoint]]:
        groups: defaultdict[str, list[SweepPoint]] = defaultdict(list)
        for point in self.points:
            groups[settings_phrase({key: setting_of(point, key) for key in keys})].append(point)
        return groups

    def facets(self) -> dict[str, "_Chart"]:
        """A chart for each value of the last keys, where there would be more lines than colours."""
        kept = list(self.line_keys)
        while len(kept) > 1 and len(self.split_by(kept)) > len(SERIES):
            kept.pop()
        groups = self.split_by(self.line_keys[len(kept) :])
        return {title: replace(self, points=points, line_keys=kept) for title, points in groups.items()}

    def _line(
        self,
        axes: Axes,
        places: Mapping[str, float],
        points: Sequence[SweepPoint],
        figure: Figure,
        unit: float,
        **style: Any,
    ) -> list[tuple[str, float, float, float]]:
        """Returns each value of the first key, with the figure's mean, least and most there."""
        values = defaultdict(list)
        for point in sorted(points, key=lambda point: places[setting_of(point, self.across)]):
            if (value := figure(point)) is not None:
                values[setting_of(point, self.across)].append(value)
        rows = [(text, float(np.mean(each)), min(each), max(each)) for text, each in values.items()]
        if rows:
            mean, least, most = np.array([row[1:] for row in rows]).T / unit
            spread = abs(np.array([mean - least, most - mean])) if (most > least).any() else None
            if None in self.amounts.values():  # nothing lies between two names
                style["linestyle"] = "none"
            axes.errorbar([places[text] for text in values], mean, spread, capsize=3, **style)
        return rows

    def draw(self, axes: Axes, quantity: _Quantity) -> Data:
        places = _axis(axes, self.amounts)
        line: Callable[..., list[tuple[str, float, float, float]]] = partial(
            self._line, axes, places, unit=quantity.unit
        )
        data: list[Sequence[object]] = [("line", "source", self.across, quantity.column, "least", "most")]
        is_measured = False
        for (label, points), style in zip(self.split_by(self.line_keys).items(), line_styles(), strict=False):
            measured = []
            for scale, fill in zip(range(self.scales), cycle(("full", "none", "left", "bottom"))):
                byte_factor = f"bytes / {points[scale]['byte_factor']}" if self.scales > 1 else ""
                name = ", ".join(filter(None, (label, byte_factor)))
                valid = [point for point in points[scale :: self.scales] if point["verdict"] == "valid"]
                rows = line(valid, quantity.measured, **style, fillstyle=fill, label=f" {name or 'measured'}")
                measured += [(name, "measured", *row) for row in rows]
            own = {"marker": "x"} if measured else {"label": f" {label}" if label else None}
            rows = line(points[:: self.scales], quantity.predicted, **style | own, linestyle=":")
            data += [*measured, *((label, "predicted", *row) for row in rows)]
            is_measured |= bool(measured)
        if is_measured:
            axes.plot([], [], "x:", color="#555" if self.line_keys else SERIES[0], label="predicted")
        axes.set(xlabel=key_words(self.across), ylabel=quantity.label)
        axes.update_datalim([(min(places.values()), 0)])
        axes.autoscale_view()
        if quantity.name == "slowdown":
            self._mark_threshold(axes)
        else:
            axes.set_ylim(0, 1.04 * axes.get_ylim()[1])
        if quantity.name == "study":
            self._mark_fastest(axes, places, quantity.measured if is_measured else quantity.predicted, quantity.unit)
        self._mark_transceivers(axes, places)
        return data

    def _mark_threshold(self, axes: Axes) -> None:
        if threshold := self.findings["threshold"]:
            if axes.dataLim.y1 > _FAR_BEYOND * threshold:
                axes.set_yscale("symlog", linthresh=threshold)
            axes.axhline(threshold, color="#b3261e", linestyle="--", label=f"the threshold, {100 * threshold:g}%")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:,.4g}%"))

    def _mark_fastest(self, axes: Axes, places: Mapping[str, float], figure: Figure, unit: float) -> None:
        fastest = [point for row in self.findings["fastest"] if (point := self.findings["points"][row]) in self.points]
        winners = replace(self, points=fastest).split_by([self.across, *self.line_keys]).values()
        xs = [places[setting_of(repeats[0], self.across)] for repeats in winners]
        ys = [np.mean([figure(point) or 0.0 for point in repeats]) / unit for repeats in winners]
        if winners:
            axes.plot(xs, ys, "o", markersize=15, mfc="none", color="black", clip_on=False, label="fastest")

    def _mark_transceivers(self, axes: Axes, places: Mapping[str, float]) -> None:
        """Where the first key alone decides the transceiver, each one's range is named."""
        used = sorted({(places[setting_of(point, self.across)], point["transceiver"] or "") for point in self.points})
        ranges = [(name, [place for place, _ in some]) for name, some in groupby(used, key=lambda each: each[1])]
        if len(used) > len(places) or len(ranges) < 2:
            return
        for number, (name, some) in enumerate(ranges):
            axes.axvspan(some[0], some[-1], color="#8a939b", alpha=0.15, linewidth=3)
            middle = (some[0] + some[-1]) / 2, 1.01 + 0.045 * (number % 2)
            axes.annotate(name, middle, xycoords=axes.get_xaxis_transform(), ha="center", fontsize=8)


def _less_one(slowdown: float | None) -> float | None:
    return None if slowdown is None else slowdown - 1


def _quantities(points: Sequence[SweepPoint]) -> Iterator[_Quantity]:
    """A slowdown comes first, since it answers the question."""
    if any(point["predicted_slowdown"] for point in points):
        yield _Quantity(
            name="slowdown",
            title="Slowdown",
            label="time added to the baseline's",
            column="added_share",
            unit=1,
            measured=lambda point: _less_one(point["slowdown"]),
            predicted=lambda point: _less_one(point["predicted_slowdown"]),
        )
    unit, unit_s = time_unit(max(point["iteration_time_s"] or model_s(point) or 0 for point in points))
    label = f"mean iteration ({unit})"
    yield _Quantity(
        "study", "Iteration time", label, "time_s", unit_s, lambda point: point["iteration_time_s"], model_s
    )
    if len({point["cost_usd"] for point in points} - {None}) > 1:
        label = "the network's cost (thousands of US$)"
        yield _Quantity("cost", "Cost", label, "cost_usd", 1e3, lambda _: None, lambda point: point["cost_usd"])
        label = "the network's power (kW)"
        yield _Quantity("power", "Power", label, "power_w", 1e3, lambda _: None, lambda point: point["power_w"])


def _plots(whole: _Chart) -> Iterator[Plot]:
    valid = [point for point in whole.points if point["verdict"] == "valid"]
    how = "Crosses are predictions, and the other marks are valid runs." if valid else "Every point is a prediction."
    if any(point["seed_spread"] for point in whole.points):
        how += " Bars span the seeds."
    facets = whole.facets()
    for quantity in _quantities(whole.points):
        is_time = quantity.name in ("study", "slowdown")
        caption = how if is_time else "Counted from the fabric's parts, at assumed prices."
        for number, (facet, chart) in enumerate(facets.items(), 1):
            name = f"{quantity.name}-{number}" if facet else quantity.name
            title = f"{quantity.title} against {key_words(whole.across)}" + (f" ({facet})" if facet else "")
            height = 4.4 + 0.11 * len(chart.split_by(chart.line_keys)) * whole.scales  # for the legend
            yield Plot(name, title, caption, partial(chart.draw, quantity=quantity), _WIDTH, height)
    if pairs_s := [(point["iteration_time_s"], model_s(point)) for point in valid if model_s(point)]:
        draw = partial(parity, pairs_s=np.array(pairs_s), what="point")
        yield Plot("parity", "Mean iterations, measured and predicted", "A point above the line took longer.", draw)


def study_page(
    findings: SweepSummary, rows: Sequence[Sequence[str]], scales: int, amounts: Mapping[str, float | None]
) -> TablePage:
    points = findings["points"]
    return TablePage(
        name=findings["name"],
        question=findings["question"],
        lead=findings["answer"],
        basis=findings["basis"],
        plots=list(_plots(_Chart(findings, points, findings["keys"][1:], amounts, scales))),
        caption="Every time is a mean iteration.",
        rows=rows,
        marked=findings["fastest"],
        folders=[point["folder"] for point in points],
        notes=findings["notes"],
    )
