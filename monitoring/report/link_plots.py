"""Plots of the fabric and its links."""

from collections.abc import Sequence
from itertools import compress, pairwise, repeat
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from stepwire.monitoring.analysis.fabric_states import cuts
from stepwire.monitoring.analysis.iteration_records import shown_iteration
from stepwire.monitoring.report.drawing import MEASURED, SERIES, Data, time_unit
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Incident, Iteration, Queues, Traffic
from stepwire.monitoring.views.topology import drawn_links, loads, places

_SIZES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1))
_LOAD = LinearSegmentedColormap.from_list("load", ["#c9d1d8", "#fcd34d", "#f59e0b", "#dc2626", "#581c87"])
_NAMED_IN_A_ROW = 12
_NAMED_UPRIGHT = 64
_LABEL: dict[str, Any] = {
    "ha": "center",
    "fontsize": 8,
    "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85},
}
_ALONG = np.linspace(0, 1, 17)


def _name_nodes(axes: Axes, run: Run, at: NDArray[np.float64]) -> None:
    """Where a row is too full, every so many are named."""
    for y in np.unique(at[:, 1]):
        row = sorted(np.flatnonzero(at[:, 1] == y), key=lambda node: at[node, 0])
        is_upright = y == 0 and len(row) > _NAMED_IN_A_ROW
        most = _NAMED_UPRIGHT if is_upright else _NAMED_IN_A_ROW
        style = {"rotation": 90 if is_upright else 0, "va": "bottom" if y > 0 else "top", **_LABEL}
        for node in row[:: ceil(len(row) / most)]:
            offset = 0, 7 if y > 0 else -7
            axes.annotate(run.manifest.nodes[node][:16], at[node], offset, textcoords="offset points", **style)


def _curve(start: NDArray[np.float64], end: NDArray[np.float64]) -> NDArray[np.float64]:
    """Links within one row are arcs."""
    points = start + np.outer(_ALONG, end - start)
    if start[1] == end[1]:
        points[:, 1] += 4 * min(2 * abs(end[0] - start[0]), 0.6) * _ALONG * (1 - _ALONG)
    return points


