"""Runs a script on fake tensors, in processes of its own, and returns one step as a trace."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from stepwire.errors import RunError
from stepwire.notices import Notice, note, warning
from stepwire.pinned_torch import require_pinned_torch
from stepwire.workloads.script.program import Program
from stepwire.workloads.script.rehearsal import run_workers
from stepwire.workloads.trace.matching import matched
from stepwire.workloads.trace.timeline import Item, Timeline
from stepwire.workloads.trace.trace import Trace

MAX_KINDS = 32
_KEY = "workload.tensors"
# By a sign in the script's error.
_FIXES = {
    "DynamicOutputShapeException": "That result's shape depends on values. Compute it from shapes or from integers",
    "DataDependentOutputException": "That reads a fake tensor's values. Read single numbers, with item()",
    "UnsupportedOperatorException": "That operator has no fake kernel. Give it one, with torch.library.register_fake",
    "data pointer": "A custom kernel needs real memory. Use PyTorch's own operator, or a custom_op with register_fake",
    "riton": "A Triton kernel needs a GPU. Use PyTorch's own operator, or a custom_op with register_fake",
    "stand-in values in one step": "End that loop after a fixed number of turns",
    "compiled with CUDA": "That needs CUDA itself. Skip it where the variable STEPWIRE_REHEARSAL is 1",
    "dummy base class": "That needs CUDA itself. Skip it where the variable STEPWIRE_REHEARSAL is 1",
}


class RankRecord(NamedTuple):
    items: list[Item]
    step: int  # counted from 1; or 0 for the whole of a script that has no steps
    memory_bytes: int
    stand_ins: list[str]
    opaque_operators: list[str]
    is_compiled: bool


def _sent_to(records: Mapping[int, RankRecord]) -> list[int]:
    """Rank 0, and the ranks that sends join to it. Others ran only to broadcast something."""
    found = [0]
    for rank in found:
        sends = (item.call for item in records[rank].items if item.call and item.call.op == "send")
        found += sorted({peer for call in sends for peer in call.members} - set(found))
    return sorted(found)


def _notices(records: list[RankRecord], ranks: int) -> Iterator[Notice]:
    which = f"Step {records[0].step}" if records[0].step else "The whole script"
    processes = "one process" if len(records) == 1 else f"{len(records)} processes"
    text = f"{which} was recorded on fake tensors, by {processes} for {ranks:,} ranks. Kernels are timed by a model."
    if any(record.is_compiled for record in records):
        text += " Nothing was compiled: under torch.compile, each run of elementwise operators counts as one kernel."
    yield note("fake-tensors", text, _KEY)
    if stand_ins := dict.fromkeys(each for record in records for each in record.stand_ins):
        yield note("stand-ins", f"These values are stand-ins: {'; '.join(stand_ins)}.", _KEY)
    if opaque := dict.fromkeys(each for record in records for each in record.opaque_operators):
        text = f"these custom operators count only for reading and writing their tensors: {', '.join(opaque)}."
        yield warning("opaque-operators", f"{text} Any arithmetic or traffic inside them is left out.", _KEY)
    if records[0].step < 2:
        fix = "Let it take three, each ended by its optimizer or by stepwire.step()."
        yield warning("no-steady-step", f"the script has no second step, so its set-up is timed too. {fix}", _KEY)


@lru_cache(maxsize=4)
def record_on_fake_tensors(program: Program, step: int | None, _version: object) -> Trace:
    """Raises `RunError` if the script fails, and `ValueError` if its ranks do not make one job."""
    require_pinned_torch()
    outcome: dict[int, RankRecord] | str = run_workers("stepwire.workloads.fake.workers", program, step)
    if isinstance(outcome, str):
        fix = next((f"\n{fix}." for sign, fix in _FIXES.items() if sign in outcome[-600:]), "")
        raise RunError(f"on fake tensors, {outcome}{fix}")
    ranks = len(program.server_of)
    records = {rank: outcome[rank] for rank in _sent_to(outcome)}
    if step and records[0].step < step:
        raise ValueError(f"it ends after {records[0].step} steps, before step {step}; give an earlier `step`")
    if not any(item.call for item in records[0].items) and (ranks > 1 or not records[0].items):
        raise ValueError("its step makes no collective; check that it forms a process group, and uses it in each step")
    try:
        trace = matched([Timeline(rank, each.items, f"rank {rank}") for rank, each in records.items()], ranks)
    except ValueError as error:
        raise ValueError(f"{error}; lay its ranks out on a regular mesh, and end each step alike on all") from None
    memory_bytes = max(each.memory_bytes for each in records.values())
    return replace(trace, notices=tuple(_notices(list(records.values()), ranks)), memory_bytes=memory_bytes)
