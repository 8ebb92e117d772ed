"""Both models' predictions for a scenario."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stepwire.errors import InputError
from stepwire.monitoring.analysis.sizes import size_row
from stepwire.monitoring.analysis.summary import predicted_s
from stepwire.testbed.loading.loader import as_scenario
from stepwire.testbed.loading.scenario import Scenario
from stepwire.testbed.models.flow import Timeline, median_timeline
from stepwire.testbed.models.suite import Models
from stepwire.testbed.prediction.caveats import left_out, notes_for
from stepwire.testbed.prediction.estimates import Estimate, alpha_beta_estimate, flow_estimate, is_measurable
from stepwire.testbed.scenario.parser import Source
from stepwire.workloads.actions.expansion import count_messages, message_id

MODELS = ("alpha-beta", "flow")
_UNASKED_MESSAGES, _MAX_MESSAGES = 300_000, 5_000_000  # for the flow model, which takes some 40 us for each


class PredictedFlow(NamedTuple):
    flow_id: str
    collective: str
    src: int
    dst: int
    bytes: int
    start_s: float
    end_s: float
    fct_s: float


@dataclass(frozen=True)
class Prediction:
    """`summary` is what `stepwire predict --json` prints. `flows` is the flow model's view of one iteration."""

    summary: dict[str, Any]
    flows: list[PredictedFlow] = field(repr=False)


def predict(scenario: Scenario | Source, *, model: str | None = None) -> Prediction:
    """Predict with one model, `"alpha-beta"` or `"flow"`, or by default with both. Needs no privileges."""
    if model not in (None, *MODELS):
        raise InputError(f'model: "{model}" is not a model; use one of: {", ".join(MODELS)}')
    scenario = as_scenario(scenario)
    plan, models = scenario.plan, scenario.models()
    notes, estimates, flows = notes_for(scenario, models.alpha_beta), dict[str, Estimate](), list[PredictedFlow]()
    if model != "flow":
        estimates["alpha_beta"] = alpha_beta_estimate(scenario, models)
    if model != "alpha-beta" and (timelines := _timelines(scenario, models, model is not None, notes)):
        estimates["flow"], flows = flow_estimate(scenario, models, timelines), _flows(median_timeline(timelines))
    predicted = {
        name: replace(estimate, leaves_out=left_out(scenario, name, models) or None).as_json()
        for name, estimate in estimates.items()
    }
    summary = {"ranks": plan.ranks, "compute_time_s": plan.compute_time_s(), "predicted": predicted, "notes": notes}
    extras: dict[str, Any] = {"parameters": plan.parameters, "hardware": scenario.hardware, "picked": scenario.picked}
    op = plan.collectives[0].op if (sizes := scenario.sizes) else ""
    extras["sizes"] = [
        size_row(op, plan.ranks, size, predicted_s(predict(each, model=model).summary)) for size, each in sizes.items()
    ]
    return Prediction(summary | {key: value for key, value in extras.items() if value}, flows)


def _timelines(scenario: Scenario, models: Models, asked: bool, notes: list[str]) -> list[Timeline]:
    """Simulate one typical iteration, or with events every iteration.

    If that is not possible, add a note saying why.
    """
    plan, iterations = scenario.plan, scenario.settings.iterations if scenario.effects else 1
    messages = count_messages(scenario.booking.sliced(plan) if scenario.booking else plan) * iterations
    if messages > (_MAX_MESSAGES if asked else _UNASKED_MESSAGES):
        if asked:
            problem = f"{messages:,} messages are too many for the flow model, which takes {_MAX_MESSAGES:,}"
            raise scenario.error(("workload",), f"{problem}; use --model alpha-beta")
        offer = " Ask for it with `predict --model flow`." if messages <= _MAX_MESSAGES else ""
        whole = "the run" if iterations > 1 else "an iteration"
        notes.append(f"The flow model was left out: {whole} has {messages:,} messages.{offer}")
        return []
    if not scenario.effects:
        order = scenario.recording.measured if scenario.recording and any(scenario.recording.measured) else [0]
        simulated = {index: models.simulate(scenario.plans[index]) for index in set(order)}
        return [simulated[index] for index in order]
    timelines = models.simulate_with_events(plan, scenario.effects, iterations)
    if len(timelines) < iterations:
        notes.append(f"In the flow model, iteration {len(timelines)} never ends: it needs a link that stays cut.")
        return []
    return timelines


def _flows(timeline: Timeline) -> list[PredictedFlow]:
    plan, sizes = timeline.plan, Counter[str]()
    for flow in timeline.flows:
        sizes[message_id(flow.flow_id)] += flow.size_bytes
    return [
        PredictedFlow(
            flow_id=flow.flow_id,
            collective=plan.tasks[flow.task].name,
            src=flow.src,
            dst=flow.dst,
            bytes=sizes[flow.flow_id],
            start_s=flow.start_s,
            end_s=flow.end_s,
            fct_s=flow.fct_s,
        )
        for flow in timeline.flows
        if is_measurable(flow)
    ]
