"""A study's table, its verdict on whether scales agree, and its page."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stepwire.monitoring.folder import REPORT, write_whole
from stepwire.monitoring.tables import to_csv
from stepwire.testbed.studies.definition import Study
from stepwire.units import format_size, format_time

AGREEMENT = 0.10


def _text(value: object) -> str:
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)


def _point(values: Mapping[str, Any], folder: Path, summary: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _text(value) for key, value in values.items()} | {
        "byte_factor": summary["scale"]["bytes"],
        "time_factor": summary["scale"]["time"],
        "verdict": summary["verdict"],
        "iteration_time_s": summary["iteration_time_s"]["mean"],
        "predicted_s": summary["predicted"].get("flow", {}).get("iteration_time_s"),
        "fct_p99_s": summary["fct_s"]["p99"],
        "drops": summary["drops"],
        "retransmits": summary["retransmits"],
        "peak_queue_bytes": (summary["peak_queue"] or {}).get("bytes"),
        "reconfigurations_per_iteration": summary["reconfigurations_per_iteration"],
        "scale_spread": None,
        "folder": f"{folder.parent.name}/{folder.name}",
    }


def _agreement(points: Sequence[dict[str, Any]], scales: int) -> list[str]:
    """Sets each point's `scale_spread`: its longest time at any scale ÷ its shortest − 1."""
    spreads = []
    for alike in (points[first : first + scales] for first in range(0, len(points), scales)):
        if scales > 1 and all(point["verdict"] == "valid" for point in alike):
            times_s = [point["iteration_time_s"] for point in alike]
            spreads.append(max(times_s) / min(times_s) - 1)
            for point in alike:
                point["scale_spread"] = spreads[-1]
    if not spreads:
        return ["No point is valid at every scale, so the scales cannot be compared."] * (scales > 1)
    agreeing, settings = sum(spread <= AGREEMENT for spread in spreads), len(points) // scales
    caution = " Take the others as qualitative." * (agreeing < settings)
    return [
        f"The scales agree within {AGREEMENT:.0%} at {agreeing} of {settings} settings, "
        f"and differ by {max(spreads):.1%} at most.{caution}"
    ]


def shown_rows(findings: Mapping[str, Any]) -> list[list[str]]:
    """The titles, and a row for each run."""
    formats = {
        "byte_factor": ("bytes /", str),
        "iteration_time_s": ("measured", format_time),
        "predicted_s": ("flow model", format_time),
        "drops": ("drops", str),
        "peak_queue_bytes": ("peak queue", lambda size: format_size(float(f"{size:.3g}"))),
        "reconfigurations_per_iteration": ("switchings", "{:g}".format),
        "scale_spread": ("spread", "{:.1%}".format),
        "verdict": ("verdict", str),
    }
    columns: dict[str, Any] = {key: (key.rpartition(".")[2], str) for key in findings["keys"]}
    columns |= {key: how for key, how in formats.items() if any(point[key] for point in findings["points"])}
    rows = (["-" if p[key] is None else show(p[key]) for key, (_, show) in columns.items()] for p in findings["points"])
    return [[title for title, _ in columns.values()], *rows]


def write_findings(study: Study, folder: Path, measured: Sequence[tuple[Path, dict[str, Any]]]) -> dict[str, Any]:
    from stepwire.monitoring.report.study import render_study

    points = [_point(point.values, *each) for point, each in zip(study.points, measured, strict=True)]
    gaps = {gap: None for _, summary in measured for gap in summary["predicted"].get("flow", {}).get("leaves_out", ())}
    notes = _agreement(points, study.scales) + [f"The flow model leaves out {', '.join(gaps)}."] * bool(gaps)
    notes += [f"{own.name} is {s['verdict']}: {s['reasons'][0]}" for own, s in measured if s["verdict"] != "valid"]
    findings = {
        "name": study.name,
        "keys": study.keys,
        "points": points,
        "notes": notes,
        "report": str(folder / REPORT),
    }
    write_whole(folder / "study.csv", to_csv(iter([list(points[0]), *(list(point.values()) for point in points)])))
    write_whole(folder / REPORT, render_study(findings, shown_rows(findings), study.scales))
    return findings
