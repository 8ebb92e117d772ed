"""What became of a sweep's point, and its row in the table."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from stepwire.monitoring.analysis.best import best_of, mean_iteration_s
from stepwire.monitoring.run_folder.files import POINTS
from stepwire.monitoring.run_folder.reader import notices_of, read_manifest
from stepwire.notices import Notice
from stepwire.results.prediction import (
    Best,
    Estimates,
)
from stepwire.results.run import (
    RunSummary,
    Summary,
    is_measured,
)
from stepwire.results.sweep import SweepPoint, with_settings
from stepwire.testbed.scenario.building.hardware import hardware_of, optics_of
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.sweeps.definition import Point
from stepwire.testbed.tools.sweeps.values import value_text


class Outcome(NamedTuple):
    verdict: str  # a run's, or "predicted"
    reason: str = ""
    summary: Summary | None = None
    folder: str | None = None
    routine: Collection[str] = ()  # those of its choices that are routine
    more: Estimates | None = None  # by a model that was asked afterwards
    model: str | None = None  # by which the sweep judges all of its points

    @classmethod
    def of_run(cls, folder: Path, summary: RunSummary) -> "Outcome":
        reason = "".join(summary["reasons"][:1])
        notices = notices_of(read_manifest(folder))
        return cls(summary["verdict"], reason, summary, f"{POINTS}/{folder.name}", routine_in(notices))

    @property
    def run(self) -> RunSummary | None:
        return self.summary if self.summary and is_measured(self.summary) else None

    @property
    def predicted(self) -> Estimates:
        return (self.summary["predicted"] if self.summary else {}) | (self.more or {})

    @property
    def best(self) -> Best | None:
        return best_of({name: estimate for name, estimate in self.predicted.items() if name == self.model})

    @property
    def choices(self) -> list[str]:
        return self.summary["choices"] if self.summary else []

    @property
    def time_s(self) -> float | None:
        return self.run["iteration_time_s"]["mean"] if self.run else None

    def model_s(self, name: str | None) -> float | None:
        """A model's mean iteration, which is the statistic that is measured."""
        return mean_iteration_s(self.predicted[name]) if name and name in self.predicted else None


def routine_in(notices: Sequence[Notice]) -> list[str]:
    return [notice.sentence for notice in notices if notice.severity == "routine"]


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def _busiest_level(own: Outcome, best: Best | None) -> float | None:
    used = own.run["utilisation"] if own.run else None
    if not used and best:
        used = own.predicted[best["model"]].get("utilisation")
    return max(used["levels"].values()) if used else None


def _transceiver(scenario: Scenario) -> str | None:
    names = (link["budget"]["transceiver"] for link in optics_of(scenario) if link["budget"])
    return ", ".join(dict.fromkeys(names)) or None


def row_of(point: Point, own: Outcome, base: Outcome | None) -> SweepPoint:
    run = own.run
    best = own.best
    ratio = _ratio(own.model_s(own.model), own.time_s)
    fcts_s = run["fct_s"] if run and not run["fct_s"].get("merged") else None  # merged ones are not the job's own
    roce = run["roce"] if run else None
    folded = own.summary.get("folded") if own.summary else None
    hardware = hardware_of(point.scenario) if point.scenario else None
    baseline_s = base.time_s if base and base.verdict == "valid" else None
    row: SweepPoint = {
        "byte_factor": run["scale"]["bytes"] if run else None,
        "time_factor": run["scale"]["time"] if run else None,
        "verdict": own.verdict,
        "iteration_time_s": own.time_s,
        "predicted_s": own.model_s("flow"),
        "fct_p99_s": fcts_s["p99"] if fcts_s else None,
        "drops": run["drops"] if run else None,
        "retransmits": run["retransmits"] if run else None,
        "peak_queue_bytes": run["peak_queue"]["bytes"] if run and run["peak_queue"] else None,
        "reconfigurations_per_iteration": run["reconfigurations_per_iteration"] if run else None,
        "scale_spread": None,
        "folder": own.folder,
        "alpha_beta_s": own.model_s("alpha_beta"),
        "error": ratio - 1 if ratio else None,
        "seed": point.values.get("seed", point.scenario.settings.seed if point.scenario else None),
        "seed_spread": None,
        "baseline_s": baseline_s,
        "slowdown": _ratio(own.time_s, baseline_s) if own.verdict == "valid" else None,
        "predicted_slowdown": _ratio(own.model_s(own.model), base.model_s(own.model)) if base else None,
        "reason": own.reason or None,
        "utilisation": _busiest_level(own, best),
        "best": best,
        "bound": own.summary["bound"] if own.summary else None,
        "pauses": roce["pauses"] if roce else None,
        "paused_s": roce["paused_s"] if roce else None,
        "marks": roce["marks"] if roce else None,
        "cnps": roce["cnps"] if roce else None,
        "trims": roce["trims"] if roce else None,
        "delivered": roce["delivered"] if roce else None,
        "cost_usd": hardware["cost_usd"] if hardware else None,
        "power_w": hardware["power_w"] if hardware else None,
        "fct_p50_s": fcts_s["p50"] if fcts_s else None,
        "folded_ranks": folded["ranks"] if folded else None,
        "packet_s": own.model_s("packet"),
        "transceiver": _transceiver(point.scenario) if point.scenario else None,
    }
    return with_settings({key: value_text(value) for key, value in point.values.items()}, row)
