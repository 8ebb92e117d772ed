"""`predict`: each model's figures, the best of them with its doubts, and the physical bound."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from stepwire.errors import InputError
from stepwire.monitoring.analysis.best import best_of
from stepwire.monitoring.analysis.sizes import size_row
from stepwire.notices import Notice, doubt, doubts_in, note, notes_in
from stepwire.results.figures import (
    SizeRow,
)
from stepwire.results.prediction import (
    Best,
    Estimate,
    PredictionSummary,
)
from stepwire.testbed.predict.accuracy import accuracy_of
from stepwire.testbed.predict.findings import Finding, Situation
from stepwire.testbed.predict.fold_summary import fold_summary
from stepwire.testbed.predict.layout_switch import switch_figures
from stepwire.testbed.predict.loading.build import at_each_size
from stepwire.testbed.predict.loading.loader import as_scenario
from stepwire.testbed.predict.models.catalogue import MODELS
from stepwire.testbed.predict.models.flow import timelines_of
from stepwire.testbed.predict.models.model import (
    Model,
    NeverEndsError,
    NoEstimateError,
    Question,
)
from stepwire.testbed.predict.nccl_tuning import nccl_tuning
from stepwire.testbed.predict.notices.rules import notices_for
from stepwire.testbed.predict.predicted_flows import PredictedFlow, fcts_by_iteration_s, typical_flows
from stepwire.testbed.predict.recorded import recorded_beside_modelled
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

    @cached_property
    def flows(self) -> list[PredictedFlow]:
        """The flows of one typical iteration."""
        return self.list_flows()


def _models_for(asked_for: str | None) -> list[Model]:
    if asked_for and not any(model.name == asked_for for model in MODELS):
        names = ", ".join(model.name for model in reversed(MODELS))
        raise InputError(f'model: "{asked_for}" is not a model; use one of: {names}')
    return [model for model in MODELS if model.applies(asked_for)]


def _question(scenario: Scenario, asked_for: str | None) -> Question:
    return Question(scenario, asked_for, any(model.can_follow_a_fold for model in _models_for(asked_for)))


def _run_models(question: Question) -> tuple[dict[str, Finding], list[Notice]]:
    """Each model's finding, with the most detailed first, and a notice for each model that has none."""
    findings: dict[str, Finding] = {}
    refusals = []
    never_ends = ""
    for model in _models_for(question.asked_for):
        try:
            finding = model.estimate(question)
        except NoEstimateError as error:
            refusals.append(note("no-estimate", str(error)))
            if isinstance(error, NeverEndsError):
                never_ends = str(error)
            continue
        finding = replace(finding, finer=next(iter(findings.values()), None), never_ends=never_ends)
        findings[model.key] = replace(finding, notices=model.notices(finding))
    if question.asked_for or not findings:
        return findings, refusals
    return _with_doubts_settled(question, findings), refusals


def _with_doubts_settled(question: Question, findings: dict[str, Finding]) -> dict[str, Finding]:
    """Put a more detailed model's finding first, if the best has a doubt and that model is quick here."""
    key, best = next(iter(findings.items()))
    if not doubts_in(best.notices):
        return findings
    model = next((model for model in MODELS if model.settles(question, best)), None)
    if model is None:
        return findings
    try:
        finding = model.estimate(question)
    except NoEstimateError as error:
        return findings | {key: replace(best, notices=[doubt("no-finer-estimate", str(error)), *best.notices])}
    return {model.key: replace(finding, notices=model.notices(finding))} | findings


def _as_json(finding: Finding) -> Estimate:
    estimate = finding.estimate.copy()
    if finding.gaps:
        estimate["leaves_out"] = [gap.value for gap in finding.gaps]
    estimate["doubts"] = doubts_in(finding.notices)
    return estimate


@without_cycle_collection()
def predict(scenario: Scenario | Source, *, model: str | None = None) -> Prediction:
    """Predict with `"alpha-beta"`, `"flow"` or the `"packet"` model, or with those that suit. Needs no privileges."""
    asked_for = model.replace("_", "-") if model else None
    _models_for(asked_for)  # a wrong name is refused before the scenario is built
    question = _question(as_scenario(scenario), asked_for)
    findings, refusals = _run_models(question)
    situation = Situation(question.scenario, question.solvers, findings)
    of_the_models = [notice for each in findings.values() for notice in each.notices if notice.severity != "doubt"]
    notices, choices = notices_for(situation, [*refusals, *of_the_models])
    predicted = {key: _as_json(findings[key]) for key in reversed(findings)}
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
    if situation.followed is not question.scenario:  # it was folded only to predict it
        list_flows = partial(_whole_flows, question.scenario) if asked_for else list
        return Prediction(summary, doubts + notices, list_flows, {})
    of_flows = findings.get("flow", best)  # a run sets these beside its own, so they must not share its packets
    timelines = of_flows.timelines if of_flows else ()
    flows = typical_flows(timelines)
    return Prediction(summary, doubts + notices, flows.copy, fcts_by_iteration_s(timelines))


def _add_what_applies(summary: PredictionSummary, question: Question, followed: Scenario) -> None:
    scenario = question.scenario
    plan = scenario.whole_plan
    best = summary["best"]
    time_s = best["iteration_time_s"] if best else question.bound.time_s
    best_of_another = partial(_best, question.asked_for)
    if best:
        same_model = question.asked_for or ("packet" if best["model"] == "packet" else None)
        if tuning := nccl_tuning(scenario, question.solvers, time_s, partial(_time_alone_s, same_model)):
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


def best_estimate(scenario: Scenario | Source) -> Best:
    """By the default models, of which alpha-beta always has an estimate."""
    best = predict(scenario).summary["best"]
    assert best
    return best


def _best(asked_for: str | None, scenario: Scenario) -> Best | None:
    return predict(scenario, model=asked_for).summary["best"]


def _time_alone_s(asked_for: str | None, scenario: Scenario) -> float | None:
    """The best prediction's iteration time, without the work that its doubts need."""
    question = _question(scenario, asked_for)
    for model in _models_for(asked_for):
        with suppress(NoEstimateError):
            return model.time_s(question)
    return None


@without_cycle_collection()
def _whole_flows(scenario: Scenario) -> list[PredictedFlow]:
    return typical_flows(timelines_of(scenario, solvers_for(scenario), asked=True))


def _size_row(size_bytes: int, scenario: Scenario, best: Best | None) -> SizeRow:
    time_s = best["iteration_time_s"] if best else None
    row = size_row(scenario.plan.collectives[0].op, scenario.whole_plan.ranks, size_bytes, time_s)
    row["doubts"] = best["doubts"] if best else []
    return row
