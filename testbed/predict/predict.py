"""`predict`: each model's figures, the best of them with its doubts, and the physical bound."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from stepwire.errors import InputError
from stepwire.monitoring.analysis.best import best_of
from stepwire.monitoring.analysis.sizes import size_row
from stepwire.monitoring.run_folder.reader import Run
from stepwire.notices import Notice, notes_in
from stepwire.results.figures import (
    SizeRow,
)
from stepwire.results.prediction import (
    Best,
    PredictionSummary,
)
from stepwire.testbed.predict.accuracy import accuracy_of
from stepwire.testbed.predict.estimating import (
    estimates_in,
    estimates_of,
    model_named,
    question_for,
    run_models,
    times_alone_s,
)
from stepwire.testbed.predict.findings import Finding, Situation
from stepwire.testbed.predict.fold_summary import fold_summary
from stepwire.testbed.predict.job_fcts import job_fcts
from stepwire.testbed.predict.layout_switch import switch_figures
from stepwire.testbed.predict.loading.build import at_each_size
from stepwire.testbed.predict.loading.loader import as_scenario
from stepwire.testbed.predict.models.flow import timelines_of
from stepwire.testbed.predict.models.model import (
    Question,
)
from stepwire.testbed.predict.nccl_tuning import nccl_tuning
from stepwire.testbed.predict.notices.rules import notices_for
from stepwire.testbed.predict.predicted_flows import PredictedFlow, fcts_by_iteration_s, typical_flows
from stepwire.testbed.predict.predicted_run import predicted_path, predicted_run, with_results
from stepwire.testbed.predict.recorded import recorded_beside_modelled
from stepwire.testbed.predict.solvers.flow import median_timeline
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario.building.hardware import hardware_of
from stepwire.testbed.scenario.cycle_collection import without_cycle_collection
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario


@dataclass(frozen=True)
class Prediction:
    """`summary` is what `stepwire predict --json` prints. `notices` are its notes and its best estimate's doubts."""

    summary: PredictionSummary
    notices: list[Notice] = field(repr=False)
    list_flows: Callable[[], list[PredictedFlow]] = field(repr=False, compare=False)
    fcts_by_iteration_s: dict[str, list[float]] = field(repr=False)  # where iterations differ
    as_a_run: Run | None = field(repr=False, compare=False)  # unless only alpha-beta has an estimate

    @cached_property
    def flows(self) -> list[PredictedFlow]:
        """The flows of one typical iteration."""
        return self.list_flows()

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write the page that a run would have, from the best model's timeline."""
        from stepwire.monitoring.report.results import write_page

        write_page([self.explorable()], Path(path), "--report")

    def explorable(self) -> Run:
        if self.as_a_run is None:
            refusals = [notice.text for notice in self.notices if notice.code == "no-estimate"]
            raise InputError(" ".join(["a report needs the flow model or the packet model.", *refusals]))
        return self.as_a_run


def predict(scenario: Scenario | Source, *, model: str | None = None) -> Prediction:
    """Predict with `"alpha-beta"`, `"flow"` or the `"packet"` model, or with those that suit. Needs no privileges."""
    return prediction_of(scenario, model=model, with_job_fcts=True)


