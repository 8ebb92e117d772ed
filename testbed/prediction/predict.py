"""Both models' predictions for a scenario."""

from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any, NamedTuple

from stepwire.errors import InputError
from stepwire.monitoring.analysis.breakdown import breakdown, local_end_s, training_figures
from stepwire.monitoring.analysis.sizes import size_row
from stepwire.monitoring.analysis.summary import fct_statistics, predicted_s
from stepwire.monitoring.analysis.utilisation import utilisation
from stepwire.monitoring.run_folder.schema import Span
from stepwire.testbed.loading.loader import Scenario, Source, as_scenario
from stepwire.testbed.models.flow import Timeline, job_iteration_times_s, median_timeline
from stepwire.testbed.models.fluids import ModelledFlow
from stepwire.testbed.models.suite import Models
from stepwire.testbed.prediction.caveats import left_out, notes_for
from stepwire.testbed.prediction.manifest_parts import level_infos, task_infos, training_info
from stepwire.workloads.actions.expansion import count_messages, message_id
from stepwire.workloads.plan.tasks import SYNC, Compute, Task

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
    notes, predicted, flows = notes_for(scenario, models.alpha_beta), dict[str, dict[str, Any]](), list[PredictedFlow]()
    if model != "flow":
        predicted["alpha_beta"] = _alpha_beta(scenario, models)
    if model != "alpha-beta" and (timelines := _timelines(scenario, models, model is not None, notes)):
        predicted["flow"], flows = _flow(scenario, timelines), _flows(median_timeline(timelines))
        predicted["flow"]["sharing"] = models.sharing_for(plan)
    for name, values in predicted.items():
        if gaps := left_out(scenario, name, models):
            values["leaves_out"] = gaps
    summary = {"ranks": plan.ranks, "compute_time_s": plan.compute_time_s(), "predicted": predicted, "notes": notes}
    extras: dict[str, Any] = {"parameters": plan.parameters, "hardware": scenario.hardware, "picked": scenario.picked}
    op = plan.collectives[0].op if (sizes := scenario.sizes) else ""
    extras["sizes"] = [
        size_row(op, plan.ranks, size, predicted_s(predict(each, model=model).summary)) for size, each in sizes.items()
    ]
    return Prediction(summary | {key: value for key, value in extras.items() if value}, flows)


def _instant(task: Task) -> Compute:
    return Compute(name=task.name, groups=task.groups, stream=task.stream, after=task.after, duration_s=0)


def _alpha_beta(scenario: Scenario, models: Models) -> dict[str, Any]:
    ends_s = models.alpha_beta.ends_s(scenario.plan)
    values: dict[str, Any] = {"iteration_time_s": max(ends_s)}
    if scenario.fabric.levels and not (scenario.booking or scenario.recording):
        carried = models.alpha_beta.tier_bytes(scenario.plan)
        values["utilisation"] = utilisation(level_infos(scenario.fabric), carried, max(ends_s))
    if info := training_info(plan := scenario.plan):
        # The sync comes last on each rank, so making it free leaves the local step.
        local = replace(plan, tasks=tuple(_instant(task) if task.phase == SYNC else task for task in plan.tasks))
        local_s = models.alpha_beta.time_s(local) if info.sync_every > 1 else max(ends_s)
        values["training"] = training_figures(info, local_s, max(ends_s))
    for job in scenario.plan.jobs:
        time_s = (max(ends_s[rank] for rank in job.ranks) - job.start_s) / job.repeat
        values.setdefault("jobs", {})[job.name] = {"iteration_time_s": time_s}
    return values


def _timelines(scenario: Scenario, models: Models, asked: bool, notes: list[str]) -> list[Timeline]:
    """One typical iteration, or with events every one. If there are none, a note says why."""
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
        PredictedFlow(f.flow_id, plan.tasks[f.task].name, f.src, f.dst, sizes[f.flow_id], f.start_s, f.end_s, f.fct_s)
        for f in timeline.flows
        if _timed(f)
    ]


def _timed(flow: ModelledFlow) -> bool:
    return not flow.inside_gloo and flow.flow_id == message_id(flow.flow_id)


def _flow(scenario: Scenario, timelines: list[Timeline]) -> dict[str, Any]:
    plan, times_s = scenario.plan, [timeline.time_s for timeline in timelines]
    flows = [flow for timeline in timelines for flow in timeline.flows]
    values = {"iteration_time_s": median(times_s), "fct_s": fct_statistics([f.fct_s for f in flows if _timed(f)])}
    if scenario.effects or len(timelines) > 1:
        values["iteration_times_s"] = times_s
    if scenario.fabric.levels:
        carried = Counter[str]()
        for flow in flows:
            for hop in flow.hops:
                carried[scenario.fabric.links[hop >> 1].tier] += flow.size_bytes
        values["utilisation"] = utilisation(level_infos(scenario.fabric), carried, sum(times_s))
    typical = median_timeline(timelines)
    tasks = task_infos(typical.plan.tasks)
    spans = [Span(0, *key, start_s, end_s) for key, (start_s, end_s) in typical.spans_s.items()]
    values["breakdown_s"] = breakdown(tasks, spans, typical.stalls, 0, typical.time_s)
    if info := training_info(plan):
        values["training"] = training_figures(info, local_end_s(tasks, spans), typical.time_s)
    if plan.jobs:
        values["jobs"] = {
            job.name: {
                "iteration_time_s": median(
                    each for line in timelines for each in job_iteration_times_s(plan, line)[number]
                ),
                "fct_s": fct_statistics([f.fct_s for f in flows if _timed(f) and plan.tasks[f.task].job == number]),
            }
            for number, job in enumerate(plan.jobs)
        }
    return values
