"""The page of a collective at several sizes."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes

from stepwire.monitoring.analysis.sizes import size_doubts, size_table
from stepwire.monitoring.report.drawing import MEASURED, MODELS, Plot
from stepwire.monitoring.report.templates import fill
from stepwire.results.figures import (
    SizeRow,
)
from stepwire.results.run import (
    SizesSummary,
)

_CAPTION = "As nccl-tests defines it, from the median iteration. Only valid runs are plotted."


def _bandwidth(axes: Axes, rows: Sequence[SizeRow]) -> None:
    rows = sorted((row for row in rows if row["verdict"] == "valid"), key=lambda row: row["size_bytes"])
    sizes = [row["size_bytes"] for row in rows]
    rates = [(row["busbw_bytes_per_s"] or 0.0) / 1e9 for row in rows]
    predicted = [rate * (row["time_s"] or 0.0) / row["predicted_s"] for rate, row in zip(rates, rows, strict=True)]
    axes.plot(sizes, rates, "o-", color=MEASURED, label="measured")
    axes.plot(sizes, predicted, color=MODELS["flow"][0], linestyle="--", label="predicted")
    axes.set(xlabel="size (B)", ylabel="busbw (GB/s)", xscale="log" if rows else "linear", ylim=(0, None))


def render_sizes(summary: SizesSummary) -> str:
    rows = summary["sizes"]
    return fill(
        "table.html.jinja",
        name=summary["name"],
        lead=[],
        plots=[Plot("busbw", "Bus bandwidth by size", _CAPTION, partial(_bandwidth, rows=rows), 7.5, 4.2).figure()],
        caption="Each size is a run at a scale of its own. Times are medians.",
        rows=size_table(rows),
        links=[row["folder"] for row in rows],
        notes=summary["reasons"] + size_doubts(rows),
    )
