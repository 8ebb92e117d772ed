"""Making a run folder and writing to it. Whatever was written before a kill or a full disk stays readable."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from itertools import count
from pathlib import Path

from stepwire.errors import InputError
from stepwire.monitoring.run_folder.schema import Manifest, PlannedFlow, Record

MANIFEST = "run.json"
PLAN = "plan.jsonl"
RECORDS = "records.jsonl"
CAPTURES = "captures"
POINTS = "points"
SCENARIO = "scenario.yaml"
SUMMARY = "summary.json"
REPORT = "report.html"
LOGS = "logs"
ATTEMPTS = "attempts"


def create_run_folder(out: Path | None, name: str) -> Path:
    """Take a new or empty folder for one run. Without `out`, make one under runs/."""
    if out is not None:
        if not _try_create(out):
            raise InputError(f"{out} already exists and is not empty; a run never overwrites, so choose a new folder")
        return out.resolve()
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(filter(_try_create, candidates)).resolve()


def _try_create(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            return False
        (folder / LOGS).mkdir()  # of two runs that found it empty, only one can do this
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}; choose another folder with --out") from None
    return True


def archive_attempt(folder: Path, attempt: int) -> None:
    """Move a finished attempt, whole, into attempts/, and leave the folder ready for the next."""
    kept = folder / ATTEMPTS / str(attempt)
    kept.mkdir(parents=True)
    for entry in folder.iterdir():
        if entry.name != ATTEMPTS:
            entry.rename(kept / entry.name)
    (folder / LOGS).mkdir()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader sees the old content or the new, never part of either."""
    data = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_bytes(data)
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_plan(folder: Path, manifest: Manifest, flows: Iterable[PlannedFlow]) -> None:
    write_atomically(folder / PLAN, "".join(json.dumps(asdict(flow)) + "\n" for flow in flows))
    write_atomically(folder / MANIFEST, json.dumps(asdict(manifest)) + "\n")


def append(folder: Path, *records: Record) -> None:
    lines = "".join(json.dumps({"type": type(record).__name__, **asdict(record)}) + "\n" for record in records)
    with (folder / RECORDS).open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # a kill cut the last record short
                lines = "\n" + lines
        file.write(lines.encode())
