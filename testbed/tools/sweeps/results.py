"""A sweep's table, with its spreads and slowdowns, and its notes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD, best_mean_s, best_of, mean_iteration_s
from stepwire.monitoring.analysis.summary import worst_verdict
from stepwire.monitoring.analysis.tables import mappings_to_csv
from stepwire.monitoring.run_folder.files import POINTS, REPORT, write_atomically
from stepwire.monitoring.views.hardware import format_cost, format_power
from stepwire.monitoring.views.settings import key_titles
from stepwire.testbed.tools.sweeps.definition import Point, Study
from stepwire.testbed.tools.sweeps.ranking import INTERRUPTED, NOT_RUN, answer, work_of
from stepwire.testbed.tools.sweeps.values import magnitude, value_text
from stepwire.units import format_size, format_time

AGREEMENT = 0.10
_MAX_NOTES = 8
_NAMED_POINTS = 3
_ROCE_COLUMNS = ("pauses", "paused_s", "marks", "cnps", "delivered")
_HARDWARE_COLUMNS = ("cost_usd", "power_w")
_LAST_COLUMNS = (*_ROCE_COLUMNS, *_HARDWARE_COLUMNS, "folded_ranks", "fct_p50_s")
Row = dict[str, Any]


class Outcome(NamedTuple):
    verdict: str  # a run's, or "predicted"
    reason: str = ""
    summary: Mapping[str, Any] | None = None  # a run's or a prediction's
    folder: str | None = None

    @classmethod
    def of_run(cls, folder: Path, summary: Mapping[str, Any]) -> "Outcome":
        return cls(summary["verdict"], "".join(summary["reasons"][:1]), summary, f"{POINTS}/{folder.name}")

    def get(self, *keys: str) -> Any:
        value: Any = self.summary
        for key in keys:
            value = (value or {}).get(key)
        return value

    def fct_s(self, statistic: str) -> Any:
        """The job's own, which merged messages do not give."""
        return None if self.get("fct_s", "merged") else self.get("fct_s", statistic)

    @property
    def time_s(self) -> Any:
        return self.get("iteration_time_s", "mean")

    def model_s(self, name: str) -> float | None:
        """A model's mean iteration, which is the statistic that is measured."""
        model = self.get("predicted", name)
        return mean_iteration_s(model) if model else None

    @property
    def best(self) -> dict[str, Any] | None:
        return best_of(self.get("predicted") or {})


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def _row(point: Point, own: Outcome, base: Outcome | None) -> Row:
    flow_s = own.model_s("flow")
    alpha_beta_s = own.model_s("alpha_beta")
    best = own.best
    levels = own.get("utilisation", "levels") or (best and own.get("predicted", best["model"], "utilisation", "levels"))
    row = {key: value_text(value) for key, value in point.values.items()} | {
        "byte_factor": own.get("scale", "bytes"),
        "time_factor": own.get("scale", "time"),
        "verdict": own.verdict,
        "iteration_time_s": own.time_s,
        "predicted_s": flow_s,
        "fct_p99_s": own.fct_s("p99"),
        "drops": own.get("drops"),
        "retransmits": own.get("retransmits"),
        "peak_queue_bytes": own.get("peak_queue", "bytes"),
        "reconfigurations_per_iteration": own.get("reconfigurations_per_iteration"),
        "scale_spread": None,
        "folder": own.folder,
        "alpha_beta_s": alpha_beta_s,
        "error": (ratio := _ratio(flow_s or alpha_beta_s, own.time_s)) and ratio - 1,
        "seed": point.values.get("seed", point.scenario and point.scenario.settings.seed),
        "seed_spread": None,
        "baseline_s": None,
        "slowdown": None,
        "predicted_slowdown": None,
        "reason": own.reason or None,
        "utilisation": max(levels.values()) if levels else None,
        "best": best,
        "bound": own.get("bound"),
    }
    row |= {key: own.get("roce", key) for key in _ROCE_COLUMNS}
    hardware = point.scenario.hardware if point.scenario else {}
    row |= {key: hardware.get(key) for key in _HARDWARE_COLUMNS}
    row["fct_p50_s"] = own.fct_s("p50")
    row["folded_ranks"] = own.get("folded", "ranks")
    if base and base.verdict == "valid":
        row |= {
            "baseline_s": base.time_s,
            "slowdown": _ratio(own.time_s, base.time_s) if own.verdict == "valid" else None,
        }
    model = "flow" if flow_s and base and base.get("predicted", "flow") else "alpha_beta"
    row["predicted_slowdown"] = _ratio(own.model_s(model), base and base.model_s(model))
    return row


