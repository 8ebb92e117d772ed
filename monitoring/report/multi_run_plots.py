"""Plots of several runs side by side."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.analysis.summary import breakdowns, completed_fcts_s
from stepwire.monitoring.report.drawing import PART_COLOURS, SERIES, cdf, time_unit
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Verdict
from stepwire.monitoring.views.comparison import PART_TITLES


def run_titles(runs: Sequence[Run]) -> list[str]:
    """Each run's folder, with the folder above it where names repeat."""
    folders = [run.folder.resolve() for run in runs]
    names = [folder.name for folder in folders]
    return [f"{each.parent.name}/{each.name}" if names.count(each.name) > 1 else each.name for each in folders]


def _labels(runs: Sequence[Run]) -> Iterator[str]:
    for run, title in zip(runs, run_titles(runs), strict=True):
        last = run.last(Verdict)
        verdict = last.verdict if last else "unfinished"
        yield f" {title[-28:]}" if verdict == "valid" else f" {title[-28:]} ({verdict})"


def iterations(axes: Axes, runs: Sequence[Run]) -> None:
    means_s = np.array(
        [np.mean([[each[part] for part in PART_TITLES] for each in breakdowns(run)], axis=0) for run in runs]
    )
    unit, unit_s = time_unit(means_s.sum(axis=1).max())
    rows = range(len(runs))
    for (part, title), widths_s, ends_s in zip(PART_TITLES.items(), means_s.T, means_s.cumsum(axis=1).T, strict=True):
        if (widths_s > 5e-4 * means_s.sum(axis=1)).any():
            axes.barh(
                rows, widths_s / unit_s, 0.65, (ends_s - widths_s) / unit_s, color=PART_COLOURS[part], label=title
            )
    axes.set_yticks(rows, list(_labels(runs)))
    axes.set(xlabel=f"mean iteration of the busiest rank ({unit})", ylim=(len(runs) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def fcts(axes: Axes, runs: Sequence[Run]) -> None:
    each_s = [np.array(completed_fcts_s(run)) for run in runs]
    unit, unit_s = time_unit(max(fcts_s.max() for fcts_s in each_s))
    styles = ((dashes, colour) for dashes in cycle(("-", "--", ":", "-.")) for colour in SERIES)
    for label, fcts_s, (dashes, colour) in zip(_labels(runs), each_s, styles, strict=False):
        cdf(axes, fcts_s / unit_s, color=colour, linestyle=dashes, label=label)
    axes.set(xlabel=f"flow completion time ({unit})", xscale="log")
