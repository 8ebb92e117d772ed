"""Plots of several runs side by side."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib.axes import Axes

from stepwire.monitoring.analysis.critical_path import critical_path
from stepwire.monitoring.analysis.summary import completed_fcts_s
from stepwire.monitoring.report.drawing import SERIES, Data, Sample, cdfs, time_unit
from stepwire.monitoring.report.time_plots import breakdown_bars, critical_paths, mean_breakdown_s
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Verdict


def run_titles(runs: Sequence[Run]) -> list[str]:
    """Each run's folder, with the folder above it where names repeat."""
    folders = [run.folder.resolve() for run in runs]
    names = [folder.name for folder in folders]
    return [f"{each.parent.name}/{each.name}" if names.count(each.name) > 1 else each.name for each in folders]


def _by_label(runs: Sequence[Run]) -> dict[str, Run]:
    by_label = {}
    for run, title in zip(runs, run_titles(runs), strict=True):
        last = run.last(Verdict)
        verdict = last.verdict if last else "unfinished"
        by_label[title if verdict == "valid" else f"{title} ({verdict})"] = run
    return by_label


def paths(axes: Axes, runs: Sequence[Run]) -> Data:
    return critical_paths(axes, {label: path for label, run in _by_label(runs).items() if (path := critical_path(run))})


def iterations(axes: Axes, runs: Sequence[Run]) -> Data:
    return breakdown_bars(axes, {label: mean_breakdown_s(run) for label, run in _by_label(runs).items()})


def fcts(axes: Axes, runs: Sequence[Run]) -> Data:
    each_s = {label: completed_fcts_s(run) for label, run in _by_label(runs).items()}
    unit, unit_s = time_unit(max(map(max, each_s.values())))
    styles = ((colour, dashes) for dashes in cycle(("-", "--", ":", "-.")) for colour in SERIES)
    axes.set(xlabel=f"flow completion time ({unit})", xscale="log")
    return cdfs(axes, (Sample(label, fcts_s, *next(styles)) for label, fcts_s in each_s.items()), "fct_s", unit_s)
