"""The style that all plots share, and saving a plot to a page or a file."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from numpy.typing import NDArray

from stepwire.monitoring.analysis.fabric_states import Condition
from stepwire.monitoring.analysis.tables import to_csv
from stepwire.monitoring.run_folder.outputs import PLOT_MARK
from stepwire.results.critical_path import Cause

_FEW_POINTS = 50
_NEGLIGIBLE = 5e-4
_LABEL_CHARACTERS = 44
MEASURED = "#0072b2"
MODELS = {"alpha_beta": ("#009e73", ":"), "flow": ("#d55e00", "--"), "packet": ("#cc79a7", "-.")}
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
CAUSE_COLOURS: dict[Cause, str] = {
    "compute_s": "#0072b2",
    "sending_s": "#009e73",
    "queueing_s": "#e69f00",
    "delay_s": "#cc79a7",
    "switching_s": "#d55e00",
    "software_s": "#8a939b",
}
CONDITION_COLOURS: dict[Condition, str] = {
    "circuit up": MEASURED,
    "circuit switching": "#8a939b",
    "traffic waits for the circuit": "#d55e00",
    "cut": "#000000",
    "paused": "#009e73",
}
Data = Sequence[Sequence[object]]  # what a plot shows, in base units: the columns' names, and then the rows
_MAX_POINTS = 1500
_LEAST_SCALE = 0.66  # in a narrower window a plot scrolls, so that its text stays readable
_FIGURE = Markup(
    '<figure style="width: {width}in"><figcaption><strong>{plot.title}</strong> <span class="save">Save '
    '<button class="save-svg">SVG</button> <a download="{plot.name}.csv" href="data:text/csv;base64,{data}">CSV</a>'
    '</span></figcaption><div class="scroll">'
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


class Sample(NamedTuple):
    label: str
    values: Sequence[float] | NDArray[np.float64]
    colour: str
    dashes: str = "-"


def cdfs(axes: Axes, samples: Iterable[Sample], column: str, unit: float = 1.0) -> Data:
    shares = np.linspace(0, 1, 501)  # enough for the eye, however many there are
    data: list[Sequence[object]] = [("series", column, "share_of_flows")]
    for label, values, colour, dashes in samples:
        quantiles = np.quantile(values, shares, method="inverted_cdf")
        # matplotlib hides a label that begins with an underscore.
        axes.step(
            quantiles / unit,
            shares,
            where="post",
            color=colour,
            linestyle=dashes,
            label=f" {label[-_LABEL_CHARACTERS:]}",
        )
        steps = dict(zip(quantiles.tolist(), shares.round(3).tolist(), strict=True))
        data += [(label, *step) for step in steps.items()]
    axes.set(ylabel="share of flows", ylim=(0, 1.02))
    return data


def parity(axes: Axes, pairs_s: NDArray[np.float64], what: str, by: str = "predicted", of: str = "measured") -> Data:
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
    return [("measured_s", "predicted_s"), *shown.tolist()]


def stacked_bars(axes: Axes, bars_s: Mapping[str, Mapping[str, float]], colours: Mapping[str, str], what: str) -> Data:
    """A bar for each name, cut into its parts. `colours` has every part, in order."""
    most_s = max(sum(parts_s.values()) for parts_s in bars_s.values())
    unit, unit_s = time_unit(most_s)
    rows = range(len(bars_s))
    lefts = np.zeros(len(bars_s))
    for part, colour in colours.items():
        widths = np.array([parts_s.get(part, 0.0) for parts_s in bars_s.values()]) / unit_s
        if widths.max() > _NEGLIGIBLE * most_s / unit_s:
            axes.barh(rows, widths, 0.65, lefts, color=colour, label=part)
        lefts += widths
    axes.set_yticks(rows, [name[-_LABEL_CHARACTERS:] for name in bars_s])
    axes.set(xlabel=f"{what} ({unit})", ylim=(len(bars_s) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    return [("bar", "part", "time_s"), *((name, *part) for name, parts_s in bars_s.items() for part in parts_s.items())]


class Plot(NamedTuple):
    name: str
    title: str
    caption: str  # how to read it
    draw: Callable[[Axes], Data]
    width: float = 4.8  # inches
    height: float = 3.4

    def drawn(self, kind: str, is_for_a_file: bool = False) -> tuple[bytes, str]:
        """The picture, and its data as CSV."""
        with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            figure = Figure(figsize=(self.width, self.height), layout="constrained")
            axes = figure.subplots()
            data = self.draw(axes)
            for axis in (axes.xaxis, axes.yaxis):
                if isinstance(axis.get_major_formatter(), LogFormatter):
                    # matplotlib's own labels are written as mathematics, which is off.
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
            if labels := axes.get_legend_handles_labels()[1]:
                column_width = 0.75 + 0.075 * max(map(len, labels))
                figure.legend(loc="outside lower center", ncols=max(int(self.width / column_width), 1))
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type") if kind == "svg" else ("Software",))
            if is_for_a_file:
                figure.suptitle(self.title)
                metadata["Software" if kind == "png" else "Creator"] = PLOT_MARK.decode()
            picture = io.BytesIO()
            figure.savefig(picture, format=kind, dpi=300, metadata=metadata)
        return picture.getvalue(), to_csv(iter(data))

    def figure(self) -> Markup:
        """The plot as inline SVG, under its title and above its caption. matplotlib escapes all of its text."""
        picture, data = self.drawn("svg")
        return _FIGURE.format(
            plot=self,
            svg=Markup(picture.decode().partition("<svg")[2]),
            data=b64encode(data.encode()).decode(),
            width=self.width,
            least_width=_LEAST_SCALE * self.width,
        )
