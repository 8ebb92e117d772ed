"""`explain`: where an iteration's time goes, and what it would be with each limit lifted in turn."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from stepwire.emulator.faults.settings import SlowRankSettings
from stepwire.emulator.graph.fabric import Fabric, Link, LinkRole
from stepwire.errors import InputError, StepwireError
from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.analysis.summary import summarise
from stepwire.monitoring.run_folder.files import SCENARIO
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.views.causes import lifted_sentences, path_sentences
from stepwire.monitoring.views.comparison import model_title
from stepwire.progress import listening, report
from stepwire.results.critical_path import CriticalPath, Explanation, Lifted
from stepwire.results.prediction import PredictionSummary
from stepwire.testbed.predict.estimating import times_alone_s
from stepwire.testbed.predict.loading.build import at_each_size, build, rebuilt
from stepwire.testbed.predict.loading.loader import load
from stepwire.testbed.predict.predict import prediction_of
from stepwire.testbed.run.runner import Result
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time

_FASTER = 1000  # times, which leaves a tier's sending time negligible
_NO_DELAY_S = 1e-9


class _Limit(NamedTuple):
    name: str
    lift: Callable[[], Scenario]


def _with_a_fast_tier(tier: str, fabric: Fabric) -> Fabric:
    def faster(link: Link) -> Link:
        return replace(link, properties=replace(link.properties, rate_bps=link.properties.rate_bps * _FASTER))

    links = tuple(faster(link) if link.tier == tier else link for link in fabric.links)
    levels = tuple(
        replace(each, rate_bps=each.rate_bps * _FASTER) if each.tier == tier else each for each in fabric.levels
    )
    switches = fabric.switches
    if switches and tier == LinkRole.CIRCUIT:
        switches = replace(switches, port_bps=switches.port_bps * _FASTER)
    return replace(fabric, links=links, levels=levels, switches=switches)


def _without_delay(role: LinkRole | None, fabric: Fabric) -> Fabric:
    """On the links of one role, or on all."""

    def shorter(link: Link) -> Link:
        return replace(link, properties=replace(link.properties, delay_s=_NO_DELAY_S))

    links = tuple(shorter(link) if role in (None, link.role) else link for link in fabric.links)
    levels = tuple(replace(each, delay_s=_NO_DELAY_S) if role in (None, each.role) else each for each in fabric.levels)
    return replace(fabric, links=links, levels=levels)


def _with_instant_switches(fabric: Fabric) -> Fabric:
    assert fabric.switches
    return replace(fabric, switches=replace(fabric.switches, dark_s=0.0))


def _of_the_fabric(scenario: Scenario) -> Iterator[_Limit]:
    fabric = scenario.whole_fabric

    def altered(alter: Callable[[Fabric], Fabric]) -> Callable[[], Scenario]:
        return partial(build, scenario.settings, scenario.name, scenario.document, alter)

    for tier in dict.fromkeys(link.tier for link in fabric.links):
        yield _Limit(f"the {tier} links' rate", altered(partial(_with_a_fast_tier, tier)))
    if fabric.has_long_haul:
        yield _Limit("the distance between sites", altered(partial(_without_delay, LinkRole.LONG_HAUL)))
    else:
        yield _Limit("the links' delay", altered(partial(_without_delay, None)))
    if fabric.switches and fabric.switches.dark_s:
        yield _Limit("the circuits' switch time", altered(_with_instant_switches))


def _of_the_job(scenario: Scenario, predicted: PredictionSummary) -> Iterator[_Limit]:
    settings = scenario.settings
    if tuning := predicted.get("nccl_tuning"):
        tuned = {name.removeprefix("NCCL_").lower(): int(value) for name, value in tuning["variables"].items()}
        yield _Limit(
            "NCCL's buffers", partial(rebuilt, scenario, nccl=settings.nccl_variables.model_copy(update=tuned))
        )
    events = settings.events or ()
    stragglers = tuple(event for event in events if isinstance(event, SlowRankSettings))
    faults = tuple(event for event in events if event not in stragglers)
    if stragglers:
        slow = sorted({event.rank for event in stragglers})
        name = f"the straggler, rank {slow[0]}" if len(slow) == 1 else f"the {len(slow)} stragglers"
        yield _Limit(name, partial(rebuilt, scenario, events=faults or None))
    if faults:
        yield _Limit("the events on links", partial(rebuilt, scenario, events=stragglers or None))
    if settings.background:
        yield _Limit("the background flows", partial(rebuilt, scenario, background=None))


def _each_lifted(scenario: Scenario, predicted: PredictionSummary, doubts: list[str]) -> Iterator[Lifted]:
    best = predicted["best"]
    assert best  # alpha-beta always has an estimate
    # Asking for the flow model by name would fold the job differently.
    model = None if best["model"] == "flow" else best["model"]
    limits = [*_of_the_fabric(scenario), *_of_the_job(scenario, predicted)]
    for done, limit in enumerate(limits):
        report(f"lifting {limit.name}", done / len(limits))
        try:
            with listening(lambda *_: None):
                times_s = times_alone_s(limit.lift(), model)
        except StepwireError as error:
            doubts.append(f"There is no prediction without {limit.name}: {error}")
            continue
        if times_s:
            yield {
                "limit": limit.name,
                "iteration_time_s": fmean(times_s),
                "saved_s": best_mean_s(best) - fmean(times_s),
            }


def _explanation(name: str, source: str, time_s: float, path: CriticalPath | None) -> Explanation:
    how = "as measured" if source == "measured" else f"as predicted ({model_title(source)})"
    no_path = "The job has too many messages to follow, so it has no critical path."
    return {
        "name": name,
        "source": source,
        "iteration_time_s": time_s,
        "critical_path": path,
        "predicted_s": None,
        "model": None,
        "lifted": [],
        "sentences": [
            f"A mean iteration takes {format_time(time_s)}, {how}.",
            *(path_sentences(path) if path else [no_path]),
        ],
        "doubts": [],
    }


def _add_lifted(explanation: Explanation, scenario: Scenario, predicted: PredictionSummary) -> Explanation:
    best = predicted["best"]
    assert best
    explanation["doubts"] += best["doubts"]
    lifted = sorted(_each_lifted(scenario, predicted, explanation["doubts"]), key=lambda each: -each["saved_s"])
    explanation["predicted_s"] = best_mean_s(best)
    explanation["model"] = best["model"]
    explanation["lifted"] = lifted
    explanation["sentences"] += lifted_sentences(lifted, best_mean_s(best))
    return explanation


def _of_a_scenario(scenario: Scenario) -> Explanation:
    if at_each_size(scenario):
        raise scenario.error(("workload", "size"), "an explanation is of one iteration; give one size")
    predicted = prediction_of(scenario).summary
    best = predicted["best"]
    assert best
    explanation = _explanation(scenario.name, best["model"], best_mean_s(best), predicted.get("critical_path"))
    return _add_lifted(explanation, scenario, predicted)


def _of_a_run(folder: Path) -> Explanation:
    summary = summarise(Run(folder))
    time_s = summary["iteration_time_s"]["mean"]
    if time_s is None:
        raise InputError(f"{folder}: no iteration finished ({summary['reasons'][0]}); run it again")
    explanation = _explanation(folder.resolve().name, "measured", time_s, summary["critical_path"])
    explanation["doubts"] += [f"The run is {summary['verdict']}: {reason}" for reason in summary["reasons"]]
    try:
        scenario = load(folder / SCENARIO)
    except StepwireError as error:
        explanation["doubts"].append(f"No limit was lifted, since the run's scenario no longer loads: {error}")
        return explanation
    return _add_lifted(explanation, scenario, prediction_of(scenario).summary)


def explain(subject: Result | Scenario | Source, overrides: Mapping[str, Any] | None = None) -> Explanation:
    """Explain a run, from its records, or a scenario, from its prediction. Lifted limits are always predicted."""
    if isinstance(subject, Result):
        subject = subject.folder
    if isinstance(subject, str | os.PathLike) and Path(subject).is_dir():
        if overrides:
            raise InputError(f"{subject}: a run's settings cannot change; name {Path(subject, SCENARIO)} instead")
        return _of_a_run(Path(subject))
    return _of_a_scenario(subject if isinstance(subject, Scenario) and not overrides else load(subject, overrides))
