"""`check`: what a run of a scenario would be like, without running it."""

from typing import Any

from stepwire.emulator.roce.headroom import headroom_rows
from stepwire.testbed.predict.loading.loader import as_scenario
from stepwire.testbed.predict.notices.choices import choices_made
from stepwire.testbed.predict.notices.folding import fold_notes, fold_summary
from stepwire.testbed.run.runner import engine_named
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario


def check(scenario: Scenario | Source, *, engine: str = "live", fold: bool = False) -> dict[str, Any]:
    """The scale, distortion, wall time and memory of a run, as `stepwire check --json` prints them.

    Raises `InputError` if the scenario is wrong, or too large to emulate here.
    """
    engine_named(engine)
    scenario = as_scenario(scenario, fold)
    scales = [choose_scale(each, engine) for each in scenario.sizes.values() or [scenario]]
    notes = [*scenario.plan.notes, *fold_notes(scenario), *choices_made(scenario, scenario.models())]
    scale = max(scales, key=lambda each: each.info.iteration_distortion)
    several = [f"Each of the {len(scales)} sizes is a run at a scale of its own. This is the coarsest."]
    facts: dict[str, Any] = {
        "ranks": scenario.ranks,
        "engine": engine,
        "scale": scale.info.settings,
        "time_factor_set_by": scale.time_bound,
        "distortion": {"iteration": scale.info.iteration_distortion, "fct_p50": scale.info.fct_distortion},
        "wall_time_s": sum(each.wall_time_s for each in scales),
        "memory_bytes": max(each.memory_bytes for each in scales),
        "notes": [*notes, *scale.notes, *(several if len(scales) > 1 else [])],
    }
    if scenario.folding:
        facts["folded"] = fold_summary(scenario, scale.iteration_s / scale.info.time)
    if scenario.roce:
        facts["headroom"] = headroom_rows(scenario.roce)
    return facts
