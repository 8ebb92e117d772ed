"""A run's statistics: summary.json."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean, median
from typing import TYPE_CHECKING

from stepwire.monitoring.analysis.best import best_of
from stepwire.monitoring.analysis.breakdown import PARTS, breakdown, local_end_s, stalls_in, training_figures
from stepwire.monitoring.analysis.capture_check import capture_summaries
from stepwire.monitoring.analysis.critical_path import critical_path
from stepwire.monitoring.analysis.iteration_records import gpus_of
from stepwire.monitoring.analysis.jobs import job_iterations
from stepwire.monitoring.analysis.layout_switch import with_transfer_time
from stepwire.monitoring.analysis.roce import roce_summary
from stepwire.monitoring.analysis.statistics import fct_statistics, spread
from stepwire.monitoring.analysis.utilisation import utilisation, whole_job_utilisation
from stepwire.monitoring.run_folder.schema import (
    FORMAT_VERSION,
    Background,
    Built,
    Failure,
    Flow,
    Incident,
    Loss,
    Span,
    Switching,
    Verdict,
)
from stepwire.results.figures import (
    Training,
    Utilisation,
)
from stepwire.results.run import (
    BackgroundFlow,
    EventRow,
    JobSummary,
    PeakQueue,
    RunSummary,
    WorstFlow,
)

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run


def worst_verdict(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    return next((each for each in ("failed", "inconclusive") if each in found), "valid")


def completed_flows(run: "Run") -> list[Flow]:
    """The flows of finished iterations. An unfinished iteration would contribute only its fastest flows."""
    whole = {record.iteration for record in run.iterations}
    return [flow for flow in run.flows if flow.iteration in whole]


def completed_fcts_s(run: "Run") -> list[float]:
    return [flow.fct_s for flow in completed_flows(run)]


def compute_times_s(run: "Run") -> dict[int, float]:
    """For each iteration, the measured compute time of the busiest rank."""
    totals: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for span in run.spans:
        if run.manifest.tasks[span.task].is_compute:
            totals[span.iteration][span.rank] += span.end_s - span.start_s
    return {record.iteration: max(totals[record.iteration].values(), default=0.0) for record in run.iterations}


def over_switchings(run: "Run", measure: Callable[[Switching], float]) -> dict[int, float]:
    """For each iteration, the largest sum of `measure` over the reconfigurations that involve one GPU."""
    totals: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(int))
    for switching in run.records(Switching):
        for gpu in gpus_of(switching):
            totals[switching.iteration][gpu] += measure(switching)
    return {record.iteration: max(totals[record.iteration].values(), default=0) for record in run.iterations}


def _spans_by_iteration(run: "Run") -> dict[int, list[Span]]:
    spans = defaultdict(list)
    for span in run.spans:
        spans[span.iteration].append(span)
    return spans


def breakdowns(run: "Run") -> list[dict[str, float]]:
    """The breakdown of each measured iteration."""
    spans = _spans_by_iteration(run)
    return [
        breakdown(run.manifest.tasks, spans[each.iteration], stalls_in(run, each.iteration), each.start_s, each.end_s)
        for each in run.iterations
    ]


def _training(run: "Run") -> Training | None:
    if not (run.manifest.training and run.iterations):
        return None
    spans = _spans_by_iteration(run)
    tasks = run.manifest.tasks
    local_s = fmean(local_end_s(tasks, spans[record.iteration]) - record.start_s for record in run.iterations)
    return training_figures(run.manifest.training, local_s, fmean(record.time_s for record in run.iterations))


def _verdict(run: "Run") -> Verdict:
    if run.is_predicted:
        return Verdict("predicted", [], wall_time_s=0.0)
    failure = run.last(Failure)
    reason = failure.message if failure else "the run has no end: it was killed, or is still going"
    return run.last(Verdict) or Verdict("failed", [reason], wall_time_s=0.0)


def _peak_queue(run: "Run") -> PeakQueue | None:
    peaks = [(depth, -hop) for record in run.iterations for hop, depth in enumerate(record.peak_queue_bytes)]
    if not peaks:
        return None
    depth, negated_hop = max(peaks)  # of equals, the first hop
    return {"bytes": depth, "link": list(run.hop_ends(-negated_hop)) if depth else None}


def _utilisation(run: "Run") -> Utilisation | None:
    if not (run.manifest.levels and run.iterations):
        return None
    carried: Counter[str] = Counter()
    for record in run.iterations:
        for hop, size in enumerate(record.link_bytes):
            carried[run.manifest.links[hop // 2].tier] += size
    total_s = sum(record.time_s for record in run.iterations)
    if run.manifest.folded and "tier_bytes" in run.manifest.folded:
        in_one = {tier: size / len(run.iterations) for tier, size in carried.items()}
        return whole_job_utilisation(run.manifest.folded, in_one, total_s / len(run.iterations))
    return utilisation(run.manifest.levels, carried, total_s)


def event_rows(run: "Run") -> list[EventRow]:
    """Each effect that began, with its times on the clock of the other records."""
    rows: dict[int, EventRow] = {}
    for each in run.records(Incident):
        title = run.manifest.effects[each.effect]
        began: EventRow = {"event": title, "iteration": each.iteration, "start_s": each.at_s, "end_s": None}
        row = rows.setdefault(each.effect, began)
        row["end_s"] = None if each.began else each.at_s
    return list(rows.values())


def event_offsets_s(run: "Run") -> list[float | None]:
    """How far into its iteration each event began, if that iteration has ended."""
    starts_s = {record.iteration: record.start_s for record in run.iterations}
    return [
        max(row["start_s"] - starts_s[row["iteration"]], 0.0) if row["iteration"] in starts_s else None
        for row in event_rows(run)
    ]


def predicted_flows(run: "Run") -> list[tuple[Flow, float]]:
    """Each measured flow that has a prediction, with the flow model's FCT for that iteration."""
    each = ((flow, run.planned[flow.flow_id].predicted_in(flow.iteration)) for flow in completed_flows(run))
    return [(flow, predicted_s) for flow, predicted_s in each if predicted_s]


