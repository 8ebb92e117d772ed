"""A sweep's table, with its spreads and slowdowns, and its notes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepwire.monitoring.analysis.summary import worst_verdict
from stepwire.monitoring.analysis.tables import mappings_to_csv
from stepwire.monitoring.run_folder.files import POINTS, REPORT, write_atomically
from stepwire.testbed.studies.definition import Point, Study
from stepwire.units import format_size, format_time

AGREEMENT = 0.10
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

    @property
    def time_s(self) -> Any:
        return self.get("iteration_time_s", "mean")


def _text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_text(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def _row(point: Point, own: Outcome, base: Outcome | None) -> Row:
    flow_s, alpha_beta_s = (own.get("predicted", model, "iteration_time_s") for model in ("flow", "alpha_beta"))
    row = {key: _text(value) for key, value in point.values.items()} | {
        "byte_factor": own.get("scale", "bytes"),
        "time_factor": own.get("scale", "time"),
        "verdict": own.verdict,
        "iteration_time_s": own.time_s,
        "predicted_s": flow_s,
        "fct_p99_s": own.get("fct_s", "p99"),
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
    }
    if base and base.verdict == "valid":
        row |= {
            "baseline_s": base.time_s,
            "slowdown": _ratio(own.time_s, base.time_s) if own.verdict == "valid" else None,
        }
    model = "flow" if flow_s and base and base.get("predicted", "flow") else "alpha_beta"
    row["predicted_slowdown"] = _ratio(
        *(each and each.get("predicted", model, "iteration_time_s") for each in (own, base))
    )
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
    notes, spreads = [], [each for each in by_scale if each is not None]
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


def shown_rows(findings: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each point."""
    points, share = findings["points"], "{:.1%}".format
    formats = {
        "seed": ("seed", str),
        "byte_factor": ("bytes /", str),
        "iteration_time_s": ("measured", format_time),
        "predicted_s": ("flow model", format_time),
        "alpha_beta_s": ("alpha-beta", format_time),
        "slowdown": ("slowdown", "{:.3f}".format),
        "predicted_slowdown": ("predicted slowdown", "{:.3f}".format),
        "drops": ("drops", str),
        "peak_queue_bytes": ("peak queue", lambda size: format_size(float(f"{size:.3g}"))),
        "reconfigurations_per_iteration": ("switchings", "{:g}".format),
        "scale_spread": ("spread", share),
        "seed_spread": ("seeds' spread", share),
        "verdict": ("verdict", str),
    }
    useful = {
        "seed": len({point["seed"] for point in points} - {None}) > 1,
        "byte_factor": len({point["byte_factor"] for point in points} - {None}) > 1,
        "alpha_beta_s": any(point["alpha_beta_s"] and point["verdict"] == "predicted" for point in points),
        "predicted_slowdown": any(point["predicted_slowdown"] and not point["slowdown"] for point in points),
        "peak_queue_bytes": any(point["drops"] for point in points),
    }
    columns: dict[str, Any] = {key: (key.rpartition(".")[2], str) for key in findings["keys"]}
    columns |= {key: how for key, how in formats.items() if useful.get(key, any(point[key] for point in points))}
    rows = (["-" if point[key] is None else show(point[key]) for key, (_, show) in columns.items()] for point in points)
    return [[title for title, _ in columns.values()], *rows]


def write_findings(
    study: Study, folder: Path, table: str, outcomes: Sequence[tuple[Outcome, Outcome | None]]
) -> dict[str, Any]:
    """Write the sweep's table and report. `outcomes` holds each point's outcome and its baseline's."""
    from stepwire.monitoring.report.study import render_study

    rows = [_row(point, *both) for point, both in zip(study.points, outcomes, strict=True)]
    gaps = {gap: None for own, _ in outcomes for gap in own.get("predicted", "flow", "leaves_out") or ()}
    notes = _spread_notes(rows, study.scales, study.repeat)
    if gaps:
        notes.append(f"The flow model leaves out {', '.join(gaps)}.")
    used = {(row["byte_factor"], row["time_factor"]) for row in rows if row["byte_factor"]}
    if len(used) > 1 == study.scales:
        notes.append(f"The points needed {len(used)} different scales; {table} has each one's.")
    for row, (own, base) in zip(rows, outcomes, strict=True):
        where = ", ".join(f"{key} = {row[key]}" for key in study.keys)
        if own.reason:
            notes.append(f"At {where}, {'it' if own.verdict == 'failed' else 'it is'} {own.verdict}: {own.reason}")
        notes += [f"The baseline is {base.verdict}: {base.reason}"] if base and base.reason else []
    findings = {
        "name": study.name,
        "keys": study.keys,
        "verdict": worst_verdict(each.verdict for both in outcomes for each in both if each),
        "points": rows,
        "notes": list(dict.fromkeys(notes)),
        "table": str(folder / table),
        "report": str(folder / REPORT),
    }
    write_atomically(folder / table, mappings_to_csv(rows))
    write_atomically(folder / REPORT, render_study(findings, shown_rows(findings), study.scales))
    return findings
