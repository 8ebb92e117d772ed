"""A scenario's prediction: both models' figures, the best of them with its doubts, and the physical bound."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import median
from typing import Any, NamedTuple

from stepwire.errors import InputError
from stepwire.monitoring.analysis.best import best_of
from stepwire.monitoring.analysis.sizes import size_row
from stepwire.testbed.predict.accuracy import accuracy_of
from stepwire.testbed.predict.layout_switch import switch_figures
from stepwire.testbed.predict.loading.loader import as_scenario
from stepwire.testbed.predict.models.estimates import (
    Estimate,
    alpha_beta_estimate,
    flow_estimate,
    for_the_whole_job,
    is_measurable,
    packet_estimate,
)
from stepwire.testbed.predict.models.simulations import (
    NeverEndsError,
    NoFlowModelError,
    folded_if_large,
    packet_timelines_of,
    timelines_of,
    variants_of,
    without_events_s,
)
from stepwire.testbed.predict.nccl_tuning import nccl_tuning
from stepwire.testbed.predict.notices.caveats import left_out, notes_for, realism_notes
from stepwire.testbed.predict.notices.choices import choices_made
from stepwire.testbed.predict.notices.doubts import (
    Variants,
    alpha_beta_doubts,
    disagreements,
    flow_doubts,
    packet_doubts,
)
from stepwire.testbed.predict.notices.folding import fold_doubts, fold_notes, fold_summary
from stepwire.testbed.predict.notices.port_order import port_order_notes
from stepwire.testbed.predict.notices.roce import roce_doubts
from stepwire.testbed.predict.solvers.bound import LinkBound, busiest_link, link_bound
from stepwire.testbed.predict.solvers.flow import Timeline, median_timeline
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.cycle_collection import without_cycle_collection
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import message_id

MODELS = ("alpha-beta", "flow", "packet")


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
    fcts_by_iteration_s: dict[str, list[float]] = field(default_factory=dict, repr=False)  # where iterations differ


class _FoldedPrediction(Prediction):
    """Of a job that was folded only to predict it. It is followed whole if someone asks for its flows."""

    _scenario: Scenario

    def __init__(self, summary: dict[str, Any], scenario: Scenario) -> None:
        vars(self).update(summary=summary, fcts_by_iteration_s={}, _scenario=scenario)

    @cached_property
    def flows(self) -> list[PredictedFlow]:
        return _whole_flows(self._scenario)


@without_cycle_collection()
def predict(scenario: Scenario | Source, *, model: str | None = None) -> Prediction:
    """Predict with `"alpha-beta"`, `"flow"` or RoCE's `"packet"` model, or with the first two. Needs no privileges."""
    model = "alpha-beta" if model == "alpha_beta" else model
    if model not in (None, *MODELS):
        raise InputError(f'model: "{model}" is not a model; use one of: {", ".join(MODELS)}')
    scenario = as_scenario(scenario)
    plan = scenario.whole_plan
    models = scenario.models()
    smaller = folded_if_large(scenario, asked=model is not None) if model in (None, "flow") else scenario
    bound = _bound(scenario, smaller, models)
    choices = choices_made(scenario, models)
    found = _by_packets(scenario, models) if model == "packet" else _by_fluids(scenario, smaller, models, bound, model)
    predicted = {name: estimate.as_json() for name, estimate in found.estimates.items()}
    followed = found.followed
    notes = [*notes_for(scenario, models), *fold_notes(followed), *choices, *found.notes, *realism_notes(scenario)]
    summary: dict[str, Any] = {
        "ranks": plan.ranks,
        "compute_time_s": followed.plan.compute_time_s(),
        "best": (best := best_of(predicted)),
        "bound": bound.as_json(),
        "predicted": predicted,
        "choices": choices,
        "notes": notes,
        "hardware": scenario.hardware,
    }
    time_s = best["iteration_time_s"] if best else bound.time_s
    tuning = best and nccl_tuning(scenario, models, time_s, partial(_time_alone_s, model=model))
    extras = {
        "nccl_tuning": tuning,
        "accuracy": best and accuracy_of(scenario, summary["compute_time_s"], time_s, bool(tuning)),
        "parameters": plan.parameters,
        "picked": scenario.picked,
        "gpu_memory_bytes": plan.memory_bytes,
        "folded": fold_summary(followed, time_s),
        "switch": best
        and switch_figures(scenario, best["iteration_time_s"], lambda each: predict(each, model=model).summary["best"]),
        "sizes": _size_rows(scenario, model),
    }
    summary |= {key: value for key, value in extras.items() if value}
    if followed is not scenario:
        return _FoldedPrediction(summary, scenario) if model == "flow" else Prediction(summary, [])
    flows = _flows(median_timeline(found.timelines)) if found.timelines else []
    return Prediction(summary, flows, _by_iteration(found.timelines))


def _time_alone_s(scenario: Scenario, model: str | None) -> float | None:
    """The best prediction's iteration time, without the work that its doubts need."""
    models = scenario.models()
    with suppress(NoFlowModelError):
        if model == "packet":
            return median(timeline.time_s for timeline in packet_timelines_of(scenario, models))
        if model != "alpha-beta":
            smaller = folded_if_large(scenario, asked=model is not None)
            timelines = timelines_of(smaller, models if smaller is scenario else smaller.models(), model is not None)
            least_s = 0.0 if smaller is scenario else _bound(scenario, smaller, models).time_s
            return max(median(timeline.time_s for timeline in timelines), least_s)
    if model in ("flow", "packet"):
        return None
    return max(models.alpha_beta.time_s(scenario.plan), _bound(scenario, scenario, models).time_s)


