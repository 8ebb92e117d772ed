"""A sweep's table, for the terminal and the page, and for its CSV file."""

from collections.abc import Callable, Sequence
from typing import Any

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD, best_mean_s
from stepwire.monitoring.views.hardware import format_cost, format_power
from stepwire.monitoring.views.settings import key_titles
from stepwire.results.sweep import SweepPoint
from stepwire.units import format_size, format_time, rounded

_LAST_COLUMNS = (
    "pauses",
    "paused_s",
    "marks",
    "cnps",
    "delivered",
    "cost_usd",
    "power_w",
    "folded_ranks",
    "fct_p50_s",
    "trims",
    "packet_s",
    "transceiver",
)
_COLUMN_OF_MODEL = {"alpha_beta": "alpha_beta_s", "flow": "predicted_s", "packet": "packet_s"}
DOUBTED = "*"
FAR_FROM_THE_BEST = "†"
# Each column's title, and how its values are shown.
_FORMATS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "seed": ("seed", str),
    "byte_factor": ("bytes /", str),
    "iteration_time_s": ("measured", format_time),
    "packet_s": ("packet model", format_time),
    "predicted_s": ("flow model", format_time),
    "alpha_beta_s": ("alpha-beta", format_time),
    "slowdown": ("slowdown", "{:.3f}".format),
    "predicted_slowdown": ("predicted slowdown", "{:.3f}".format),
    "fct_p50_s": ("FCT p50", format_time),
    "fct_p99_s": ("FCT p99", format_time),
    "drops": ("drops", str),
    "pauses": ("pauses", "{:,}".format),
    "marks": ("marks", "{:,}".format),
    "trims": ("trims", "{:,}".format),
    "delivered": ("delivered", "{:.3%}".format),
    "peak_queue_bytes": ("peak queue", lambda size: format_size(rounded(size, 3))),
    "reconfigurations_per_iteration": ("switchings", "{:g}".format),
    "transceiver": ("transceiver", str),
    "cost_usd": ("cost", format_cost),
    "power_w": ("power", format_power),
    "folded_ranks": ("folded to", str),
    "scale_spread": ("spread", "{:.1%}".format),
    "seed_spread": ("seeds' spread", "{:.1%}".format),
    "verdict": ("verdict", str),
}


def flat_row(point: SweepPoint) -> dict[str, object]:
    """A row for the CSV file, which cannot nest."""
    best = point["best"]
    bound = point["bound"]
    return {
        **{key: value for key, value in point.items() if key not in ("best", "bound", *_LAST_COLUMNS)},
        "best_model": best["model"] if best else None,
        "best_s": best_mean_s(best) if best else None,
        "doubts": best["doubts"] if best else None,
        "bound_s": bound["iteration_time_s"] if bound else None,
        "bound_link": " -> ".join(bound["link"] or ()) if bound else "",
        **{key: point.get(key) for key in _LAST_COLUMNS},
    }


def _useful_columns(points: Sequence[SweepPoint]) -> list[str]:
    """By default, a column is shown if any point has a value in it."""

    def varies(key: str) -> bool:
        return len({point.get(key) for point in points} - {None}) > 1

    on_circuits = any(point["reconfigurations_per_iteration"] for point in points)
    shows_fcts = on_circuits and any(point["fct_p50_s"] for point in points)
    has_alpha_beta = [point for point in points if point["alpha_beta_s"]]
    useful = {
        "delivered": any((point["delivered"] or 1) < 1 for point in points),
        "cost_usd": on_circuits or varies("cost_usd"),
        "power_w": on_circuits or varies("power_w"),
        "fct_p50_s": shows_fcts,
        "fct_p99_s": shows_fcts,
        "seed": varies("seed"),
        "transceiver": varies("transceiver"),
        "byte_factor": varies("byte_factor"),
        "alpha_beta_s": any(point["verdict"] == "predicted" or not point["predicted_s"] for point in has_alpha_beta),
        "predicted_slowdown": any(point["predicted_slowdown"] and not point["slowdown"] for point in points),
        "peak_queue_bytes": any(point["drops"] for point in points),
    }
    return [key for key in _FORMATS if useful.get(key, any(point.get(key) for point in points))]


def _mark(point: SweepPoint, key: str) -> str:
    best = point["best"]
    alpha_beta_s = point["alpha_beta_s"]
    if best is None:
        return ""
    if key == _COLUMN_OF_MODEL.get(best["model"]):
        return DOUBTED if best["doubts"] else ""
    if key == "alpha_beta_s" and alpha_beta_s and abs(alpha_beta_s / best_mean_s(best) - 1) > DOUBT_THRESHOLD:
        return FAR_FROM_THE_BEST
    return ""


def marks_alpha_beta(points: Sequence[SweepPoint]) -> bool:
    is_shown = "alpha_beta_s" in _useful_columns(points)
    return is_shown and any(_mark(point, "alpha_beta_s") == FAR_FROM_THE_BEST for point in points)


def shown_rows(keys: Sequence[str], points: Sequence[SweepPoint]) -> list[list[str]]:
    """A header, and a row for each point. Times are mean iterations, and a prediction that has doubts is marked."""
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        key: (title, str) for key, title in key_titles(keys).items()
    }
    columns |= {key: _FORMATS[key] for key in _useful_columns(points)}

    def cell(point: SweepPoint, key: str) -> str:
        _, shown = columns[key]
        value = point.get(key)
        return "-" if value is None else shown(value) + _mark(point, key)

    titles = [title for title, _ in columns.values()]
    return [titles, *([cell(point, key) for key in columns] for point in points)]
