"""`search`: predict the candidates, rank them, emulate the first few and write the results."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from stepwire.errors import InputError, SettingError, TooLargeError
from stepwire.monitoring.analysis.best import best_mean_s, mean_iteration_s
from stepwire.progress import listening, report
from stepwire.results.search import Candidate, SearchSummary
from stepwire.rows import Rows
from stepwire.testbed.predict.estimating import best_estimate, estimates_of, model_named, one_model_for
from stepwire.testbed.predict.loading.loader import as_scenario, load, parsed
from stepwire.testbed.run.runner import Progress, engine_named
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.testbed.scenario.parsing.document import CommandLineOverrides
from stepwire.testbed.scenario.parsing.parser import ParsedScenario, Source
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.search.candidates import LayoutSearch, Outcome, Predictor, Tally, outcome_of
from stepwire.testbed.tools.search.ranking import by_measurements, mark_trade_offs, objective
from stepwire.testbed.tools.search.replanning import add_switch_cost, after_the_events
from stepwire.testbed.tools.search.results import CONFIRMED, TABLE, check_folder, flat_row, notes_on, write_results
from stepwire.testbed.tools.sweeps.definition import Point, Study
from stepwire.testbed.tools.sweeps.ray_cluster import cluster_map
from stepwire.testbed.tools.sweeps.runner import run_study
from stepwire.testbed.tools.sweeps.values import MAX_POINTS, Vary, listed_values, plain
from stepwire.units import format_time, share_of

_EXACT = 5  # the first candidates: no layout that is left out beats them
Loader = Callable[[Mapping[str, Any]], Scenario]


@contextmanager
def _predictor(ray: str | None, model: str | None) -> Iterator[tuple[Predictor, int]]:
    """A function that predicts several candidates, and how many it can take at once."""

    def counted(
        each: Callable[[Sequence[ParsedScenario]], list[Outcome]], some: Sequence[ParsedScenario]
    ) -> list[Outcome]:
        report(f"{sum(done):,} candidates predicted")
        done.append(len(some))
        with listening(lambda *_: None):
            return each(some)

    done: list[int] = []
    predict_one = partial(outcome_of, model=model)
    if ray is None:
        yield partial(counted, lambda some: list(map(predict_one, some))), 1
        return
    with cluster_map(ray, predict_one) as (remotely, cores):
        yield partial(counted, remotely), cores


def _by_one_model(candidates: Sequence[Candidate], loader: Loader) -> str:
    """Predict again those whose best model is not that of the others, and return that model."""
    if len({each["model"] for each in candidates}) == 1:
        return candidates[0]["model"]
    scenarios = [loader(each["settings"]) for each in candidates]
    model = one_model_for(zip(scenarios, ([each["model"]] for each in candidates), strict=True))
    for candidate, scenario in zip(candidates, scenarios, strict=True):
        if candidate["model"] != model:
            best = best_estimate(scenario, model)
            candidate.update({"iteration_time_s": best_mean_s(best), "model": model, "doubts": best["doubts"]})
    return model


def _time_s(scenario: Scenario, model: str) -> float:
    """As the candidates were predicted, if this model can take the scenario."""
    estimates = estimates_of(scenario)
    if model not in estimates:
        with suppress(InputError):
            estimates = estimates_of(scenario, model) or estimates
    return mean_iteration_s(estimates.get(model) or list(estimates.values())[-1])


def _emulable(scenario: Scenario, engine: str) -> Scenario:
    """The scenario, folded if it is too large to run whole."""
    with suppress(TooLargeError):
        choose_scale(scenario, engine)
        return scenario
    return scenario if scenario.recording else load(scenario, {"fold": True})


def _confirm(
    first: Sequence[Candidate], loader: Loader, folder: Path, engine: str, progress: Progress, ray: str | None
) -> str:
    """Emulate these candidates, add what was measured to each, and return the worst verdict."""
    scenarios = [_emulable(loader(candidate["settings"]), engine) for candidate in first]
    points = [Point({"candidate": n}, replace(each, label=f"candidate {n}")) for n, each in enumerate(scenarios, 1)]
    name = scenarios[0].name
    study = Study(name, ["candidate"], points, 1, 1, scenario_name=name)
    findings = run_study(study, folder, CONFIRMED, engine, progress, ray, [TABLE]).summary
    for candidate, scenario, row in zip(first, scenarios, findings["points"], strict=True):
        candidate["measured_s"] = row["iteration_time_s"]
        candidate["folded"] = scenario.folding is not None
        candidate["verdict"] = row["verdict"]
        candidate["reason"] = row["reason"]
        candidate["folder"] = row["folder"]
    return findings["verdict"]


def search(
    scenario: Scenario | Source,
    *,
    layouts: bool = False,
    vary: Vary | None = None,
    minimise: str = "time",
    within: str | float | None = None,
    baseline: Scenario | Source | None = None,
    after_events: bool = False,
    model: str | None = None,
    confirm: int = 0,
    engine: str = "live",
    overrides: Mapping[str, Any] | None = None,
    ray: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Rows[SearchSummary]:
    """Rank candidates by their predictions, best first. The arguments are those of `stepwire search`.

    `within` is like "5%" or 0.05. Files are written if `out` is given or `confirm` emulates some candidates.
    """
    values = listed_values(vary or {})
    share = None if within is None else share_of(within, "--within")
    score = objective(minimise, values)
    fixed = dict(overrides or {})
    layouts = layouts or after_events
    engine_named(engine)
    model = model_named(model).key if model else None
    if not (layouts or values):
        raise InputError("search: there is only one candidate; give --layouts, or --vary KEY=VALUES")
    if baseline is not None and share is None:
        raise InputError("--baseline: it is what --within is measured from; add --within, like --within 5%")
    count = prod(map(len, values.values()))
    if count > MAX_POINTS:
        raise InputError(f"--vary: this makes {count:,} combinations, and the most is {MAX_POINTS:,}; vary less")

    def with_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
        both = deepcopy({**fixed, **settings})
        return CommandLineOverrides(both) if isinstance(overrides, CommandLineOverrides) else both

    def loader(settings: Mapping[str, Any]) -> Scenario:
        return load(scenario, with_settings(settings))

    if after_events:
        fixed |= after_the_events(parsed(scenario, with_settings({})))
    points = [dict(zip(values, map(plain, each), strict=True)) for each in product(*values.values())]
    tally = Tally()
    valid: list[tuple[dict[str, Any], ParsedScenario]] = []
    for point in points:
        try:
            valid.append((point, parsed(scenario, with_settings(point))))
        except InputError as error:
            tally.problems[str(error)] += 1
    name = valid[0][1].name if valid else ""
    folder = Path(out or f"runs/{name}-search") if out or confirm else None
    if folder:
        check_folder(folder)
    reference = None if baseline is None else as_scenario(baseline)
    with _predictor(ray, model) as (predictor, batch):
        if layouts:
            for point, each in valid:
                try:
                    LayoutSearch(each, after_events, tally).run(
                        point, predictor, batch, max(confirm, _EXACT), share or 0.0
                    )
                except SettingError as error:
                    tally.problems[each.document.message(error.key, str(error))] += 1
        else:
            for first in range(0, len(valid), batch):
                some = valid[first : first + batch]
                for (point, _), outcome in zip(some, predictor([each for _, each in some]), strict=True):
                    tally.add(point, outcome)
    if not tally.candidates:
        no_room = "no candidate fits in its GPUs' memory; try zero: 1 or 3, recompute, or more GPUs"
        raise InputError(f"{name}: {no_room}" if tally.too_large or not tally.problems else next(iter(tally.problems)))

    model = _by_one_model(tally.candidates, loader)
    reference_s = _time_s(reference, model) if reference else None
    mark_trade_offs(tally.candidates)
    fastest_s = min(each["iteration_time_s"] for each in tally.candidates)
    limit_s = None if share is None else (reference_s or fastest_s) * (1 + share)
    kept = [each for each in tally.candidates if limit_s is None or each["iteration_time_s"] <= limit_s]
    kept.sort(key=lambda each: (score(each), each["iteration_time_s"], each["cost_usd"]))
    summary: SearchSummary = {
        "name": name,
        "minimise": minimise,
        "limit_s": limit_s,
        "candidates": kept,
        "outside": [each for each in tally.candidates if limit_s and each["iteration_time_s"] > limit_s],
        "dropped": {"memory": tally.too_large, "too_slow": tally.too_slow, "invalid": tally.problems.total()},
        "notes": notes_on(tally, kept, limit_s),
        "verdict": "predicted",
    }
    if layouts:
        with suppress(InputError):  # the scenario may be valid only with the varied keys
            present = next((each for each in tally.candidates if each.get("present")), None)
            summary["present_s"] = present["iteration_time_s"] if present else _time_s(loader({}), model)
    if after_events and (present_s := summary.get("present_s")):
        summary["notes"].insert(0, f"After the events, the present layout takes {format_time(present_s)}.")
        for candidate in kept[:_EXACT]:
            add_switch_cost(candidate, present_s, loader)
    if folder and confirm and kept:
        summary["verdict"] = _confirm(kept[:confirm], loader, folder, engine, progress or (lambda *_: None), ray)
        ranked = by_measurements(kept[:confirm], minimise, score, limit_s)
        if ranked != kept[:confirm]:
            summary["notes"].insert(0, "The measurements changed the order that the predictions gave.")
        kept[:confirm] = ranked
    return Rows(map(flat_row, kept), write_results(summary, folder) if folder else summary)
