"""Plots of pauses, marks, trims, rates and windows, in the iteration that is shown."""

from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from stepwire.monitoring.analysis.iteration_records import shown_iteration
from stepwire.monitoring.report.drawing import SERIES, Data, stacked_bars
from stepwire.monitoring.report.link_plots import over_an_iteration
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import PairRates, Roce

_PORTS = 12
_SIGNALS = (
    ("pauses", "pauses", 5, "-"),
    ("marks", "marks", 0, "-"),
    ("cnps", "CNPs", 1, ":"),
    ("trims", "trims", 2, "-"),
)


def shown_record(run: Run) -> Roce | None:
    """If it has samples to draw."""
    number = shown_iteration(run).iteration
    return next((each for each in run.records(Roce) if each.iteration == number and len(each.times_s) > 1), None)


def _record(run: Run) -> Roce:
    record = shown_record(run)
    assert record
    return record


def rates_vary(record: Roce) -> bool:
    return len({rate_bps for pair in record.rates for rate_bps in pair.rates_bps} - {None}) > 1


def has_windows(record: Roce) -> bool:
    return any(pair.windows_bytes for pair in record.rates)


def _edges_s(run: Run, record: Roce) -> NDArray[np.float64]:
    start_s = shown_iteration(run).start_s
    return np.array([time_s - start_s for time_s in (start_s, *record.times_s)])


def _per_s(run: Run, record: Roce, key: str) -> NDArray[np.float64]:
    periods_s = np.diff(_edges_s(run, record))
    return np.asarray(np.diff([0, *record.series[key]]) / np.where(periods_s > 0, periods_s, np.inf))


def paused_ports(axes: Axes, run: Run) -> Data:
    record = _record(run)
    edges_s = _edges_s(run, record)
    ports = _per_s(run, record, "paused_s")
    axes.stairs(ports, edges_s / over_an_iteration(axes, run, shown_iteration(run)), baseline=None, color=SERIES[5])
    axes.set(ylabel="ports paused", ylim=(0, None))
    return [("start_s", "end_s", "ports_paused"), *zip(edges_s, edges_s[1:], ports, strict=False)]


def signals(axes: Axes, run: Run) -> Data:
    record = _record(run)
    edges_s = _edges_s(run, record)
    edges = edges_s / over_an_iteration(axes, run, shown_iteration(run))
    data: list[Sequence[object]] = [("signal", "start_s", "end_s", "per_s")]
    for key, title, colour, dashes in _SIGNALS:
        if not getattr(record, key):
            continue
        per_s = _per_s(run, record, key)
        axes.stairs(per_s / 1e3, edges, baseline=None, color=SERIES[colour], linestyle=dashes, lw=1.3, label=title)
        data += zip(repeat(title), edges_s, edges_s[1:], per_s, strict=False)
    axes.set(ylabel="in a millisecond", ylim=(0, None))
    return data


def _each_pair(
    axes: Axes, run: Run, samples_of: Callable[[PairRates], Sequence[float | None]], column: str, unit: float
) -> Data:
    record = _record(run)
    times_s = _edges_s(run, record)[1:]
    times = times_s / over_an_iteration(axes, run, shown_iteration(run))
    data: list[Sequence[object]] = [("src", "dst", "time_s", column)]
    for pair, colour in zip(filter(samples_of, record.rates), SERIES, strict=False):
        label = "rank {} → rank {}".format(*pair.ends)
        axes.plot(times, np.array(samples_of(pair), dtype=float) / unit, color=colour, linewidth=1.2, label=label)
        data += [(*pair.ends, *sample) for sample in zip(times_s, samples_of(pair), strict=True)]
    axes.set_ylim(0, None)
    return data


def rates(axes: Axes, run: Run) -> Data:
    axes.set_ylabel("allowed rate (Gb/s)")
    return _each_pair(axes, run, lambda pair: pair.rates_bps, "rate_bps", 1e9)


def windows(axes: Axes, run: Run) -> Data:
    axes.set_ylabel("window (kB)")
    return _each_pair(axes, run, lambda pair: pair.windows_bytes, "window_bytes", 1e3)


def pause_spread(axes: Axes, run: Run) -> Data:
    record = _record(run)
    ports = [port.ends for port in sorted(record.ports, key=lambda port: -port.paused_s) if port.paused_s][:_PORTS]

    def name(ends: tuple[int, int]) -> str:
        return " → ".join(run.manifest.nodes[node] for node in ends)

    bars_s: dict[str, dict[str, float]] = {name(ends): {} for ends in ports}
    colours = {}
    for origin, colour in zip(record.origins, SERIES, strict=False):
        part = f"began at {name(origin.ends)[:32]}"
        colours[part] = colour
        for a, b, time_s in origin.reached:
            if (a, b) in ports:
                bars_s[name((a, b))][part] = time_s
    return stacked_bars(axes, bars_s, colours, f"time paused in iteration {record.iteration}")
