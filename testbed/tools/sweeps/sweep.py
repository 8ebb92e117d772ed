"""`sweep`, for Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.results.sweep import SweepSummary
from stepwire.rows import Rows
from stepwire.testbed.run.runner import Progress, engine_named
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.sweeps.definition import study_of, sweep_settings
from stepwire.testbed.tools.sweeps.runner import run_study
from stepwire.testbed.tools.sweeps.table import flat_row
from stepwire.testbed.tools.sweeps.values import Vary, listed_values, plain


def sweep(
    scenario: Scenario | Source,
    vary: Vary,
    *,
    out: str | os.PathLike[str] | None = None,
    engine: str = "live",
    predict: bool = False,
    baseline: Scenario | Source | None = None,
    threshold: str | float | None = None,
    model: str | None = None,
    repeat: int = 1,
    overrides: Mapping[str, Any] | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Rows[SweepSummary]:
    """Run or predict every combination of `vary`, like `{"fabric.spines": [1, 2]}`. The rows are those of sweep.csv."""
    engine_named(engine)
    if not vary or repeat < 1:
        raise InputError('sweep: it needs a key to vary and a repeat of 1 or more, like {"fabric.spines": [1, 2]}')
    if isinstance(scenario, Scenario):
        name = scenario.name
    else:
        name = "scenario" if isinstance(scenario, Mapping) else Path(scenario).stem
    given = {"scenario": name, "set": dict(overrides or {}), "vary": listed_values(vary), "repeat": repeat}
    study = study_of(name, sweep_settings(given, threshold, model), scenario, baseline)
    folder = Path(out or Path("runs", f"{name}-sweep"))
    findings = run_study(
        study, folder, "sweep.csv", None if predict else engine, progress or (lambda *_: None), ray
    ).summary
    return Rows(
        (flat_row(row) | {key: plain(row.get(key)) for key in study.keys} for row in findings["points"]), findings
    )
