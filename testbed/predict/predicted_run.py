"""A model's timelines as the records of a run, so that one analysis and one report serve predictions and runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric
from stepwire.monitoring.analysis.best import mean_iteration_s
from stepwire.monitoring.analysis.critical_path import critical_path
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import (
    FORMAT_VERSION,
    PREDICTION,
    Flow,
    Incident,
    Iteration,
    Machine,
    Manifest,
    PlannedFlow,
    Record,
    ScaleInfo,
    Span,
)
from stepwire.notices import Notice, notes_in
from stepwire.results.critical_path import CriticalPath
from stepwire.results.prediction import Estimate, PredictionSummary
from stepwire.testbed.predict.manifest_parts import described, planned_flow
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.scenario.building.hardware import optics_of
from stepwire.testbed.scenario.circuits.switching_record import switching_record
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import message_id

_NO_SCALE = ScaleInfo(bytes=1, time=1.0, iteration_distortion=0, fct_distortion=0, dependent_steps=0, skew_response=[])
_NO_MACHINE = Machine(
    link_late_s=None,
    reaction_s=0.0,
    worst_delay_s=0.0,
    wake_s=0.0,
    compute_late_s=0.0,
    timer_late_s=0.0,
    stalled_s=0.0,
    busiest_core=0.0,
    cpu_pressure=None,
)


class _Numbering(NamedTuple):
    """A program's iterations may have different plans, whose tasks a run numbers one after another."""

    first_task: int

    @classmethod
    def of(cls, scenario: Scenario, timeline: Timeline) -> "_Numbering":
        own = next((place for place, plan in enumerate(scenario.plans) if plan is timeline.plan), 0)
        return cls(sum(len(plan.tasks) for plan in scenario.plans[:own]))

    def flow_id(self, own: str) -> str:
        return f"{self.first_task}+{own}" if self.first_task else own


def _planned(scenario: Scenario, timelines: Sequence[Timeline]) -> dict[str, PlannedFlow]:
    """A message that left in slices is one flow, as in a run."""
    planned = {}
    for numbering, timeline in {_Numbering.of(scenario, each): each for each in reversed(timelines)}.items():
        sizes: Counter[str] = Counter()
        for flow in timeline.flows:
            sizes[message_id(flow.flow_id)] += flow.size_bytes
        for flow in (flow for flow in timeline.flows if flow.flow_id in sizes):
            flow_id = numbering.flow_id(flow.flow_id)
            task = numbering.first_task + flow.task
            size_bytes = sizes[flow.flow_id]
            planned[flow_id] = planned_flow(scenario.fabric, flow_id, task, flow.src, flow.dst, size_bytes, flow.path)
    return planned


def _link_bytes(fabric: Fabric, timeline: Timeline) -> list[int]:
    by_route: Counter[tuple[int, ...]] = Counter()
    for flow in timeline.flows:
        by_route[flow.hops or flow.path.hops] += flow.size_bytes
    by_hop = [0] * len(fabric.hops)
    for route, size_bytes in by_route.items():
        for hop in route:
            by_hop[hop] += size_bytes
    return fabric.reported(by_hop)


def _flows(number: int, timeline: Timeline, origin_s: float, numbering: _Numbering) -> Iterator[Flow]:
    for flow in timeline.flows:
        if flow.flow_id == message_id(flow.flow_id):
            start_s = flow.handed_over_s if flow.inside_gloo and not flow.is_held else flow.start_s
            held_s = flow.handed_over_s - start_s if flow.is_held else None
            flow_id = numbering.flow_id(flow.flow_id)
            yield Flow(number, flow_id, origin_s + start_s, origin_s + flow.end_s, None, None, held_s)


def _origins_s(timelines: Sequence[Timeline]) -> list[float]:
    """When each iteration starts. Those that were simulated apart are put one after another."""
    origins_s = [0.0]
    for earlier, later in pairwise(timelines):
        origins_s.append(origins_s[-1] + max(later.origin_s - earlier.origin_s, earlier.time_s))
    return origins_s


def _records(scenario: Scenario, timelines: Sequence[Timeline]) -> Iterator[Record]:
    origins_s = _origins_s(timelines)
    for number, (timeline, origin_s) in enumerate(zip(timelines, origins_s, strict=True)):
        numbering = _Numbering.of(scenario, timeline)
        shift_s = origin_s - timeline.origin_s
        for (task, rank), (start_s, end_s) in timeline.spans_s.items():
            yield Span(number, numbering.first_task + task, rank, origin_s + start_s, origin_s + end_s)
        yield from _flows(number, timeline, origin_s, numbering)
        for each in timeline.switchings:
            record = switching_record(each, each.start_s + shift_s, each.end_s + shift_s, time_factor=1.0)
            yield replace(record, iteration=number)
        link_bytes = _link_bytes(scenario.fabric, timeline)
        yield Iteration(number, origin_s, origin_s + timeline.time_s, link_bytes, [0] * len(link_bytes), 0, _NO_MACHINE)
    yield from _incidents(scenario, origins_s, timelines[-1].time_s)


def _incidents(scenario: Scenario, origins_s: Sequence[float], last_s: float) -> Iterator[Incident]:
    for index, effect in enumerate(scenario.effects):
        for has_begun, after_s in ((True, effect.start_s), (False, effect.end_s)):
            at_s = origins_s[effect.iteration] + after_s
            if at_s <= origins_s[-1] + last_s:
                iteration = sum(origin_s <= at_s for origin_s in origins_s) - 1
                yield Incident(iteration, index, has_begun, at_s, 0.0)


def predicted_run(scenario: Scenario, timelines: Sequence[Timeline]) -> Run:
    """`scenario` is the one that the model followed. The manifest has none of the prediction's own results."""
    records = list(_records(scenario, timelines))
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        engine=PREDICTION,
        attempt=1,
        iterations=len(timelines),
        warmup=0,
        scale=_NO_SCALE,
        planned_bytes=next(record.link_bytes for record in records if isinstance(record, Iteration)),
        predicted={},
        notes=[],
        versions={},
        **described(scenario),
    )
    return Run.in_memory(manifest, _planned(scenario, timelines), records, scenario.to_yaml)


def with_results(run: Run, asked_about: Scenario, summary: PredictionSummary, notices: Sequence[Notice]) -> Run:
    """The same run, with what its report shows of the prediction."""
    run.manifest = replace(
        run.manifest,
        predicted=summary["predicted"],
        notes=notes_in(notices),
        notices=list(notices),
        choices=summary["choices"],
        hardware=summary["hardware"],
        optics=optics_of(asked_about),
        bound=summary["bound"],
        switch=summary.get("switch"),
        nccl_tuning=summary.get("nccl_tuning"),
        accuracy=summary.get("accuracy"),
        folded=summary.get("folded"),
    )
    return run


def predicted_path(run: Run, estimate: Estimate) -> CriticalPath | None:
    """Where a folded job's time was raised to the whole job's bound, the difference is queueing on its busiest link."""
    path = critical_path(run)
    raised_s = mean_iteration_s(estimate) - fmean(record.time_s for record in run.iterations)
    if path and raised_s > 0:
        path["queueing_s"] += raised_s
    return path
