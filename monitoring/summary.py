"""A run's statistics: summary.json, and the comparison with the models that the terminal and the report show."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from stepwire.monitoring.schema import FORMAT_VERSION, Built, Failure, Flow, Switching, Verdict

if TYPE_CHECKING:
    from stepwire.monitoring.reader import Run

MODEL_TITLES = {"alpha_beta": "alpha-beta", "flow": "flow model"}


def percentile(values: Sequence[float], share: float) -> float:
    """The value with that share of the others below it, as HPCC's scripts take it.

    FCTs cluster by tier, and a value interpolated between two clusters would be no flow's.

    >>> percentile([1, 1, 9, 9], 0.5)
    9
    """
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def fct_statistics(fcts_s: Sequence[float]) -> dict[str, Any]:
    shares = {"p50": 0.5, "p99": 0.99, "max": 1.0}
    return {"count": len(fcts_s)} | {key: percentile(fcts_s, p) if fcts_s else None for key, p in shares.items()}


def completed_flows(run: "Run") -> list[Flow]:
    """From whole iterations only: the flows of an unfinished one are its quickest."""
    whole = {record.iteration for record in run.iterations}
    return [flow for flow in run.flows if flow.iteration in whole]


def completed_fcts_s(run: "Run") -> list[float]:
    return [flow.fct_s for flow in completed_flows(run)]


def compute_times_s(run: "Run") -> dict[int, float]:
    """For each iteration, the measured compute time of the busiest rank."""
    totals: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for span in run.spans:
        if run.manifest.tasks[span.task].op == "compute":
            totals[span.iteration][span.rank] += span.end_s - span.start_s
    return {record.iteration: max(totals[record.iteration].values(), default=0.0) for record in run.iterations}


def over_switchings(run: "Run", measure: Callable[[Switching], float]) -> dict[int, float]:
    """For each iteration, the sum over the switchings of one GPU's ports, for the GPU where that is most."""
    totals: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(int))
    for switching in run.records(Switching):
        for gpu in {gpu for a, b, _ in switching.circuits for gpu in (a, b)}:
            totals[switching.iteration][gpu] += measure(switching)
    return {record.iteration: max(totals[record.iteration].values(), default=0) for record in run.iterations}


def _verdict(run: "Run") -> Verdict:
    failure = run.last(Failure)
    reason = failure.message if failure else "the run has no end: it was killed, or is still going"
    return run.last(Verdict) or Verdict("failed", [reason], wall_time_s=0.0)


def summarise(run: "Run") -> dict[str, Any]:
    manifest, verdict, built = run.manifest, _verdict(run), run.last(Built)
    times_s = [record.time_s for record in run.iterations]
    compute_s = list(compute_times_s(run).values())
    exposed_s = [total - compute for total, compute in zip(times_s, compute_s, strict=True)]
    statistics = {"median": median, "mean": fmean, "min": min, "max": max}
    return {
        "format_version": FORMAT_VERSION,
        "name": manifest.name,
        "verdict": verdict.verdict,
        "reasons": verdict.reasons,
        "notes": manifest.notes + verdict.notes,
        "engine": manifest.engine,
        "link_backend": built.link_backend if built else None,
        "ranks": manifest.ranks,
        "iterations": len(times_s),
        "attempt": manifest.attempt,
        "scale": {"bytes": manifest.scale.bytes, "time": manifest.scale.time},
        "distortion": {
            "iteration": manifest.scale.iteration_distortion,
            "fct_p50": manifest.scale.fct_distortion,
        },
        "wall_time_s": verdict.wall_time_s or None,
        "iteration_time_s": {name: of(times_s) if times_s else None for name, of in statistics.items()},  # type: ignore[operator]
        "compute_time_s": median(compute_s) if times_s else None,
        "exposed_comm_time_s": median(exposed_s) if times_s else None,
        "fct_s": fct_statistics(completed_fcts_s(run)),
        "drops": sum(sum(record.link_drops) + record.dark_drops for record in run.iterations),
        "retransmits": sum(record.retransmits for record in run.iterations),
        "reconfigurations_per_iteration": median(over_switchings(run, lambda _: 1).values() or [0]),
        "switching_stall_s": median(over_switchings(run, lambda each: each.stall_s).values() or [0.0]),
        "hardware": manifest.hardware,
        "predicted": manifest.predicted,
        "evidence": verdict.evidence,
    }


@dataclass(frozen=True)
class Comparison:
    """One quantity as measured, and as each model that covers it predicts it."""

    title: str
    measured_s: float | None
    predicted_s: dict[str, float]

    def error(self, model: str) -> float | None:
        """Predicted ÷ measured − 1."""
        return self.predicted_s[model] / self.measured_s - 1 if self.measured_s else None


def comparisons(summary: Mapping[str, Any]) -> list[Comparison]:
    """From a run's summary, or from a prediction's, which has nothing measured."""
    models = summary["predicted"]
    rows = [
        Comparison(
            "iteration time",
            summary.get("iteration_time_s", {}).get("median"),
            {name: model["iteration_time_s"] for name, model in models.items()},
        )
    ]
    for key in ("p50", "p99", "max"):
        predicted = {name: fct for name, model in models.items() if (fct := model.get("fct_s", {}).get(key))}
        if (measured := summary.get("fct_s", {}).get(key)) or predicted:
            rows.append(Comparison(f"FCT {key}", measured, predicted))
    return rows
