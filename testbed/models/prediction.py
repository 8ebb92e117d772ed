"""Both models' predictions for a scenario, with notes on what they do not cover."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwire.errors import InputError
from stepwire.monitoring.summary import fct_statistics
from stepwire.testbed.models.alpha_beta import AlphaBeta, rounds_time_s
from stepwire.testbed.models.suite import Models
from stepwire.testbed.scenario.loader import Scenario, Source, as_scenario
from stepwire.units import format_time
from stepwire.workloads.plan import Collective
from stepwire.workloads.program import count_messages, is_native, message_id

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
    plan, models = scenario.plan, Models.of(scenario)
    alpha_beta = models.alpha_beta
    predicted: dict[str, dict[str, Any]] = {}
    notes = _gloo_notes(scenario, alpha_beta) + _impairment_notes(scenario)
    flows = []

    if model != "flow":
        predicted["alpha_beta"] = {"iteration_time_s": alpha_beta.time_s(plan)}
    if model != "alpha-beta":
        messages = count_messages(scenario.booking.sliced(plan) if scenario.booking else plan)
        if messages <= (_MAX_MESSAGES if model else _UNASKED_MESSAGES):
            timeline, sizes = models.simulate(plan), Counter[str]()
            for flow in timeline.flows:
                sizes[message_id(flow.flow_id)] += flow.size_bytes
            flows = [
                PredictedFlow(
                    f.flow_id,
                    plan.tasks[f.task].name,
                    f.src,
                    f.dst,
                    sizes[f.flow_id],
                    f.start_s,
                    f.end_s,
                    f.fct_s,
                )
                for f in timeline.flows
                if not f.inside_gloo and f.flow_id in sizes
            ]
            predicted["flow"] = {
                "iteration_time_s": timeline.time_s,
                "fct_s": fct_statistics([f.fct_s for f in flows]),
            }
        elif model:
            problem = f"{messages:,} messages are too many for the flow model, which takes {_MAX_MESSAGES:,}"
            raise scenario.error(("workload",), f"{problem}; use --model alpha-beta")
        else:
            offer = " Ask for it with `predict --model flow`." if messages <= _MAX_MESSAGES else ""
            notes.append(f"The flow model was left out: an iteration has {messages:,} messages.{offer}")

    summary = {
        "ranks": plan.ranks,
        "compute_time_s": plan.compute_time_s(),
        "predicted": predicted,
        "notes": notes,
    }
    if plan.parameters is not None:
        summary["parameters"] = plan.parameters
    if hardware := scenario.hardware:
        summary["hardware"] = hardware
    return Prediction(summary, flows)


def _impairment_notes(scenario: Scenario) -> list[str]:
    if scenario.fabric.lossless and not any(link.wire.jitter_s for link in scenario.fabric.links):
        return []
    return ["The models leave out loss, jitter and finite buffers, so they predict the fabric without them."]


def _gloo_notes(scenario: Scenario, alpha_beta: AlphaBeta) -> list[str]:
    notes = {}
    for index, task in enumerate(scenario.plan.tasks):
        if not (isinstance(task, Collective) and is_native(task)):
            continue
        if task.op == "reduce_scatter":
            notes["double"] = (
                "gloo's reduce-scatter is a whole all-reduce, of which each rank keeps a slice. "
                "It moves twice the bytes of `algorithm: ring`."
            )
        if task.op == "all_to_all":
            notes["order"] = (
                "gloo's all-to-all sends in whatever order its peers' notices arrive, so several ranks can pick the "
                "same receiver and its time varies. The models give the best order."
            )
        priced = (each for group in alpha_beta.priced_rounds(index, task) for each in group)
        for rounds, price in ((rounds, price) for rounds, prices in priced for price in prices):
            unhindered_s = price.alpha_s + rounds.count * rounds.size * price.beta_s
            if rounds.window > 1 and rounds_time_s(rounds, price) > 1.25 * unhindered_s:
                notes["window"] = (
                    f"gloo's window limits {task.name}, not the links' rate: only two segments are in flight, and "
                    f"each waits out a round trip of {format_time(price.alpha_s)}."
                )
    return list(notes.values())
