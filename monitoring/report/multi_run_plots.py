"""Plots of several runs side by side."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.analysis.summary import breakdowns, completed_fcts_s
from stepwire.monitoring.report.drawing import PART_COLOURS, SERIES, cdf, time_unit
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Verdict
from stepwire.monitoring.views.comparison import PART_TITLES


def _label(run: Run) -> str:
    verdict = last.verdict if (last := run.last(Verdict)) else "unfinished"
    name = f" {run.folder.resolve().name[-28:]}"
    return name if verdict == "valid" else f"{name} ({verdict})"


def iterations(axes: Axes, runs: Sequence[Run]) -> None:
    means_s = np.array(
        [np.mean([[each[part] for part in PART_TITLES] for each in breakdowns(run)], axis=0) for run in runs]
    )
    (unit, unit_s), rows = time_unit(means_s.sum(axis=1).max()), range(len(runs))
    for (part, title), widths_s, ends_s in zip(PART_TITLES.items(), means_s.T, means_s.cumsum(axis=1).T, strict=True):
        if (widths_s > 5e-4 * means_s.sum(axis=1)).any():
            axes.barh(
                rows, widths_s / unit_s, 0.65, (ends_s - widths_s) / unit_s, color=PART_COLOURS[part], label=title
            )
    axes.set_yticks(rows, list(map(_label, runs)))
    axes.set(xlabel=f"mean iteration of the busiest rank ({unit})", ylim=(len(runs) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def fcts(axes: Axes, runs: Sequence[Run]) -> None:
    each_s = [np.array(completed_fcts_s(run)) for run in runs]
    unit, unit_s = time_unit(max(fcts_s.max() for fcts_s in each_s))
    for run, fcts_s, colour in zip(runs, each_s, cycle(SERIES)):
        cdf(axes, fcts_s / unit_s, color=colour, label=_label(run))
    axes.set(xlabel=f"flow completion time ({unit})", xscale="log")
