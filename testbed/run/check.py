"""`check`: what a run of a scenario would be like, without running it."""

from typing import NamedTuple

from stepwire.emulator.roce.headroom import headroom_rows
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.notices import Notice, note, notes_in
from stepwire.results.run import (
    CheckSummary,
)
from stepwire.testbed.predict.findings import Situation
from stepwire.testbed.predict.fold_summary import fold_summary
from stepwire.testbed.predict.loading.build import at_each_size
from stepwire.testbed.predict.loading.loader import as_scenario
from stepwire.testbed.predict.notices.rules import notices_for
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.run.runner import engine_named
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario


class Checked(NamedTuple):
    summary: CheckSummary
    notices: list[Notice]


def check(scenario: Scenario | Source, *, engine: str = "live", fold: bool = False) -> CheckSummary:
    """The scale, distortion, wall time and memory of a run, as `stepwire check --json` prints them.

    Raises `InputError` if the scenario is wrong, or too large to emulate here.
    """
    engine_named(engine)
    return checked(as_scenario(scenario, fold), engine).summary


def checked(scenario: Scenario, engine: str) -> Checked:
    scales = [choose_scale(each, engine) for each in at_each_size(scenario).values() or [scenario]]
    scale = max(scales, key=lambda each: each.info.iteration_distortion)
    notices = notices_for(Situation(scenario, solvers_for(scenario))).notices + scale.notices
    if len(scales) > 1:
        text = f"Each of the {len(scales)} sizes is a run at a scale of its own. This is the coarsest."
        notices.append(note("several-sizes", text, "workload.size"))
    summary: CheckSummary = {
        "ranks": scenario.ranks,
        "engine": engine,
        "scale": scale.info.settings,
        "time_factor_set_by": scale.time_bound,
        "distortion": scale.info.distortion,
        "wall_time_s": sum(each.wall_time_s for each in scales),
        "memory_bytes": max(each.memory_bytes for each in scales),
        "notes": notes_in(notices),
    }
    if folded := fold_summary(scenario, scale.iteration_s / scale.info.time):
        summary["folded"] = folded
    if design := data_plane_of(scenario.transport):
        summary["headroom"] = headroom_rows(design)
    return Checked(summary, notices)
