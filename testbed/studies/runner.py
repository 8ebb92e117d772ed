"""Runs a study's points one after another. Each has a run folder, and those already finished are kept."""

import json
from hashlib import blake2b
from itertools import count
from pathlib import Path
from typing import Any

from stepwire.monitoring.folder import SUMMARY
from stepwire.testbed.runner import Progress, run
from stepwire.testbed.scale import choose_scale
from stepwire.testbed.studies.definition import Point, Study
from stepwire.testbed.studies.results import write_findings


def _finished(folder: Path) -> dict[str, Any] | None:
    try:
        summary: dict[str, Any] = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return None
    return None if summary["verdict"] == "failed" else summary


def _measure(point: Point, folder: Path, engine: str, progress: Progress) -> tuple[Path, dict[str, Any]]:
    """The folder is named for all that the run depends on. A failed one is left, and made again beside it."""
    stem = blake2b(f"{engine} {point.scenario.to_yaml()}".encode(), digest_size=5).hexdigest()
    for number in count(1):
        own = folder / "points" / f"{stem}-{number}"
        if not own.exists():
            break
        if summary := _finished(own):
            return own, summary
    return own, run(point.scenario, out=own, engine=engine, progress=progress).summary


def run_study(study: Study, folder: Path, engine: str, progress: Progress) -> dict[str, Any]:
    for point in study.points:
        choose_scale(point.scenario, engine)  # so that one that cannot run is refused at once
    measured = []
    for done, point in enumerate(study.points):

        def show(stage: str, share: float, done: int = done) -> None:
            progress(f"run {done + 1} of {len(study.points)}: {stage}", (done + share) / len(study.points))

        measured.append(_measure(point, folder, engine, show))
    return write_findings(study, folder, measured)
