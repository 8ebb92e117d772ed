"""Runs' timelines in the Trace Event format, which Perfetto opens. Times are the scenario's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stepwire.monitoring.analysis.breakdown import began_s
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Incident, Switching

# The process that it is shown under, its track's name, its own, its start and end, and its details.
_Slice = tuple[str, str, str, float, float, dict[str, Any]]


def _slices(run: Run) -> Iterator[_Slice]:
    tasks = run.manifest.tasks
    starts_s: defaultdict[int, dict[tuple[int, int], float]] = defaultdict(dict)
    for record in run.iterations:
        yield "fabric", "iterations", f"iteration {record.iteration}", record.start_s, record.end_s, {}
    for each in run.records(Switching):
        if each.iteration >= 0:
            name = " ".join(f"{a}-{b}" for a, b, _ in each.circuits)
            yield "fabric", "switchings", name, each.start_s, each.end_s, {"stall_s": each.stall_s}
    for incident in run.records(Incident):
        name = run.manifest.effects[incident.effect] + ("" if incident.began else " (ends)")
        yield "fabric", "events", name, incident.at_s, incident.at_s, {}
    for span in run.spans:
        starts_s[span.iteration][span.task, span.rank] = span.start_s
    for span in run.spans:
        task = tasks[span.task]
        track = "compute" if task.op == "compute" else "collectives"
        if task.idle:
            track = "waits"
        start_s = began_s(task, span, starts_s[span.iteration])
        details = {"op": task.op, "bytes": task.size_bytes} if task.size_bytes else {}
        yield f"rank {span.rank}", track, task.name, min(start_s, span.end_s), span.end_s, details
    for flow in run.flows:
        plan = run.planned[flow.flow_id]
        details = {"flow_id": flow.flow_id, "bytes": plan.bytes, "predicted_fct_s": plan.predicted_in(flow.iteration)}
        yield f"rank {plan.src}", "flows", f"to {plan.dst}", flow.start_s, flow.end_s, details


def perfetto_trace(runs: Sequence[Run]) -> dict[str, Any]:
    """Build the trace. Slices on one track must not overlap, so each takes its track's first free lane."""
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}
    lanes: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)  # each with its id, and when it is free
    for number, run in enumerate(runs, 1):
        prefix = f"{number} {run.folder.resolve().name}: " if len(runs) > 1 else ""
        for owner, track, name, start_s, end_s, details in sorted(_slices(run), key=lambda each: each[3]):
            owner = prefix + owner
            if owner not in processes:
                processes[owner] = len(events) + 1
                events.append({"ph": "M", "name": "process_name", "pid": processes[owner], "args": {"name": owner}})
            own = lanes[owner, track]
            pid = processes[owner]
            lane = next((n for n, (_, free_s) in enumerate(own) if free_s <= start_s), len(own))
            if lane == len(own):
                own.append((len(events) + 1, 0.0))
                events.append(
                    {"ph": "M", "name": "thread_name", "pid": pid, "tid": own[lane][0], "args": {"name": track}}
                )
            own[lane] = own[lane][0], end_s
            # Perfetto rounds both to nanoseconds, separately, which could make slices that touch overlap.
            start_ns = round(start_s * 1e9)
            end_ns = round(end_s * 1e9)
            times = {"ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3}
            events.append({"ph": "X", "name": name, "pid": pid, "tid": own[lane][0], **times, "args": details})
    return {"traceEvents": events, "displayTimeUnit": "ns"}