@without_cycle_collection()
def _whole_flows(scenario: Scenario) -> list[PredictedFlow]:
    return _flows(median_timeline(timelines_of(scenario, scenario.models(), asked=True)))


class _Findings(NamedTuple):
    estimates: dict[str, Estimate]
    timelines: list[Timeline]
    notes: list[str]
    followed: Scenario  # whose messages the timelines hold


def _by_flow_model(scenario: Scenario, models: Solvers, timelines: list[Timeline], variants: Variants) -> Estimate:
    flow = flow_estimate(scenario, models, timelines)
    flow = replace(flow, leaves_out=left_out(scenario, "flow", flow, models) or None)
    doubts = [*fold_doubts(scenario, flow.iteration_time_s), *flow_doubts(scenario, models, flow, variants)]
    return replace(flow, doubts=doubts, without_events_s=without_events_s(scenario, models))


def _by_fluids(
    scenario: Scenario, smaller: Scenario, models: Solvers, bound: LinkBound, model: str | None
) -> _Findings:
    """Alpha-beta takes the scenario, and the flow model takes `smaller`, which may be the same."""
    estimates: dict[str, Estimate] = {}
    timelines: list[Timeline] = []
    notes = []
    variants = None
    never_ends = ""
    followed = scenario
    its_models = models
    if model != "alpha-beta":
        smaller_models = models if smaller is scenario else smaller.models()
        try:
            timelines = timelines_of(smaller, smaller_models, asked=model is not None)
            followed = smaller
            its_models = smaller_models
            variants = variants_of(smaller, smaller_models, timelines)
        except NoFlowModelError as error:
            notes.append(str(error))
            never_ends = str(error) if isinstance(error, NeverEndsError) else ""
    of_roce = roce_doubts(followed.roce, its_models.paths, timelines, variants) if followed.roce else []
    if variants:
        flow = _by_flow_model(followed, its_models, timelines, variants)
        flow = flow if followed is scenario else for_the_whole_job(flow, bound)
        estimates["flow"] = replace(flow, doubts=of_roce + (flow.doubts or []))
        notes += port_order_notes(followed.fabric, median_timeline(timelines))
    if model != "flow":
        simple = alpha_beta_estimate(scenario, models, bound)
        simple = replace(simple, leaves_out=left_out(scenario, "alpha_beta", simple, models) or None)
        doubts = alpha_beta_doubts(scenario, models, simple, estimates.get("flow"), never_ends) + of_roce
        doubts += fold_doubts(scenario, simple.iteration_time_s)
        estimates = {"alpha_beta": replace(simple, doubts=doubts)} | estimates
    return _Findings(
        estimates, timelines, [*notes, *disagreements(estimates, None if scenario.roce else variants)], followed
    )


def _by_packets(scenario: Scenario, models: Solvers) -> _Findings:
    try:
        timelines = packet_timelines_of(scenario, models)
    except NeverEndsError as error:
        return _Findings({}, [], [str(error)], scenario)
    estimate = packet_estimate(scenario, models, timelines)
    note = "The packet model is the emulation's own NICs and switches, so agreement with a run is no check of either."
    doubts = [*fold_doubts(scenario, estimate.iteration_time_s), *packet_doubts(scenario, estimate)]
    return _Findings({"packet": replace(estimate, doubts=doubts)}, timelines, [note], scenario)


def _bound(scenario: Scenario, smaller: Scenario, models: Solvers) -> LinkBound:
    """Where a program's iterations differ, the bound of the lightest. Folding has already routed a large job."""
    fold = smaller.folding.fold if smaller.folding and smaller is not scenario else None
    if fold and fold.hop_bytes is not None and not scenario.effects:
        return busiest_link(scenario.fabric, fold.hop_bytes, fold.tier_bytes)
    plans = scenario.plans[:1] if scenario.circuit_plan else scenario.plans
    return min((link_bound(plan, models.paths, scenario.effects) for plan in plans), key=lambda bound: bound.time_s)


def _size_rows(scenario: Scenario, model: str | None) -> list[dict[str, Any]]:
    rows = []
    for size, each in scenario.sizes.items():
        best = predict(each, model=model).summary["best"] or {"iteration_time_s": None, "doubts": []}
        row = size_row(each.plan.collectives[0].op, each.whole_plan.ranks, size, best["iteration_time_s"])
        rows.append(row | {"doubts": best["doubts"]})
    return rows


def _by_iteration(timelines: list[Timeline]) -> dict[str, list[float]]:
    fcts_s: dict[str, list[float]] = defaultdict(list)
    if len(timelines) > 1:
        for timeline in timelines:
            for flow in filter(is_measurable, timeline.flows):
                fcts_s[flow.flow_id].append(flow.fct_s)
    return {flow_id: each_s for flow_id, each_s in fcts_s.items() if len(each_s) == len(timelines)}


def _flows(timeline: Timeline) -> list[PredictedFlow]:
    plan = timeline.plan
    sizes: Counter[str] = Counter()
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
