"""Whether a run's numbers can be trusted, judged from the machine's own evidence and never from a model.

The machine adds a little time to every message: its links' timers are late, and its ranks take a while to react.
A run measures that. It matters as often as the plan has steps that follow one another.
"""

import re
from collections.abc import Iterator, Sequence
from math import inf
from statistics import median

from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.monitoring.analysis.jobs import busy_times_s
from stepwire.monitoring.analysis.statistics import percentile
from stepwire.monitoring.analysis.summary import completed_flows, over_switchings
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Failure, Incident, Iteration, Machine, Probe, Verdict
from stepwire.notices import Notice, note, notes_in, warning
from stepwire.testbed.run.scaling import machine_delay
from stepwire.testbed.run.scaling.engine_costs import FCT_LIMIT, EngineCosts
from stepwire.testbed.run.scaling.scale import Scale
from stepwire.units import format_time

_SATURATED = 0.9
_BUSY = 0.8
_LISTED_FAULTS = 5
_LINUX_WITH_OPEN_WINDOWS = (6, 11)


def _probe_error_s(run: Run) -> float:
    """The probes' one-way timing error on the median path."""
    errors_s = [max(abs(p.round_trip_s - p.set_round_trip_s) - p.jitter_s, 0) / 2 for p in run.records(Probe)]
    return median(errors_s) if errors_s else 0.0


def _added_per_message_s(machine: Machine, probe_error_s: float) -> float:
    link_s = machine.timer_late_s if machine.link_late_s is None else machine.link_late_s
    # Inside gloo's own collectives no reaction can be timed, but each takes two threads' waking at least.
    return max(link_s, probe_error_s) + machine.wake_s + max(machine.reaction_s, 2 * machine.timer_late_s)


def _stalls_cost_s(run: Run, machine: Machine) -> float:
    """What the machine's stalls may have cost on netem, which cannot report its own lateness.

    netem catches up after a stall, but the next link stood idle meanwhile. So each step of the plan can lose its
    longest stall. An exact queue's token bucket also loses any stall that outlasts a frame.
    """
    if machine.link_late_s is not None:  # the delay line reports what it could not make up
        return 0.0
    manifest = run.manifest
    stalls_s = machine.longest_stalls_s
    frame_s = 8 * PAYLOAD_BYTES * manifest.scale.bytes / max((link.rate_bps for link in manifest.links), default=inf)
    costly_s = [each for place, each in enumerate(stalls_s) if place < manifest.scale.dependent_steps or each > frame_s]
    return machine.stalled_s if len(costly_s) == len(stalls_s) else sum(costly_s)


def _turns_cost_s(run: Run, machine: Machine) -> float:
    """In virtual time the ranks take turns on one clock, and none can see how long it waited for the others."""
    return machine.reaction_s * len(run.planned) if run.manifest.engine == "virtual" else 0.0


def _iteration_error(run: Run, record: Iteration, message_s: float, switching_s: float, shortest_s: float) -> float:
    scale = run.manifest.scale
    once_s = max(record.machine.worst_delay_s, _stalls_cost_s(run, record.machine))
    total_s = machine_delay.added_s(scale.skew_response, scale.dependent_steps, message_s, once_s) + switching_s
    total_s += _turns_cost_s(run, record.machine)
    total_s += sum(each.late_s for each in run.records(Incident) if each.iteration == record.iteration)
    return min(total_s / shortest_s, 1.0)


def _unmet_effects(run: Run) -> Iterator[Notice]:
    met = {each.effect for each in run.records(Incident)}
    for index, title in enumerate(run.manifest.effects):
        if index not in met:
            text = f'The run ended before this was due: "{title}". Make it earlier, or add iterations.'
            yield note("event-never-came", text, "events")


def _cold_windows(run: Run) -> Iterator[Notice]:
    manifest = run.manifest
    release = tuple(map(int, re.findall(r"\d+", manifest.versions["host kernel"])[:2]))
    if manifest.engine == "live" and not manifest.warmup and release < _LINUX_WITH_OPEN_WINDOWS:
        text = (
            "before Linux 6.11, a receiver's window opens only as data arrives. With no warm-up, the first "
            "iteration can be several per cent too long, above all between sites. Set warmup to 1."
        )
        yield warning("cold-windows", text, "warmup")


def _idle_jobs(run: Run, busy_s: dict[int, list[float]]) -> Iterator[Notice]:
    last = run.iterations[-1]
    for job, time_s in zip(run.manifest.jobs, busy_s[last.iteration], strict=True):
        if time_s < _BUSY * last.time_s:
            text = (
                f'"{job.name}" ran for {time_s / last.time_s:.0%} of the time, and left the fabric to the others for '
                "the rest. Raise its `repeat` to keep it running."
            )
            yield note("idle-job", text, "jobs")


