"""Runs as Prometheus metrics, in the scenario's units. No label counts ranks or flows, so the series stay few."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.analysis.roce import lowest_rate_bps, lowest_window_bytes, roce_records
from stepwire.monitoring.analysis.summary import completed_fcts_s, over_switchings
from stepwire.monitoring.live.run_watcher import RunWatcher, WatchedRun
from stepwire.monitoring.run_folder.schema import Loss
from stepwire.results.critical_path import CAUSES
from stepwire.results.figures import (
    FctName,
    FctStatistics,
)
from stepwire.results.run import (
    RoceSummary,
)

# Five to a decade, from a microsecond to over ten minutes.
BUCKETS_S = [float(f"{step}e{power}") for power in range(-6, 3) for step in (1, 1.6, 2.5, 4, 6.3)]
_LINKS = 8
_Sample = tuple[str, dict[str, str], Any]

METRICS = {
    "run_info": "What was run, and on what.",
    "run_state": "1 for running, valid, inconclusive or failed.",
    "run_start_time_seconds": "When it began, in Unix time.",
    "run_progress_ratio": "The share of its measured iterations that have ended.",
    "iteration_time_seconds": "Measured iterations.",
    "flow_completion_time_seconds": "Flows of measured iterations.",
    "last_iteration_time_seconds": "The latest measured iteration.",
    "measured_time_seconds": "The median iteration and percentiles of FCT, exactly as in the summary.",
    "predicted_time_seconds": "The same, as each model predicts them.",
    "model_error_ratio": "Predicted / measured - 1.",
    "best_time_seconds": "The mean iteration by the model that results lead with.",
    "bound_time_seconds": "The least iteration time that the busiest link allows.",
    "prediction_doubts": "How many known reasons there are why a model may be over 3% out.",
    "prediction_doubt_info": "Each reason why the best prediction may be over 3% out.",
    "worst_flow_error_ratio": "The flow model's largest error for one flow.",
    "iteration_part_seconds": "Where the busiest rank's mean iteration goes.",
    "critical_path_seconds": "The mean iteration's critical path, by cause.",
    "job_iteration_time_seconds": "Each job's median, where several share the fabric.",
    "tier_utilisation_ratio": "Of each tier's links in the latest iteration.",
    "tier_throughput_bytes_per_second": "Over all of each tier's links in the latest iteration.",
    "tier_peak_queue_bytes": "The deepest queue in each tier in the latest iteration.",
    "link_throughput_bytes_per_second": "Of the busiest links in the latest iteration.",
    "drops_total": "Emulated frames, or RoCE's packets, dropped in measured iterations.",
    "retransmits_total": "Segments or packets that were sent again in measured iterations.",
    "roce_pauses_total": "PFC pauses in measured iterations.",
    "roce_paused_seconds_total": "How long ports were paused, summed over them.",
    "roce_marks_total": "Packets that switches marked.",
    "roce_cnps_total": "Congestion notifications that receivers or gateways sent.",
    "roce_timeouts_total": "Retransmission timers, or best-effort's time limits, that ran out.",
    "roce_lowest_rate_bytes_per_second": "The lowest rate that congestion control allowed in the latest iteration.",
    "roce_lowest_window_bytes": "The smallest window that it allowed.",
    "roce_trims_total": "Packets that switches trimmed.",
    "roce_peak_queue_bytes": "The deepest queue in a switch in the latest iteration.",
    "roce_delivered_ratio": "The share of the latest iteration's bytes that arrived.",
    "roce_origin_paused_seconds": "How long each of the most congested ports has kept others paused.",
    "circuit_switchings_total": "Of the GPU that has most, in measured iterations.",
    "circuit_stall_seconds_total": "How long its traffic waited for them.",
    "optical_margin_decibels": "Calculated OSNR beyond what the transceivers and the margin need.",
    "training_loss": "The latest that the ranks reported.",
    "training_tokens_per_second": "Over a whole period of steps.",
    "evidence_ratio": "The verdict's evidence, as shares.",
    "evidence_seconds": "The verdict's evidence, as times.",
}


def _times(iteration_s: float | None, fcts_s: FctStatistics | None) -> dict[str, float | None]:
    names: tuple[FctName, ...] = ("p50", "p99", "max")
    return {"iteration": iteration_s} | {f"fct_{name}": fcts_s[name] if fcts_s else None for name in names}


def _links(watched: WatchedRun) -> Iterator[_Sample]:
    last = watched.run.iterations[-1]
    links = watched.run.manifest.links
    rates = [size / last.time_s for size in last.link_bytes]
    for tier in dict.fromkeys(link.tier for link in links):
        hops = [hop for hop in range(len(rates)) if links[hop // 2].tier == tier]
        rate = sum(rates[hop] for hop in hops)
        capacity_bps = sum(links[hop // 2].rate_bps for hop in hops)
        yield "tier_throughput_bytes_per_second", {"tier": tier}, rate
        yield "tier_utilisation_ratio", {"tier": tier}, 8 * rate / capacity_bps
        if last.peak_queue_bytes:
            yield "tier_peak_queue_bytes", {"tier": tier}, max(last.peak_queue_bytes[hop] for hop in hops)
    # Chosen by the plan, so that they are the same ones in every iteration.
    planned = watched.run.manifest.planned_bytes
    named: dict[str, float] = {}
    for hop in sorted(range(len(rates)), key=lambda hop: -planned[hop] / links[hop // 2].rate_bps)[:_LINKS]:
        name = " -> ".join(watched.run.hop_ends(hop))
        named[name] = named.get(name, 0) + rates[hop]
    yield from (("link_throughput_bytes_per_second", {"link": name}, rate) for name, rate in named.items())


def _roce(watched: WatchedRun, totals: RoceSummary) -> Iterator[_Sample]:
    yield "roce_pauses_total", {}, totals["pauses"]
    yield "roce_marks_total", {}, totals["marks"]
    yield "roce_cnps_total", {}, totals["cnps"]
    yield "roce_trims_total", {}, totals["trims"]
    yield "roce_timeouts_total", {}, totals["timeouts"]
    yield "roce_paused_seconds_total", {}, totals["paused_s"]
    for origin in totals["origins"]:
        yield "roce_origin_paused_seconds", {"link": " -> ".join(origin["port"])}, origin["paused_s"]
    if records := roce_records(watched.run):
        last = records[-1]
        rate_bps = lowest_rate_bps([last])
        yield "roce_lowest_rate_bytes_per_second", {}, None if rate_bps is None else rate_bps / 8
        yield "roce_lowest_window_bytes", {}, lowest_window_bytes([last])
        yield "roce_peak_queue_bytes", {}, last.peak_queue_bytes
        yield "roce_delivered_ratio", {}, 1 - last.lost_bytes / max(last.sent_bytes, 1)


def _samples(watched: WatchedRun) -> Iterator[_Sample]:
    run = watched.run
    summary = watched.summary
    measured_s = _times(summary["iteration_time_s"]["median"], summary["fct_s"])
    about = {"scenario": summary["name"], "engine": summary["engine"], "ranks": str(summary["ranks"])}
    yield "run_info", about, 1
    yield "run_start_time_seconds", {}, watched.started_s
    yield "run_progress_ratio", {}, summary["iterations"] / run.manifest.iterations
    yield "iteration_time_seconds", {}, [record.time_s for record in run.iterations]
    yield "flow_completion_time_seconds", {}, completed_fcts_s(run)
    yield from (("measured_time_seconds", {"quantity": name}, time_s) for name, time_s in measured_s.items())
    if best := summary["best"]:
        yield "best_time_seconds", {"model": best["model"]}, best_mean_s(best)
        yield from (("prediction_doubt_info", {"doubt": doubt}, 1) for doubt in best["doubts"])
    if summary["bound"]:
        yield "bound_time_seconds", {}, summary["bound"]["iteration_time_s"]
    if summary["worst_flow"]:
        yield "worst_flow_error_ratio", {}, summary["worst_flow"]["error"]
    for model, figures in summary["predicted"].items():
        yield "prediction_doubts", {"model": model}, len(figures.get("doubts", figures.get("leaves_out", ())))
        for name, time_s in _times(figures["iteration_time_s"], figures.get("fct_s")).items():
            labels = {"quantity": name, "model": model}
            its_s = measured_s[name]
            yield "predicted_time_seconds", labels, time_s
            yield "model_error_ratio", labels, time_s / its_s - 1 if time_s and its_s else None
    yield from (("iteration_part_seconds", {"part": part}, s) for part, s in (summary["breakdown_s"] or {}).items())
    if path := summary["critical_path"]:
        yield from (("critical_path_seconds", {"part": cause.removesuffix("_s")}, path[cause]) for cause in CAUSES)
    for name, job in list(summary["jobs"].items())[:_LINKS]:
        yield "job_iteration_time_seconds", {"job_name": name}, job["iteration_time_s"]["median"]
    if run.iterations:
        yield "last_iteration_time_seconds", {}, run.iterations[-1].time_s
        yield from _links(watched)
    yield "drops_total", {}, summary["drops"]
    yield "retransmits_total", {}, summary["retransmits"]
    if summary["roce"]:
        yield from _roce(watched, summary["roce"])
    yield "circuit_switchings_total", {}, sum(over_switchings(run, lambda _: 1).values())
    yield "circuit_stall_seconds_total", {}, sum(over_switchings(run, lambda each: each.stall_s).values())
    spares_db = [(link["budget"]["spare_db"], link["sites"]) for link in summary["optics"] if link["budget"]]
    for spare_db, (a, b) in sorted(spares_db)[:_LINKS]:
        yield "optical_margin_decibels", {"link": f"site{a} - site{b}"}, spare_db
    loss = run.last(Loss)
    yield "training_loss", {}, loss.loss if loss else None
    if summary["training"]:
        yield "training_tokens_per_second", {}, summary["training"]["tokens_per_s"]
    for key, value in summary["evidence"].items():
        yield (
            "evidence_seconds" if key.endswith("_s") else "evidence_ratio",
            {"evidence": key.removesuffix("_s")},
            value,
        )


def _expand_sample(name: str, labels: dict[str, str], value: Any) -> Iterator[tuple[str, str, dict[str, str], float]]:
    """The series for one sample, each with its family and its suffix. A list of values becomes a histogram."""
    if isinstance(value, list):
        counts = np.searchsorted(sorted(value), [*BUCKETS_S, np.inf], side="right").tolist()
        for bound_s, count in zip([*BUCKETS_S, np.inf], counts, strict=True):
            yield name, "_bucket", labels | {"le": floatToGoString(bound_s)}, count  # type: ignore[no-untyped-call]
        yield name, "_count", labels, len(value)
        yield name, "_sum", labels, sum(value)
    elif value is not None:
        yield name, "", labels, value


class RunCollector(Collector):
    def __init__(self, watcher: RunWatcher) -> None:
        self._watcher = watcher

    def describe(self) -> Iterable[Metric]:
        return ()

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, text in METRICS.items():
            histogram = name in ("iteration_time_seconds", "flow_completion_time_seconds")
            kind: type[HistogramMetricFamily | CounterMetricFamily | GaugeMetricFamily] = GaugeMetricFamily
            if histogram:
                kind = HistogramMetricFamily
            elif name.endswith("_total"):
                kind = CounterMetricFamily
            families[name] = kind(f"stepwire_{name}", text)
        with self._watcher.runs() as runs:
            for watched in runs:
                if "metrics" not in watched.derived:
                    watched.derived["metrics"] = [
                        each for sample in _samples(watched) for each in _expand_sample(*sample)
                    ]
                for name, suffix, labels, value in (
                    *watched.derived["metrics"],
                    ("run_state", "", {"state": watched.state}, 1),
                ):
                    families[name].add_sample(f"stepwire_{name}{suffix}", {"run": watched.name, **labels}, value)
        return [family for family in families.values() if family.samples]
