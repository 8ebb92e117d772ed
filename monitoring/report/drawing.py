"""The style that all plots share, and saving a plot to a page or a file."""

import io
import warnings
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from numpy.typing import NDArray

from stepwire.monitoring.run_folder.outputs import PLOT_MARK

_FEW_POINTS = 50
MEASURED = "#0072b2"
MODELS = {"alpha_beta": ("#009e73", ":"), "flow": ("#d55e00", "--")}
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999933")  # colour-blind safe
PART_COLOURS = {
    "compute": "#0072b2",
    "tp": "#009e73",
    "cp": "#8c6d31",
    "ep": "#cc79a7",
    "dp": "#e69f00",
    "pp": "#000000",
    "sync": "#56b4e9",
    "other": "#999933",
    "bubble": "#c4c9ce",
    "switching": "#d55e00",
}
_MAX_POINTS = 1500
_LEAST_SCALE = 0.75  # in a narrower window a plot scrolls, so that its text stays readable
_FIGURE = Markup(
    '<figure style="width: {width}in"><figcaption><strong>{plot.title}</strong></figcaption><div class="scroll">'
    '<svg data-plot="{plot.name}" role="img" aria-label="{plot.title}" style="min-width: {least_width:.2f}in"{svg}'
    '</div><p class="quiet">{plot.caption}</p></figure>'
)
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


def line_styles() -> Iterator[dict[str, str]]:
    """A colour and a marker for each of many lines. No pair comes twice in the first 96."""
    return ({"color": colour, "marker": marker} for marker in cycle("os^vDP*X<>ph") for colour in SERIES)


def cdf(axes: Axes, values: NDArray[np.float64], **style: Any) -> None:
    shares = np.linspace(0, 1, 501)  # enough for the eye, however many there are
    axes.step(np.quantile(values, shares, method="inverted_cdf"), shares, where="post", **style)
    axes.set(ylabel="share of flows", ylim=(0, 1.02))


def parity(axes: Axes, pairs_s: NDArray[np.float64], what: str, by: str = "predicted", of: str = "measured") -> None:
    """Plot measured against predicted times. A large set is sampled evenly by error, which keeps the extremes."""
    pairs_s = pairs_s[np.argsort(pairs_s[:, 1] / pairs_s[:, 0])]
    shown = pairs_s[np.unique(np.linspace(0, len(pairs_s) - 1, _MAX_POINTS).astype(int))]
    unit, unit_s = time_unit(pairs_s.max())
    spread = 0 < 20 * pairs_s.min() < pairs_s.max()
    limits = (pairs_s.min() / 1.3 if spread else 0) / unit_s, pairs_s.max() * (1.3 if spread else 1.08) / unit_s
    axes.plot(limits, limits, color="#888", linewidth=0.8, label="equal")
    some = f"{len(shown):,} of {len(pairs_s):,} {what}s" if len(shown) < len(pairs_s) else f"a {what}"
    axes.plot(
        *(shown / unit_s).T[::-1],
        "." if len(shown) > _FEW_POINTS else "o",
        color=MEASURED,
        alpha=0.6,
        mew=0,
        label=some,
    )
    axes.set(xscale="log" if spread else "linear", yscale="log" if spread else "linear", xlim=limits, ylim=limits)
    axes.set(xlabel=f"{by} ({unit})", ylabel=f"{of} ({unit})")


class Plot(NamedTuple):
    name: str
    title: str
    caption: str  # how to read it
    draw: Callable[[Axes], None]
    width: float = 4.8  # inches
    height: float = 3.4

    def save(self, target: Path | io.StringIO, kind: str, titled: bool = True) -> None:
        with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            figure = Figure(figsize=(self.width, self.height), layout="constrained")
            axes = figure.subplots()
            self.draw(axes)
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() == "log":
                    # matplotlib's own labels are written as mathematics, which is off.
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside lower center", ncols=int(self.width / 1.9))
            if titled:
                figure.suptitle(self.title)
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type") if kind == "svg" else ("Software",))
            if isinstance(target, Path):
                metadata["Software" if kind == "png" else "Creator"] = PLOT_MARK.decode()
            figure.savefig(target, format=kind, dpi=300, metadata=metadata)

    def figure(self) -> Markup:
        """The plot as inline SVG, under its title and above its caption. matplotlib escapes all of its text."""
        text = io.StringIO()
        self.save(text, "svg", titled=False)
        svg = Markup(text.getvalue().partition("<svg")[2])
        return _FIGURE.format(plot=self, svg=svg, width=self.width, least_width=_LEAST_SCALE * self.width)
