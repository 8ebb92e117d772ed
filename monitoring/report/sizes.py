"""The page of a collective at several sizes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from stepwire.monitoring.analysis.sizes import size_doubts, size_table
from stepwire.monitoring.report.drawing import MEASURED, MODELS, Data, Plot
from stepwire.monitoring.report.table_page import TablePage
from stepwire.results.figures import (
    SizeRow,
)
from stepwire.results.run import (
    SizesSummary,
)
from stepwire.units import format_size

_TICKS = 8
_CAPTION = "As nccl-tests defines it, from the median iteration. Only valid runs are plotted."


def _valid(summary: SizesSummary) -> list[SizeRow]:
    return sorted((row for row in summary["sizes"] if row["verdict"] == "valid"), key=lambda row: row["size_bytes"])


def _busbw(row: SizeRow) -> float:
    return row["busbw_bytes_per_s"] or 0.0


def _bandwidth(axes: Axes, rows: Sequence[SizeRow]) -> Data:
    sizes = [row["size_bytes"] for row in rows]
    rates = np.array(list(map(_busbw, rows)))
    predicted = rates * [(row["time_s"] or 0.0) / row["predicted_s"] for row in rows]
    axes.plot(sizes, rates / 1e9, "o-", color=MEASURED, label="measured", clip_on=False)
    axes.plot(sizes, predicted / 1e9, color=MODELS["flow"][0], linestyle="--", label="predicted")
    axes.set(xlabel="size", ylabel="bus bandwidth (GB/s)", xscale="log" if rows else "linear", ylim=(0, None))
    named = sizes[:: len(sizes) // _TICKS + 1]
    axes.set_xticks(named, list(map(format_size, named)))
    axes.minorticks_off()
    return [("size_bytes", "busbw_bytes_per_s", "predicted_bytes_per_s"), *zip(sizes, rates, predicted, strict=True)]


def _lead(rows: Sequence[SizeRow]) -> str:
    if not rows:
        return "No size has a valid run."
    best = max(rows, key=_busbw)
    half = next(row for row in rows if _busbw(row) >= _busbw(best) / 2)
    return (
        f"The bus bandwidth reaches {_busbw(best) / 1e9:.4g} GB/s, at {format_size(best['size_bytes'])}. "
        f"The least size with half of that is {format_size(half['size_bytes'])}."
    )


def sizes_page(summary: SizesSummary) -> TablePage:
    rows = summary["sizes"]
    return TablePage(
        name=summary["name"],
        verdict=summary["verdict"],
        lead=[_lead(_valid(summary))],
        plots=[Plot("busbw", "Bus bandwidth by size", _CAPTION, partial(_bandwidth, rows=_valid(summary)), 6.1, 4.0)],
        caption="Each size is a run at a scale of its own. Times are medians.",
        rows=size_table(rows),
        folders=[row["folder"] for row in rows],
        notes=summary["reasons"] + size_doubts(rows),
    )