def _spread(rows: Sequence[Row], column: str) -> float | None:
    """Set a column to the longest time ÷ the shortest − 1, if all these rows are valid or all are predicted."""
    verdicts = {row["verdict"] for row in rows}
    if (
        len(rows) < 2
        or verdicts not in ({"valid"}, {"predicted"})
        or (verdicts, column) == ({"predicted"}, "scale_spread")
    ):
        return None
    times_s = [row["iteration_time_s"] or row["predicted_s"] or row["alpha_beta_s"] for row in rows]
    for row in rows:
        row[column] = max(times_s) / min(times_s) - 1
    return float(rows[0][column])


def _spread_notes(rows: Sequence[Row], scales: int, repeat: int) -> list[str]:
    firsts = [first + scale for first in range(0, len(rows), scales * repeat) for scale in range(scales)]
    by_seed = [_spread(rows[first : first + scales * repeat : scales], "seed_spread") for first in firsts]
    by_scale = [_spread(rows[first : first + scales], "scale_spread") for first in range(0, len(rows), scales)]
    notes = []
    spreads = [each for each in by_scale if each is not None]
    if spreads:
        agreeing = sum(spread <= AGREEMENT for spread in spreads)
        notes.append(
            f"The scales agree within {AGREEMENT:.0%} at {agreeing} of {len(by_scale)} settings, and differ by "
            f"{max(spreads):.1%} at most.{' Take the others as qualitative.' if agreeing < len(by_scale) else ''}"
        )
    elif scales > 1:
        notes.append("No point is valid at every scale, so the scales cannot be compared.")
    if spreads := [each for each in by_seed if each is not None]:
        notes.append(f"Over {repeat} seeds, a point's longest time is up to {max(spreads):.1%} above its shortest.")
    return notes


def flat_row(row: Row) -> Row:
    """A row for the CSV file, which cannot nest."""
    best = row["best"] or {}
    bound = row["bound"] or {}
    return {key: value for key, value in row.items() if key not in ("best", "bound", *_LAST_COLUMNS)} | {
        "best_model": best.get("model"),
        "best_s": best_mean_s(best) if best else None,
        "doubts": best.get("doubts"),
        "bound_s": bound.get("iteration_time_s"),
        "bound_link": " -> ".join(bound.get("link") or ()),
        **{key: row[key] for key in _LAST_COLUMNS},
    }


def _point_notes(study: Study, rows: Sequence[Row], said: Sequence[Sequence[str]], lead: str = "") -> list[str]:
    """Each sentence once, with the points that it is about. Of many points, the first few stand for the rest."""
    places: dict[str, list[str]] = defaultdict(list)
    for row, sentences in zip(rows, said, strict=True):
        for sentence in sentences:
            places[sentence].append(", ".join(f"{key} = {row[key]}" for key in study.keys))
    notes = []
    for sentence, where in list(places.items())[:_MAX_NOTES]:
        at = "every point" if len(where) == len(rows) > 1 else "; ".join(list(dict.fromkeys(where))[:_NAMED_POINTS])
        more = f" and {extra} more" if at != "every point" and (extra := len(set(where)) - _NAMED_POINTS) > 0 else ""
        notes.append(f"{lead}At {at}{more}: {sentence}")
    if len(places) > _MAX_NOTES:
        notes.append(f"{lead}{len(places) - _MAX_NOTES} more like these are in each point's own results.")
    return notes