def topology(axes: Axes, run: Run) -> Data:
    """Draw the fabric, with links coloured by utilisation. Each tier's busiest and least busy link has its figure."""
    manifest = run.manifest
    at = np.array(places(manifest))
    carried = np.sum([record.link_bytes for record in run.iterations], axis=0).tolist()
    shares = np.array(loads(manifest, carried, sum(record.time_s for record in run.iterations)))
    links = drawn_links(manifest)
    tiers = np.array([manifest.links[link.hops[0] // 2].tier for link in links])
    curves = [_curve(at[link.a], at[link.b]) for link in links]
    few = manifest.ranks <= _NAMED_UPRIGHT
    order = np.argsort(shares)
    drawn = [curves[n] if at[links[n].a, 1] == at[links[n].b, 1] else curves[n][[0, -1]] for n in order]
    lines = LineCollection(drawn, cmap=_LOAD, norm=Normalize(0, shares.max() or 1), linewidths=1.8 if few else 0.6)
    lines.set_array(shares[order])
    axes.add_collection(lines)
    for tier in dict.fromkeys(tiers):
        own = order[tiers[order] == tier]
        figures = {f"{shares[link]:.1%}": link for link in (own[0], own[-1])}
        axes.plot([], [], " ", label=f"{tier} links: {' to '.join(figures)}")
        for text, link in figures.items():
            axes.annotate(text, curves[link][len(_ALONG) // 2], va="center", weight="bold", **_LABEL)
    cut = {frozenset(mark.ends) for mark in cuts(run)}
    is_cut = [frozenset((link.a, link.b)) in cut for link in links]
    if crosses := [curve[len(_ALONG) // 3] for curve in compress(curves, is_cut)]:
        axes.plot(*np.array(crosses).T, "X", color="black", markersize=11, label="cut by an event")
    for nodes, marker, colour in ((at[: manifest.ranks], "o", MEASURED), (at[manifest.ranks :], "s", "#444")):
        axes.plot(*nodes.T, marker, color=colour, markersize=8 if few else 3)
    _name_nodes(axes, run, at)
    axes.set(xlim=(0, 1), ylim=(at[:, 1].min() - 0.6, at[:, 1].max() + 0.7))
    axes.set_axis_off()
    bar = axes.figure.colorbar(lines, ax=axes, label="utilisation", fraction=0.02, format=PercentFormatter(1))
    bar.solids.set(rasterized=False, edgecolor="face")  # type: ignore[union-attr]
    ends = [[manifest.nodes[link.a] for link in links], [manifest.nodes[link.b] for link in links]]
    return [
        ("a", "b", "tier", "utilisation", "was_cut"),
        *zip(*ends, tiers.tolist(), shares.tolist(), is_cut, strict=True),
    ]


def mark_events(axes: Axes, run: Run, shown: Iteration, unit_s: float) -> None:
    for number, at_s in enumerate({each.at_s for each in run.records(Incident) if each.iteration == shown.iteration}):
        axes.axvline((at_s - shown.start_s) / unit_s, color="#555", linestyle=":", label=None if number else "event")


def over_an_iteration(axes: Axes, run: Run, shown: Iteration) -> float:
    """Sets up the time axis, marks the events, and returns its unit."""
    unit, unit_s = time_unit(shown.time_s)
    mark_events(axes, run, shown, unit_s)
    axes.set(xlabel=f"time into iteration {shown.iteration} ({unit})", xlim=(0, shown.time_s / unit_s))
    return unit_s


def shown_traffic(run: Run) -> list[Traffic]:
    number = shown_iteration(run).iteration
    return [each for each in run.records(Traffic) if each.iteration == number and each.tiers]


def whole_frame_periods(shares: Sequence[float], edges: Sequence[float]) -> tuple[list[float], list[float]]:
    """Join each period that seems over 100% to its neighbours.

    A frame is counted when it arrives, and one that straddles two samples was partly sent in the period before.

    >>> whole_frame_periods([0.5, 0.5, 1.5, 0.25], [0, 1, 2, 3, 4])
    ([0.5, 1.0, 0.25], [0, 1, 3, 4])
    """
    periods: list[tuple[float, float, float]] = []  # each a start, an end and the time for which the links were busy
    for share, (start, end) in zip(shares, pairwise(edges), strict=True):
        busy = share * (end - start)
        while periods and (busy > end - start or periods[-1][2] > periods[-1][1] - periods[-1][0]):
            start, _, earlier = periods.pop()
            busy += earlier
        periods.append((start, end, busy))
    return [busy / (end - start) for start, end, busy in periods], [edges[0], *(end for _, end, _ in periods)]


def utilisation(axes: Axes, run: Run) -> Data:
    shown = shown_iteration(run)
    (traffic,) = shown_traffic(run)
    unit_s = over_an_iteration(axes, run, shown)
    data: list[Sequence[object]] = [("tier", "start_s", "end_s", "utilisation")]
    for (tier, sampled), colour in zip(traffic.tiers.items(), SERIES, strict=False):
        shares, edges_s = whole_frame_periods(sampled, [time_s - shown.start_s for time_s in traffic.times_s])
        axes.stairs(shares, np.array(edges_s) / unit_s, baseline=None, color=colour, linewidth=1.3, label=tier)
        data += zip(repeat(tier), edges_s, edges_s[1:], shares, strict=False)
    axes.set(ylabel="utilisation", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return data


def shown_queues(run: Run) -> list[Queues]:
    number = shown_iteration(run).iteration
    return [each for each in run.records(Queues) if each.iteration == number and any(map(any, each.bytes))]


def queues(axes: Axes, run: Run) -> Data:
    shown = shown_iteration(run)
    (deepest,) = shown_queues(run)
    unit_s = over_an_iteration(axes, run, shown)
    times_s = np.array(deepest.times_s) - shown.start_s
    size, size_bytes = next(each for each in _SIZES if max(map(max, deepest.bytes)) >= each[1])
    data: list[Sequence[object]] = [("link", "time_s", "queue_bytes")]
    for hop, depths, colour in zip(deepest.hops, deepest.bytes, SERIES, strict=False):
        link = " → ".join(run.hop_ends(hop))
        axes.plot(times_s / unit_s, np.array(depths) / size_bytes, color=colour, label=f" {link[:32]}")
        data += zip(repeat(link), times_s.tolist(), depths, strict=False)
    axes.set(ylabel=f"the deepest queues ({size})", ylim=(0, None))
    return data
