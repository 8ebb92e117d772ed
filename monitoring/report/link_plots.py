"""Plots of the fabric and its links."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import PercentFormatter

from stepwire.monitoring.report.drawing import MEASURED, SERIES, time_unit
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Incident, Iteration, Queues, Traffic
from stepwire.monitoring.views.topology import drawn_links, loads, places

_SIZES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1))
_LOAD = LinearSegmentedColormap.from_list("load", ["#9ecae1", "#b3261e"])
_NAMED_GPUS = 24
_ARC = np.linspace(0, 1, 17)


def topology(axes: Axes, run: Run) -> None:
    """Draw the fabric, with links coloured by utilisation. Links within one row are arcs."""
    manifest = run.manifest
    at = np.array(places(run.manifest))
    carried = np.sum([record.link_bytes for record in run.iterations], axis=0).tolist()
    shares = loads(manifest, carried, sum(record.time_s for record in run.iterations))
    few = manifest.ranks <= _NAMED_GPUS
    curves = []
    for link in drawn_links(manifest):
        x1, y1 = at[link.a]
        x2, y2 = at[link.b]
        arc = np.column_stack([x1 + (x2 - x1) * _ARC, y1 + 4 * min(2 * abs(x2 - x1), 0.6) * _ARC * (1 - _ARC)])
        curves.append(arc if y1 == y2 else at[[link.a, link.b]])
    order = np.argsort(shares)
    lines = LineCollection([curves[n] for n in order], cmap=_LOAD, norm=Normalize(0, 1), linewidths=1.8 if few else 0.6)
    lines.set_array(np.array(shares)[order])
    axes.add_collection(lines)
    for nodes, marker, colour in ((at[: manifest.ranks], "o", MEASURED), (at[manifest.ranks :], "s", "#444")):
        axes.plot(*nodes.T, marker, color=colour, markersize=9 if few else 3)
    halo = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85}
    for name, (x, y) in zip(manifest.nodes, at, strict=True):
        if (at[:, 1] == y).sum() <= (_NAMED_GPUS if y == 0 else 12):
            offset = 0, 9 if y > 0 else -16
            axes.annotate(name[:16], (x, y), offset, textcoords="offset points", ha="center", fontsize=8, bbox=halo)
    axes.set(xlim=(0, 1), ylim=(at[:, 1].min() - 0.5, at[:, 1].max() + 0.7))
    axes.set_axis_off()
    bar = axes.figure.colorbar(lines, ax=axes, label="utilisation", fraction=0.02, format=PercentFormatter(1))
    bar.solids.set(rasterized=False, edgecolor="face")  # type: ignore[union-attr]


def slowest_iteration(run: Run) -> list[Iteration]:
    return sorted(run.iterations, key=lambda record: -record.time_s)[:1]


def mark_events(axes: Axes, run: Run, shown: Iteration, unit_s: float) -> None:
    for number, at_s in enumerate({each.at_s for each in run.records(Incident) if each.iteration == shown.iteration}):
        axes.axvline((at_s - shown.start_s) / unit_s, color="#555", linestyle=":", label=None if number else "event")


def over_an_iteration(axes: Axes, run: Run, shown: Iteration) -> float:
    """Sets up the time axis, marks the events, and returns its unit."""
    unit, unit_s = time_unit(shown.time_s)
    mark_events(axes, run, shown, unit_s)
    axes.set(xlabel=f"time into iteration {shown.iteration}, the slowest ({unit})", xlim=(0, shown.time_s / unit_s))
    return unit_s


def slowest_traffic(run: Run) -> list[Traffic]:
    return [
        each
        for it in slowest_iteration(run)
        for each in run.records(Traffic)
        if each.iteration == it.iteration and each.tiers
    ]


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


def utilisation(axes: Axes, run: Run) -> None:
    shown = slowest_iteration(run)[0]
    traffic = slowest_traffic(run)[0]
    edges = (np.array(traffic.times_s) - shown.start_s) / over_an_iteration(axes, run, shown)
    for (tier, shares), colour in zip(traffic.tiers.items(), SERIES, strict=False):
        axes.stairs(
            *whole_frame_periods(shares, edges.tolist()), baseline=None, color=colour, linewidth=1.3, label=tier
        )
    axes.set(ylabel="utilisation", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def slowest_queues(run: Run) -> list[Queues]:
    return [
        each for shown in slowest_iteration(run) for each in run.records(Queues) if each.iteration == shown.iteration
    ]


def queues(axes: Axes, run: Run) -> None:
    shown = slowest_iteration(run)[0]
    deepest = slowest_queues(run)[0]
    times = (np.array(deepest.times_s) - shown.start_s) / over_an_iteration(axes, run, shown)
    size, size_bytes = next(each for each in _SIZES if max(map(max, deepest.bytes)) >= each[1])
    for hop, depths, colour in zip(deepest.hops, deepest.bytes, SERIES, strict=False):
        axes.plot(times, np.array(depths) / size_bytes, color=colour, label=" " + " → ".join(run.hop_ends(hop))[:32])
    axes.set(ylabel=f"the deepest queues ({size})", ylim=(0, None))
