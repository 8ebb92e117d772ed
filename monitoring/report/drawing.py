"""The look that all plots share, and their way to a page or a file."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

MEASURED = "#0072b2"
MODELS = {"alpha_beta": ("#009e73", ":"), "flow": ("#d55e00", "--")}
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999933")  # colour-blind safe
PART_COLOURS = {
    "compute": "#0072b2",
    "tp": "#009e73",
    "ep": "#cc79a7",
    "dp": "#e69f00",
    "pp": "#000000",
    "sync": "#56b4e9",
    "other": "#e69f00",
    "bubble": "#c4c9ce",
    "switching": "#d55e00",
}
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


def cdf(axes: Axes, values: NDArray[np.float64], **style: Any) -> None:
    shares = np.linspace(0, 1, 501)  # enough for the eye, however many there are
    axes.step(np.quantile(values, shares, method="inverted_cdf"), shares, where="post", **style)
    axes.set(ylabel="share of flows", ylim=(0, 1.02))


class Plot(NamedTuple):
    name: str
    draw: Callable[[Axes], None]
    width: float = 4.8  # inches
    height: float = 3.4

    def save(self, target: Path | io.StringIO, kind: str) -> None:
        with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            figure = Figure(figsize=(self.width, self.height), layout="constrained")
            self.draw(axes := figure.subplots())
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside upper center", ncols=int(self.width / 1.9))
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type") if kind == "svg" else ("Software",))
            figure.savefig(target, format=kind, dpi=300, metadata=blank)

    def svg(self) -> str:
        """matplotlib escapes whatever text it is given, so a page can include this as it is."""
        self.save(text := io.StringIO(), "svg")
        return f'<svg data-plot="{self.name}"' + text.getvalue().partition("<svg")[2]
