"""Collectives' times from a profile of a real job."""

from pathlib import Path
from typing import NamedTuple

from stepwire.errors import InputError, SettingError
from stepwire.workloads.kinds.replay import read_trace
from stepwire.workloads.trace.trace import TracedCall

_OPS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast")


class ProfiledCall(NamedTuple):
    op: str
    size_bytes: int
    groups: tuple[tuple[int, ...], ...]


def quickest_times_s(path: Path, ranks: int, notes: list[str]) -> dict[ProfiledCall, float]:
    """Of alike calls, the quickest has waited least for a late rank, and shared least with other kernels."""
    try:
        trace = read_trace(path)
    except SettingError as error:
        raise InputError(str(error)) from None
    if trace.ranks != ranks:
        raise InputError(f"{path}: it is from {trace.ranks:,} GPUs, and the fabric has {ranks:,}; describe its cluster")
    times_s: dict[ProfiledCall, float] = {}
    for task in trace.tasks:
        if isinstance(task, TracedCall) and task.recorded_s and task.op in _OPS:
            call = ProfiledCall(task.op, task.size_bytes, trace.groups[task.groups])
            if call.size_bytes >= len(call.groups[0]):
                times_s[call] = min(task.recorded_s, times_s.get(call, task.recorded_s))
    if not times_s:
        raise InputError(f"{path}: its step has no collective of NCCL's; give a profile of a distributed job")
    notes.append(
        f"{path}: each kind of call counts by its quickest. In a job, even that may have waited for a rank or shared "
        "the GPU, so nccl-tests give a better fit."
    )
    return times_s
