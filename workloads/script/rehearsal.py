"""Runs a script once on loopback, in processes of its own, and returns what each rank did."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stepwire.errors import RunError
from stepwire.pinned_torch import require_pinned_torch
from stepwire.temporary import temporary_folder
from stepwire.workloads.script.program import Program
from stepwire.workloads.script.rehearsed import Event, Issued, Rehearsal, Step, Work
from stepwire.workloads.script.scratch_folder import inside, mirror

SCRATCH_ROOT = "root"
FAKE_OFFER = "add `tensors: fake`, which records it at any size"
_TOO_LARGE = ("can't allocate memory", "MemoryError", "killed by SIGKILL")


class Report(NamedTuple):
    """One rank's rehearsal. Each event is work followed by a call, a wait for a numbered call, or the end of a step."""

    events: list[tuple[Work, Issued | int | str]]
    memory_bytes: int
    for_gpus: bool = False
    last_output: str = ""


@lru_cache(maxsize=4)
def rehearse(program: Program, max_steps: int | None, timed: bool, _version: object) -> Rehearsal:
    """Run the script on loopback. Raises `RunError` if it fails, and `ValueError` if its ranks' steps do not match.

    Tracing slows small operations by half or more. So if `timed`, the script runs once more without tracing.
    """
    require_pinned_torch()
    started_s = time.monotonic()
    reports = _run(program, max_steps, traced=True)
    wall_s = time.monotonic() - started_s
    _check_they_met(reports)
    if timed:
        reports = [_retimed(*both) for both in zip(reports, _run(program, max_steps, traced=False), strict=True)]
    return _rehearsal(reports, max_steps, timed, wall_s)


def _check_they_met(reports: list[Report]) -> None:
    calls = (what for report in reports for _, what in report.events if isinstance(what, Issued))
    if len(reports) > 1 and not any(len(call.members) > 1 for call in calls):
        output = reports[0].last_output
        raise ValueError(
            f"its {len(reports)} ranks never communicate, so the fabric plays no part; check that it forms a process "
            "group of them all, even where `torch.cuda.is_available()` is false"
            + (f". Rank 0 last printed:{output}" if output else "")
        )


def _in_scratch(program: Program, root: Path) -> Program:
    """The program, moved into a mirror of its folder."""
    if program.folder == "/":
        return program
    mirror(Path(program.folder), root)
    first = program.argv[0]
    if Path(first).is_relative_to(program.folder):
        first = str(inside(root, first))
    return replace(program, argv=(first, *program.argv[1:]), folder=str(inside(root, program.folder)))


def _stretches(report: Report) -> list[list[tuple[Work, Issued | int | str]]]:
    """Split the events at each call and each end of a step. Those are seen with or without tracing."""
    ends = [place + 1 for place, (_, what) in enumerate(report.events) if not isinstance(what, int)]
    return [report.events[start:stop] for start, stop in pairwise([0, *ends])]


def _retimed(traced: Report, bare: Report) -> Report:
    """Give each stretch its untraced CPU time, divided among its events as in the traced run."""
    stretches = _stretches(traced)
    bare_stretches = _stretches(bare)
    if len(stretches) != len(bare_stretches):
        raise ValueError("the script made other calls when it was run again; it must do the same each time")
    events = []
    for stretch, again in zip(stretches, bare_stretches, strict=True):
        ratio = sum(work.cpu_s for work, _ in again) / (sum(work.cpu_s for work, _ in stretch) or 1)
        events += [(replace(work, cpu_s=work.cpu_s * ratio), what) for work, what in stretch]
    return traced._replace(events=events)


def run_workers(module: str, program: Program, *order: object) -> Any:
    """Run a module on the program, in a mirror of its folder. Returns its outcome, or an error's text."""
    single = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    with temporary_folder() as folder:
        root = folder.resolve() / SCRATCH_ROOT
        scratch = folder / "tmp"
        scratch.mkdir()
        (folder / "order").write_bytes(pickle.dumps((_in_scratch(program, root), *order)))
        environment = os.environ | single | {"PYTHONUNBUFFERED": "1", "TMPDIR": str(scratch)}
        argv = [sys.executable, "-P", "-m", module, str(folder)]
        with (folder / "log").open("w") as log:
            options = {"stdout": log, "stderr": log, "env": environment}
            with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True, **options) as process:  # type: ignore[call-overload]
                try:
                    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if not (folder / "outcome").exists():
            raise RunError(
                f"the script's rehearsal could not start:\n{(folder / 'log').read_text(errors='replace')[-2000:]}"
            )
        outcome = pickle.loads((folder / "outcome").read_bytes())
    return outcome.replace(str(root), "") if isinstance(outcome, str) else outcome


def _run(program: Program, max_steps: int | None, traced: bool) -> list[Report]:
    outcome: list[Report] | str = run_workers("stepwire.workloads.script.rehearsal_workers", program, max_steps, traced)
    if isinstance(outcome, str):
        offer = (
            f"\nIf it is too large for this machine, {FAKE_OFFER}."
            if any(map(outcome.__contains__, _TOO_LARGE))
            else ""
        )
        raise RunError(f"in the script's rehearsal, {outcome}{offer}")
    return outcome


def _steps(report: Report, ended_by: str) -> tuple[list[Step], bool]:
    """Split a report into steps, with whatever follows the last as one more.

    Also says whether a call outlasted its step.
    """
    steps: list[Step] = [[]]
    first = 0
    calls = 0
    carried = Work(0, 0, 0)
    overruns = False
    for work, what in report.events:
        work = Work(carried.cpu_s + work.cpu_s, carried.slept_s + work.slept_s, carried.flops + work.flops)
        carried = Work(0, 0, 0)
        if isinstance(what, Issued):
            steps[-1].append(Event(work, issued=what))
            calls += 1
        elif isinstance(what, int) and what >= first:
            steps[-1].append(Event(work, awaited=what - first))
        elif what in (ended_by, "exit"):
            steps[-1].append(Event(work))
            if what != "exit":
                steps.append([])
            first = calls
        else:
            carried = work
            overruns = overruns or isinstance(what, int)
    return steps, overruns


def _rehearsal(reports: list[Report], max_steps: int | None, timed: bool, wall_s: float) -> Rehearsal:
    kinds = {what for report in reports for _, what in report.events if isinstance(what, str)}
    ended_by: Literal["marker", "optimizer", "exit"]
    ended_by = next((kind for kind in ("marker", "optimizer") if kind in kinds), "exit")
    ranks, overruns = zip(*(_steps(report, ended_by) for report in reports), strict=True)
    tail = ended_by != "exit"
    if max_steps and min(len(steps[:-1] if tail else steps) for steps in ranks) > max_steps:
        ranks = tuple(steps[:max_steps] for steps in ranks)
        tail = False
    for rank, steps in enumerate(ranks):
        if len(steps) != len(ranks[0]):
            first = len(ranks[0][:-1] if tail else ranks[0])
            own = len(steps[:-1] if tail else steps)
            counts = f"rank 0 made {first} steps and rank {rank} made {own}"
            raise ValueError(f"{counts}; end each iteration with stepwire.step() on every rank")
    memory_bytes = sum(report.memory_bytes for report in reports)
    return Rehearsal(
        ranks=list(ranks),
        tail=tail,
        ended_by=ended_by,
        overruns=any(overruns),
        timed=timed,
        wall_s=wall_s,
        memory_bytes=memory_bytes,
        for_gpus=any(report.for_gpus for report in reports),
    )
