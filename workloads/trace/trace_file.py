"""A trace as JSON."""

from typing import Any

from pydantic import TypeAdapter

from stepwire.workloads.algorithms.catalogue import ALGORITHMS
from stepwire.workloads.trace.trace import TRACE_VERSION, Members, Trace, TracedCall, TracedTask

TRACE_FILE = "trace.json"
MAX_TRACE_BYTES = 2**28


def trace_json(trace: Trace) -> bytes:
    return TypeAdapter(Trace).dump_json(trace, exclude_none=True) + b"\n"


def parsed_trace(data: Any) -> Trace:
    """Raises `ValueError` unless the data is a trace of the current format that holds together."""
    trace = TypeAdapter(Trace).validate_python(data)
    if trace.format_version != TRACE_VERSION:
        raise ValueError(f"there is no format {trace.format_version}")
    if not trace.tasks:
        raise ValueError("it has no tasks")
    for number, members in enumerate(trace.groups):
        if not _are_disjoint_groups(members, trace.ranks):
            raise ValueError(f"groups {number} must name some of its {trace.ranks} ranks, each at most once")
    for number, task in enumerate(trace.tasks):
        if problem := _problem(trace, number, task):
            raise ValueError(f"task {number} {problem}")
    return trace


def _are_disjoint_groups(members: Members, ranks: int) -> bool:
    named = [rank for group in members for rank in group]
    return bool(members) and all(members) and len(set(named)) == len(named) and max(named) < ranks


def _problem(trace: Trace, number: int, task: TracedTask) -> str | None:
    if task.groups >= len(trace.groups):
        return f"names groups {task.groups}, which are not listed"
    if any(earlier >= number for earlier in task.after):
        return "waits for one that does not come before it"
    if not isinstance(task, TracedCall):
        return None
    if task.algorithm not in ALGORITHMS:
        return f'names the unknown algorithm "{task.algorithm[:40]}"'
    if task.op == "send" and any(len(group) != 2 for group in trace.groups[task.groups]):
        return "is a send, but not between two ranks"
    return None