@without_cycle_collection()
def prediction_of(scenario: Scenario | Source, *, model: str | None = None, with_job_fcts: bool = False) -> Prediction:
    """Runs and tools do not show a large job's own FCTs, which take seconds to estimate."""
    asked_for = model_named(model).name if model else None
    question = question_for(as_scenario(scenario), asked_for)
    findings, refusals = run_models(question)
    situation = Situation(question.scenario, question.solvers, findings)
    of_the_models = [notice for each in findings.values() for notice in each.notices if notice.severity != "doubt"]
    notices, choices = notices_for(situation, [*refusals, *of_the_models])
    predicted = estimates_in(findings)
    summary: PredictionSummary = {
        "ranks": question.scenario.whole_plan.ranks,
        "compute_time_s": situation.followed.plan.compute_time_s(),
        "best": best_of(predicted),
        "bound": question.bound.as_json(),
        "predicted": predicted,
        "choices": notes_in(choices),
        "notes": notes_in(notices),
        "hardware": hardware_of(question.scenario),
    }
    _add_what_applies(summary, question, situation.followed)

    best = next(iter(findings.values()), None)
    doubts = [notice for notice in best.notices if notice.severity == "doubt"] if best else []
    if with_job_fcts and best and best is findings.get("flow"):
        _add_job_fcts(summary, question, best)
    run = None
    if best and best.timelines:
        run = with_results(predicted_run(best.scenario, best.timelines), question.scenario, summary, notices)
        if path := predicted_path(run, best.estimate):
            summary["critical_path"] = path
    if situation.followed is not question.scenario:  # it was folded only to predict it
        list_flows = partial(_whole_flows, question.scenario) if asked_for else list
        return Prediction(summary, doubts + notices, list_flows, {}, run)
    of_flows = findings.get("flow", best)  # a run sets these beside its own, so they must not share its packets
    timelines = of_flows.timelines if of_flows else ()
    flows = typical_flows(timelines)
    return Prediction(summary, doubts + notices, flows.copy, fcts_by_iteration_s(timelines), run)


def _add_job_fcts(summary: PredictionSummary, question: Question, of_flows: Finding) -> None:
    if fcts_s := job_fcts(of_flows.scenario, median_timeline(of_flows.timelines), question.whole_messages):
        summary["job_fct_s"] = fcts_s
        if of_flows.scenario is not question.scenario:
            summary["predicted"]["flow"]["fct_s"] = fcts_s


def _add_what_applies(summary: PredictionSummary, question: Question, followed: Scenario) -> None:
    scenario = question.scenario
    plan = scenario.whole_plan
    best = summary["best"]
    time_s = best["iteration_time_s"] if best else question.bound.time_s
    best_of_another = partial(_best, question.asked_for)
    if best:
        same_model = question.asked_for or ("packet" if best["model"] == "packet" else None)
        if tuning := nccl_tuning(scenario, followed, question.solvers, time_s, partial(_median_s, same_model)):
            summary["nccl_tuning"] = tuning
        if accuracy := accuracy_of(scenario, summary["compute_time_s"], time_s, is_window_limited=bool(tuning)):
            summary["accuracy"] = accuracy
    if plan.parameters:
        summary["parameters"] = plan.parameters
    if scenario.picked:
        summary["picked"] = scenario.picked
    if plan.memory_bytes:
        summary["gpu_memory_bytes"] = plan.memory_bytes
    if recorded := recorded_beside_modelled(scenario, question.solvers.alpha_beta):
        summary["recorded"] = recorded
    if folded := fold_summary(followed, time_s):
        summary["folded"] = folded
    if best and (switch := switch_figures(scenario, time_s, best_of_another)):
        summary["switch"] = switch
    if sizes := at_each_size(scenario):
        summary["sizes"] = [_size_row(size, each, best_of_another(each)) for size, each in sizes.items()]


def _best(asked_for: str | None, scenario: Scenario) -> Best | None:
    return best_of(estimates_of(scenario, asked_for))


def _median_s(asked_for: str | None, scenario: Scenario) -> float | None:
    times_s = times_alone_s(scenario, asked_for)
    return median(times_s) if times_s else None


@without_cycle_collection()
def _whole_flows(scenario: Scenario) -> list[PredictedFlow]:
    return typical_flows(timelines_of(scenario, solvers_for(scenario), asked=True))


def _size_row(size_bytes: int, scenario: Scenario, best: Best | None) -> SizeRow:
    time_s = best["iteration_time_s"] if best else None
    row = size_row(scenario.plan.collectives[0].op, scenario.whole_plan.ranks, size_bytes, time_s)
    row["doubts"] = best["doubts"] if best else []
    return row