def _worst_flow(run: "Run") -> WorstFlow | None:
    if not (flows := predicted_flows(run)):
        return None
    flow, predicted_s = max(flows, key=lambda each: max(each[1] / each[0].fct_s, each[0].fct_s / each[1]))
    plan = run.planned[flow.flow_id]
    return {
        "flow_id": flow.flow_id,
        "iteration": flow.iteration,
        "src": plan.src,
        "dst": plan.dst,
        "fct_s": flow.fct_s,
        "predicted_fct_s": predicted_s,
        "error": predicted_s / flow.fct_s - 1,
    }


def _background(run: "Run") -> list[BackgroundFlow]:
    by_flow: dict[tuple[int, int, int], list[Background]] = defaultdict(list)
    whole = {record.iteration for record in run.iterations}
    for each in run.records(Background):
        records = by_flow[each.effect, each.src, each.dst]
        if each.iteration in whole:
            records.append(each)
    rows: list[BackgroundFlow] = []
    for (effect, src, dst), records in by_flow.items():
        sent = sum(each.sent_bytes for each in records)
        delivered = sum(each.delivered_bytes for each in records)
        delay_s = sum((each.delay_s or 0) * each.delivered_bytes for each in records) / delivered if delivered else None
        rows.append(
            {
                "name": run.manifest.effects[effect],
                "src": src,
                "dst": dst,
                "sent_bytes": sent,
                "delivered_bytes": delivered,
                "mean_delay_s": delay_s,
            }
        )
    return rows


