"""Plots of RoCE's pauses, marks and rates, in the slowest iteration."""

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.report.drawing import SERIES, time_unit
from stepwire.monitoring.report.link_plots import over_an_iteration, slowest_iteration
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Roce

_PORTS = 12


def slowest_record(run: Run, having: str) -> list[Roce]:
    """The slowest iteration's record, if it counted any of this."""
    records = (each for it in slowest_iteration(run) for each in run.records(Roce) if each.iteration == it.iteration)
    return [each for each in records if getattr(each, having) and len(each.times_s) > 1]


def _edges(axes: Axes, run: Run, record: Roce) -> list[float]:
    shown = slowest_iteration(run)[0]
    return list((np.array([shown.start_s, *record.times_s]) - shown.start_s) / over_an_iteration(axes, run, shown))


def _per_s(run: Run, record: Roce, key: str) -> list[float]:
    periods_s = np.diff([slowest_iteration(run)[0].start_s, *record.times_s])
    return list(np.divide(np.diff([0, *record.series[key]]), periods_s, out=0 * periods_s, where=periods_s > 0))


def paused_ports(axes: Axes, run: Run) -> None:
    record = slowest_record(run, "pauses")[0]
    axes.stairs(_per_s(run, record, "paused_s"), _edges(axes, run, record), baseline=None, color=SERIES[5])
    axes.set(ylabel="ports paused", ylim=(0, None))


def signals(axes: Axes, run: Run) -> None:
    record = (slowest_record(run, "marks") or slowest_record(run, "pauses"))[0]
    edges = _edges(axes, run, record)
    for key, title, colour, dashes in (
        ("pauses", "pauses", 5, "-"),
        ("marks", "marks", 0, "-"),
        ("cnps", "CNPs", 1, ":"),
    ):
        per_ms = np.array(_per_s(run, record, key)) / 1e3
        axes.stairs(per_ms, edges, baseline=None, color=SERIES[colour], linestyle=dashes, linewidth=1.3, label=title)
    axes.set(ylabel="in a millisecond", ylim=(0, None))


def rates(axes: Axes, run: Run) -> None:
    record = slowest_record(run, "cnps")[0]
    times = _edges(axes, run, record)[1:]
    for pair, colour in zip(record.rates, SERIES, strict=False):
        label = "rank {} to {}".format(*pair.ends)
        axes.plot(times, np.array(pair.rates_bps, dtype=float) / 1e9, color=colour, linewidth=1.2, label=label)
    axes.set(ylabel="allowed rate (Gb/s)", ylim=(0, None))


def pause_spread(axes: Axes, run: Run) -> None:
    record = slowest_record(run, "origins")[0]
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
