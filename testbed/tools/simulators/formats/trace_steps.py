"""A trace spelt out as a `steps` workload, which people can read and edit."""

from typing import Any

from stepwire.units import format_size, format_time
from stepwire.workloads.kinds.steps import strided
from stepwire.workloads.trace.trace import Members, Trace, TracedCall, TracedCompute


def time_text(time_s: float) -> str:
    return format_time(round(time_s, 12), exact=True)


def _groups(members: Members, ranks: int) -> dict[str, Any]:
    first = members[0]
    size = len(first)
    stride = first[1] - first[0] if size > 1 else 1
    if stride < 1 or ranks % (size * stride) or members != strided(ranks, size, stride):
        return {"groups": [list(group) for group in members]}
    return ({"group_size": size} if size < ranks else {}) | ({"group_stride": stride} if stride > 1 else {})


def _compute(task: TracedCompute, members: Members, ranks: int) -> dict[str, Any]:
    some = members[0]
    return {task.op: time_text(task.duration_s)} | ({"ranks": list(some)} if len(some) < ranks else {})


def _call(task: TracedCall, members: Members, ranks: int) -> dict[str, Any]:
    step = {"op": task.op, "size": format_size(task.size_bytes, exact=True)}
    if task.op == "send":
        src, dst = members[0]
        return step | {"src": src, "dst": dst}
    tuning = {"algorithm": task.algorithm, "chunks": task.chunks, "channels": task.channels}
    return step | {key: value for key, value in tuning.items() if value} | _groups(members, ranks)


def as_steps(trace: Trace) -> dict[str, Any]:
    steps = []
    for task in trace.tasks:
        members = trace.groups[task.groups]
        step: dict[str, Any] = {"name": task.name}
        if isinstance(task, TracedCompute):
            step |= _compute(task, members, trace.ranks)
        else:
            step |= _call(task, members, trace.ranks)
        if task.stream:
            step["stream"] = task.stream
        if task.after:
            step["after"] = list(task.after)
        steps.append(step)
    return {"kind": "steps", "steps": steps}
