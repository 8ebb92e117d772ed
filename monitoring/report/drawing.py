"""The look that all plots share, and their way to inline SVG."""

import io
from collections.abc import Callable

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MEASURED = "#0072b2"
MODELS = {"alpha_beta": ("#009e73", ":"), "flow": ("#d55e00", "--")}
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999933")  # colour-blind safe
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name with dollar signs stays as it is
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}


def time_unit(largest_s: float) -> tuple[str, float]:
    return next(((n, s) for n, s in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if largest_s >= s), ("ns", 1e-9))


def svg(draw: Callable[[Axes], None], width: float = 4.8, height: float = 3.4, columns: int = 2) -> str:
    """matplotlib escapes whatever text it is given, so a page can include this as it is."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(axes := figure.subplots())
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper center", ncols=columns)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