def _jobs(run: "Run") -> dict[str, JobSummary]:
    """Each job's summary, with the keys of a run's summary that apply to a job."""
    jobs: dict[str, JobSummary] = {}
    every_turn = job_iterations(run)
    fcts_s = defaultdict(list)
    if run.manifest.jobs:
        for flow in completed_flows(run):
            fcts_s[run.manifest.tasks[run.planned[flow.flow_id].task].job].append(flow.fct_s)
    for number, job in enumerate(run.manifest.jobs):
        own = [turn for turn in every_turn if turn.job == job.name]
        jobs[job.name] = {
            "ranks": len(job.ranks),
            "iterations": len(own),
            "iteration_time_s": spread([turn.iteration_time_s for turn in own]),
            "compute_time_s": median(turn.compute_time_s for turn in own) if own else None,
            "exposed_comm_time_s": median(t.iteration_time_s - t.compute_time_s for t in own) if own else None,
            "fct_s": fct_statistics(fcts_s[number], run.manifest.has_merged_flows),
            "predicted": {name: model["jobs"][job.name] for name, model in run.manifest.predicted.items()},
        }
    return jobs


def summarise(run: "Run") -> RunSummary:
    manifest = run.manifest
    verdict = _verdict(run)
    built = run.last(Built)
    times_s = [record.time_s for record in run.iterations]
    compute_s = list(compute_times_s(run).values())
    parts_s = breakdowns(run)
    losses = run.records(Loss)
    wait_s = manifest.computed_wait_s
    exposed_s = [total - compute for total, compute in zip(times_s, compute_s, strict=True)]
    return {
        "format_version": FORMAT_VERSION,
        "name": manifest.name,
        "verdict": verdict.verdict,
        "reasons": verdict.reasons,
        "notes": manifest.notes + verdict.notes,
        "choices": manifest.choices,
        "engine": manifest.engine,
        "link_backend": built.link_backend if built else None,
        "ranks": manifest.folded["whole_ranks"] if manifest.folded else manifest.ranks,
        "folded": manifest.folded,
        "nccl_tuning": manifest.nccl_tuning,
        "accuracy": manifest.accuracy,
        "iterations": len(times_s),
        "attempt": manifest.attempt,
        "scale": manifest.scale.settings,
        "distortion": manifest.scale.distortion,
        "wall_time_s": verdict.wall_time_s or None,
        "iteration_time_s": spread(times_s),
        "compute_time_s": median(compute_s) if times_s else None,
        "exposed_comm_time_s": median(exposed_s) if times_s else None,
        "computed_wait_s": wait_s,
        "network_time_s": median(times_s) - wait_s if times_s and wait_s is not None else None,
        "breakdown_s": {part: fmean(each[part] for each in parts_s) for part in PARTS} if times_s else None,
        "critical_path": critical_path(run),
        "training": _training(run),
        "switch": with_transfer_time(manifest.switch, median(times_s)) if manifest.switch and times_s else None,
        "loss": {"first": losses[0].loss, "last": losses[-1].loss} if losses else None,
        "fct_s": fct_statistics(completed_fcts_s(run), manifest.has_merged_flows),
        "worst_flow": _worst_flow(run),
        "drops": sum(sum(record.link_drops) + record.dark_drops for record in run.iterations),
        "retransmits": sum(record.retransmits for record in run.iterations),
        "reconfigurations_per_iteration": median(over_switchings(run, lambda _: 1).values() or [0]),
        "switching_stall_s": median(over_switchings(run, lambda each: each.stall_s).values() or [0.0]),
        "dark_time_s": median(over_switchings(run, lambda each: each.duration_s).values() or [0.0]),
        "transport": manifest.transport or None,
        "roce": roce_summary(run),
        "peak_queue": _peak_queue(run),
        "utilisation": _utilisation(run),
        "events": event_rows(run),
        "event_offsets_s": event_offsets_s(run),
        "background": _background(run),
        "jobs": _jobs(run),
        "captures": capture_summaries(run),
        "picked": manifest.picked,
        "optics": manifest.optics,
        "hardware": manifest.hardware,
        "best": best_of(manifest.predicted),
        "bound": manifest.bound,
        "predicted": manifest.predicted,
        "evidence": verdict.evidence,
        "evidence_limits": verdict.limits,
    }