def _blurred_flows(fcts_s: Sequence[float], own_s: Sequence[float], costs: EngineCosts) -> Iterator[Notice]:
    """`own_s` are the FCTs without what the machine added."""
    blurred_s = [fct_s for fct_s, each_s in zip(fcts_s, own_s, strict=True) if fct_s - each_s > FCT_LIMIT * fct_s]
    if len(blurred_s) > len(fcts_s) / 100:
        share = len(blurred_s) / len(fcts_s)
        text = (
            f"In {share:.0%} of flows, typically those of about {format_time(median(blurred_s))}, "
            f"the machine's own delay is over {FCT_LIMIT:.0%} of the FCT. A larger scale.time "
            f"{'or the virtual engine ' if costs.real_time else ''}resolves them."
        )
        yield note("blurred-flows", text, "scale.time")


def judge(run: Run, chosen: Scale, wall_time_s: float) -> Verdict:
    """Judge a run whose conductor has ended."""
    if failure := run.last(Failure):
        return Verdict("failed", [failure.message], wall_time_s)
    records = run.iterations
    scale = run.manifest.scale
    costs = chosen.budget
    distortion_limit = chosen.distortion_limit
    if len(records) < run.manifest.iterations:
        return Verdict("failed", [f"only {len(records)} of {run.manifest.iterations} iterations ran"], wall_time_s)

    probe_error_s = _probe_error_s(run)
    flows = completed_flows(run)
    each_added_s = [_added_per_message_s(record.machine, probe_error_s) for record in records]
    added_s = sum(each_added_s) / len(records)
    # A late switching that nobody waited for cost nothing.
    switching_s = over_switchings(run, lambda each: each.late_s if each.stall_s else 0.0).values()
    busy_s = busy_times_s(run)
    shortest_s = [min(busy_s[record.iteration], default=record.time_s) for record in records]
    each_iteration = zip(records, each_added_s, switching_s, shortest_s, strict=True)
    iteration_error = max(_iteration_error(run, *each) for each in each_iteration)
    # The delay line says how late each flow ended. What a frame loses on its way in, a probe loses too.
    fcts_s = [flow.fct_s for flow in flows]
    own_s = [flow.fct_s - (added_s if flow.late_s is None else flow.late_s + probe_error_s) for flow in flows]
    fct_error = min(1 - percentile(own_s, 0.5) / percentile(fcts_s, 0.5), 1.0) if flows else 0.0
    compute_late = max(record.machine.compute_late_s / record.time_s for record in records)
    busiest_core = max(record.machine.busiest_core for record in records)
    pressures = [record.machine.cpu_pressure for record in records if record.machine.cpu_pressure is not None]

    reasons = [fault for aspect in chosen.aspects for fault in aspect.faults(run)][:_LISTED_FAULTS]
    behind = f"the machine could not keep up at a time factor of {scale.time:g}"
    advice = "raise scale.time, or leave it out"
    if iteration_error > costs.machine_error:
        reasons.append(
            f"{behind}: late links and ranks account for about {iteration_error:.1%} of an iteration "
            f"(the limit is {costs.machine_error:.1%}); {advice}"
        )
    elif fct_error > FCT_LIMIT:
        reasons.append(
            f"{behind}: late links and ranks account for about {fct_error:.1%} of the median FCT "
            f"(the limit is {FCT_LIMIT:.0%}); {advice}"
        )
    if compute_late > costs.machine_error:
        reasons.append(f"compute missed its deadlines by {compute_late:.1%} of an iteration; {advice}")
    if costs.real_time and records[0].machine.link_late_s is None and busiest_core > _SATURATED:
        reasons.append(f"a core was {busiest_core:.0%} busy, so netem may have fallen behind unseen; {advice}")
    if scale.bytes > 1 and scale.iteration_distortion > distortion_limit:
        reasons.append(
            f"at a byte factor of {scale.bytes}, coarse frames may change the iteration by "
            f"{scale.iteration_distortion:.1%} (the limit is {distortion_limit:.0%}); "
            "lower scale.bytes, or leave it out"
        )

    notices = [*_cold_windows(run), *_unmet_effects(run), *_idle_jobs(run, busy_s)]
    if not reasons:
        notices += _blurred_flows(fcts_s, own_s, costs)
    evidence = {
        "added_per_message_s": added_s,
        "iteration_error": iteration_error,
        "fct_error": fct_error,
        "compute_late": compute_late,
        "probe_error_s": probe_error_s,
        "timer_late_s": max(record.machine.timer_late_s for record in records),
        "busiest_core": busiest_core if costs.real_time else None,
        "cpu_pressure": max(pressures, default=None),
    }
    limits = {"iteration_error": costs.machine_error, "fct_error": FCT_LIMIT, "compute_late": costs.machine_error}
    if scale.bytes > 1:
        limits["iteration_distortion"] = distortion_limit
    return Verdict(
        "inconclusive" if reasons else "valid", reasons, wall_time_s, evidence, notes_in(notices), limits, notices
    )