def shown_rows(findings: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each point. Times are mean iterations, and a prediction that has doubts is marked."""
    points = findings["points"]
    share = "{:.1%}".format
    formats = {
        "seed": ("seed", str),
        "byte_factor": ("bytes /", str),
        "iteration_time_s": ("measured", format_time),
        "predicted_s": ("flow model", format_time),
        "alpha_beta_s": ("alpha-beta", format_time),
        "slowdown": ("slowdown", "{:.3f}".format),
        "predicted_slowdown": ("predicted slowdown", "{:.3f}".format),
        "fct_p50_s": ("FCT p50", format_time),
        "fct_p99_s": ("FCT p99", format_time),
        "drops": ("drops", str),
        "pauses": ("pauses", "{:,}".format),
        "marks": ("marks", "{:,}".format),
        "delivered": ("delivered", "{:.3%}".format),
        "peak_queue_bytes": ("peak queue", lambda size: format_size(float(f"{size:.3g}"))),
        "reconfigurations_per_iteration": ("switchings", "{:g}".format),
        "cost_usd": ("cost", format_cost),
        "power_w": ("power", format_power),
        "folded_ranks": ("folded to", str),
        "scale_spread": ("spread", share),
        "seed_spread": ("seeds' spread", share),
        "verdict": ("verdict", str),
    }
    on_circuits = any(point["reconfigurations_per_iteration"] for point in points)
    useful = {
        "delivered": any((point["delivered"] or 1) < 1 for point in points),
        **{key: on_circuits or len({point[key] for point in points} - {None}) > 1 for key in _HARDWARE_COLUMNS},
        **dict.fromkeys(("fct_p50_s", "fct_p99_s"), on_circuits and any(point["fct_p50_s"] for point in points)),
        "seed": len({point["seed"] for point in points} - {None}) > 1,
        "byte_factor": len({point["byte_factor"] for point in points} - {None}) > 1,
        "alpha_beta_s": any(point["alpha_beta_s"] and point["verdict"] == "predicted" for point in points),
        "predicted_slowdown": any(point["predicted_slowdown"] and not point["slowdown"] for point in points),
        "peak_queue_bytes": any(point["drops"] for point in points),
    }
    useful["alpha_beta_s"] |= any(point["alpha_beta_s"] and not point["predicted_s"] for point in points)
    columns: dict[str, Any] = {key: (title, str) for key, title in key_titles(findings["keys"]).items()}
    columns |= {key: how for key, how in formats.items() if useful.get(key, any(point[key] for point in points))}

    def cell(point: Row, key: str) -> str:
        best = point["best"]
        alpha_beta_s = point["alpha_beta_s"]
        if point[key] is None:
            return "-"
        if best and key == ("predicted_s" if best["model"] == "flow" else "alpha_beta_s"):
            mark = "*" if best["doubts"] else ""
        else:
            mark = "†" if key == "alpha_beta_s" and abs(alpha_beta_s / best_mean_s(best) - 1) > DOUBT_THRESHOLD else ""
        return f"{columns[key][1](point[key])}{mark}"

    return [[title for title, _ in columns.values()], *([cell(point, key) for key in columns] for point in points)]


def write_findings(
    study: Study, folder: Path, table: str, outcomes: Sequence[tuple[Outcome, Outcome | None]]
) -> dict[str, Any]:
    """Write the sweep's table and report. `outcomes` holds each point's outcome and its baseline's."""
    from stepwire.monitoring.report.study import render_study

    rows = [_row(point, *both) for point, both in zip(study.points, outcomes, strict=True)]
    notes = _spread_notes(rows, study.scales, study.repeat)
    notes += _point_notes(study, rows, [row["best"]["doubts"] if row["best"] else () for row in rows], "* ")
    if any(
        "†" in cell for row in shown_rows({"keys": study.keys, "points": rows})[1:] for cell in row[len(study.keys) :]
    ):
        notes.append(f"† Alpha-beta is over {DOUBT_THRESHOLD:.0%} from the flow model, which follows every message.")
    notes += _point_notes(study, rows, [own.get("choices") or () for own, _ in outcomes])
    used = {(row["byte_factor"], row["time_factor"]) for row in rows if row["byte_factor"] and row["marks"] is None}
    if len(used) > 1 == study.scales:
        notes.append(f"The points needed {len(used)} different scales; {table} has each one's.")
    for row, (own, base) in zip(rows, outcomes, strict=True):
        where = ", ".join(f"{key} = {row[key]}" for key in study.keys)
        if own.reason:
            notes.append(f"At {where}, {'it' if own.verdict == 'failed' else 'it is'} {own.verdict}: {own.reason}")
        notes += [f"The baseline is {base.verdict}: {base.reason}"] if base and base.reason else []
    sentences, fastest = answer(rows, study.keys, [work_of(point.scenario) for point in study.points])
    verdicts = [each.verdict for both in outcomes for each in both if each]
    findings = {
        "name": study.name,
        "keys": study.keys,
        "verdict": "failed" if {INTERRUPTED, NOT_RUN} & set(verdicts) else worst_verdict(verdicts),
        "answer": sentences,
        "fastest": fastest,
        "points": rows,
        "notes": list(dict.fromkeys(notes)),
        "table": str(folder / table),
        "report": str(folder / REPORT),
    }
    write_atomically(folder / table, mappings_to_csv(list(map(flat_row, rows))))
    amounts = {row[study.keys[0]]: magnitude(row[study.keys[0]]) for row in rows}
    write_atomically(folder / REPORT, render_study(findings, shown_rows(findings), study.scales, amounts))
    return findings
