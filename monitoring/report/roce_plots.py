"""Plots of pauses, marks, trims, rates and windows, in the slowest iteration."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, time_unit
from stepwire.monitoring.report.link_plots import over_an_iteration, slowest_iteration
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import PairRates, Roce

_PORTS = 12
_SIGNALS = (
    ("pauses", "pauses", 5, "-"),
    ("marks", "marks", 0, "-"),
    ("cnps", "CNPs", 1, ":"),
    ("trims", "trims", 2, "-"),
)


def slowest_record(run: Run) -> Roce | None:
    """The slowest iteration's record, if it has samples to draw."""
    records = (each for it in slowest_iteration(run) for each in run.records(Roce) if each.iteration == it.iteration)
    return next((each for each in records if len(each.times_s) > 1), None)


def _record(run: Run) -> Roce:
    record = slowest_record(run)
    assert record
    return record


def rates_vary(record: Roce) -> bool:
    return len({rate_bps for pair in record.rates for rate_bps in pair.rates_bps} - {None}) > 1


def has_windows(record: Roce) -> bool:
    return any(pair.windows_bytes for pair in record.rates)


def _edges(axes: Axes, run: Run, record: Roce) -> list[float]:
    shown = slowest_iteration(run)[0]
    return list((np.array([shown.start_s, *record.times_s]) - shown.start_s) / over_an_iteration(axes, run, shown))


def _per_s(run: Run, record: Roce, key: str) -> list[float]:
    periods_s = np.diff([slowest_iteration(run)[0].start_s, *record.times_s])
    return list(np.divide(np.diff([0, *record.series[key]]), periods_s, out=0 * periods_s, where=periods_s > 0))


def paused_ports(axes: Axes, run: Run) -> None:
    record = _record(run)
    axes.stairs(_per_s(run, record, "paused_s"), _edges(axes, run, record), baseline=None, color=SERIES[5])
    axes.set(ylabel="ports paused", ylim=(0, None))


def signals(axes: Axes, run: Run) -> None:
    record = _record(run)
    edges = _edges(axes, run, record)
    for key, title, colour, dashes in _SIGNALS:
        if not getattr(record, key):
            continue
        per_ms = np.array(_per_s(run, record, key)) / 1e3
        axes.stairs(per_ms, edges, baseline=None, color=SERIES[colour], linestyle=dashes, linewidth=1.3, label=title)
    axes.set(ylabel="in a millisecond", ylim=(0, None))


def _each_pair(axes: Axes, run: Run, samples_of: Callable[[PairRates], Sequence[float | None]], unit: float) -> None:
    record = _record(run)
    times = _edges(axes, run, record)[1:]
    for pair, colour in zip(filter(samples_of, record.rates), SERIES, strict=False):
        label = "rank {} to {}".format(*pair.ends)
        axes.plot(times, np.array(samples_of(pair), dtype=float) / unit, color=colour, linewidth=1.2, label=label)


def rates(axes: Axes, run: Run) -> None:
    _each_pair(axes, run, lambda pair: pair.rates_bps, 1e9)
    axes.set(ylabel="allowed rate (Gb/s)", ylim=(0, None))


def windows(axes: Axes, run: Run) -> None:
    _each_pair(axes, run, lambda pair: pair.windows_bytes, 1e3)
    axes.set(ylabel="window (kB)", ylim=(0, None))


def pause_spread(axes: Axes, run: Run) -> None:
    record = _record(run)
    names = run.manifest.nodes
    ports = [port.ends for port in sorted(record.ports, key=lambda port: -port.paused_s) if port.paused_s][:_PORTS]
    unit, unit_s = time_unit(max(port.paused_s for port in record.ports))
    drawn = np.zeros(len(ports))

    def name(ends: tuple[int, int]) -> str:
        return " → ".join(names[node] for node in ends)[:32]

    for origin, colour in zip(record.origins, SERIES, strict=False):
        reached_s = {(a, b): time_s for a, b, time_s in origin.reached}
        widths = np.array([reached_s.get(ends, 0.0) for ends in ports]) / unit_s
        axes.barh(range(len(ports)), widths, left=drawn, color=colour, label=f"began at {name(origin.ends)}")
        drawn += widths
    axes.set_yticks(range(len(ports)), list(map(name, ports)))
    axes.set(xlabel=f"time paused in iteration {record.iteration} ({unit})", ylim=(len(ports) - 0.5, -0.5))
