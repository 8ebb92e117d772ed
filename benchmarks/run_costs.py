"""Where a run's wall time and memory go, stage by stage."""

import time

import psutil

import stepwire
from benchmarks.table import Table
from tests.support.closed_forms import GIB, collective
from tests.support.harness import scratch

_RANKS = 32
_MESSAGES = _RANKS * 2 * (_RANKS - 1)


def stage_costs(scenario, engine):
    """Each stage's wall time, and by how much it lowered the machine's free memory."""
    marks = {"planning": (time.monotonic(), psutil.virtual_memory().available)}

    def note(stage, _share):
        marks.setdefault(stage, (time.monotonic(), psutil.virtual_memory().available))

    with scratch() as folder:
        stepwire.run(scenario, engine=engine, out=folder / "run", progress=note)
        note("the end", 1)
    spans = zip(marks.items(), list(marks.values())[1:], strict=False)
    return {stage: (end_s - start_s, free - left) for (stage, (start_s, free)), (end_s, left) in spans}


def run_costs():
    scenario = collective("all_reduce", _RANKS, GIB, iterations=3, warmup=0).scenario
    for engine in ("virtual", "live"):
        columns = "stage", "wall time", "for each rank", "for each message", "memory for each rank"
        table = Table(f"A 1 GiB ring all-reduce on {_RANKS} ranks, {engine}", *columns)
        for stage, (wall_s, used_bytes) in stage_costs(scenario, engine).items():
            each = (
                f"{wall_s / _RANKS * 1e3:.0f} ms",
                f"{wall_s / _MESSAGES * 1e3:.2f} ms" if "iteration" in stage else "",
            )
            table.row(stage, f"{wall_s:.1f} s", *each, f"{max(used_bytes, 0) / _RANKS / 1e6:.1f} MB", met=True)
