"""Runs the models on a scenario. `predict` adds all the rest to their findings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from stepwire.errors import InputError
from stepwire.monitoring.analysis.best import best_of
from stepwire.notices import Notice, doubt, doubts_in, note
from stepwire.results.prediction import Best, Estimate, Estimates
from stepwire.testbed.predict.findings import Finding
from stepwire.testbed.predict.models.catalogue import MODELS
from stepwire.testbed.predict.models.model import Model, NeverEndsError, NoEstimateError, Question
from stepwire.testbed.scenario.cycle_collection import without_cycle_collection
from stepwire.testbed.scenario.scenario import Scenario


def model_named(name: str) -> Model:
    """By its name or its key."""
    model = next((model for model in MODELS if name in (model.name, model.key)), None)
    if model is None:
        names = ", ".join(model.name for model in reversed(MODELS))
        raise InputError(f'model: "{name}" is not a model; use one of: {names}')
    return model


def _models_for(asked_for: str | None) -> list[Model]:
    return [model_named(asked_for)] if asked_for else [model for model in MODELS if model.is_default]


def question_for(scenario: Scenario, asked_for: str | None) -> Question:
    may_fold = any(model.can_follow_a_fold for model in _models_for(asked_for))
    return Question(scenario, model_named(asked_for).name if asked_for else None, may_fold)


def run_models(question: Question) -> tuple[dict[str, Finding], list[Notice]]:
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


def estimates_in(findings: Mapping[str, Finding]) -> Estimates:
    return {key: _as_json(findings[key]) for key in reversed(list(findings))}


@without_cycle_collection()
def estimates_of(scenario: Scenario, model: str | None = None) -> Estimates:
    """What `predict` gives under `predicted`."""
    findings, _ = run_models(question_for(scenario, model))
    return estimates_in(findings)


def best_estimate(scenario: Scenario, model: str | None = None) -> Best:
    best = best_of(estimates_of(scenario, model))
    if best is None:
        raise scenario.error(("workload",), f"in the {model} model this job never ends; `stepwire predict` says why")
    return best


@without_cycle_collection()
def times_alone_s(scenario: Scenario, model: str | None) -> list[float]:
    """Each iteration's time by the best model, without the work that its doubts need. Empty if it has none."""
    question = question_for(scenario, model)
    for each in _models_for(model):
        with suppress(NoEstimateError):
            return each.times_s(question)
    return []


def one_model_for(jobs: Iterable[tuple[Scenario, Iterable[str]]]) -> str:
    """For scenarios that are compared, each with the keys of the models that have answered it.

    This is the most detailed model that has answered any, and that has answered the others or soon could.
    """
    answered = [(scenario, set(keys)) for scenario, keys in jobs]
    for model in MODELS:
        lacking = [scenario for scenario, keys in answered if model.key not in keys]
        if len(lacking) < len(answered) and all(model.is_in_reach(question_for(each, model.name)) for each in lacking):
            return model.key
    return MODELS[-1].key
