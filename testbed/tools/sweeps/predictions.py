"""A sweep's predictions. They are stored, and all points are judged by one model."""

import json
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.monitoring.run_folder.files import write_atomically
from stepwire.results.prediction import PredictionSummary
from stepwire.testbed.predict.estimating import model_named, one_model_for
from stepwire.testbed.predict.predict import prediction_of
from stepwire.testbed.run.runner import Progress
from stepwire.testbed.run.versions import versions_for
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.sweeps.outcomes import Outcome, routine_in


def stem_of(scenario: Scenario, engine: str | None) -> str:
    """A hash of a point's inputs and of the code. The host's kernel plays no part in virtual time."""
    versions = versions_for(scenario, engine)
    if engine == "virtual":
        del versions["host kernel"]
    return blake2b(f"{engine} {versions} {scenario.to_yaml()}".encode(), digest_size=5).hexdigest()


def read_json(path: Path) -> Any:
    """None if it is absent, or was cut short."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


class _StoredPrediction(PredictionSummary):
    routine: list[str]


def predicted(scenario: Scenario, points: Path, model: str | None, why: str = "") -> Outcome:
    path = points / f"{stem_of(scenario, None)}{f'-{model}' if model else ''}.json"
    stored: _StoredPrediction | None = read_json(path)
    if stored is None:
        try:
            prediction = prediction_of(scenario, model=model)
        except InputError as error:  # the model that was asked for cannot take it
            return Outcome("failed", str(error))
        stored = {**prediction.summary, "routine": routine_in(prediction.notices)}
        write_atomically(path, json.dumps(stored))
    return Outcome("predicted", why, stored, routine=stored["routine"])


def by_one_model(
    outcomes: Mapping[str, Outcome],
    scenarios: Mapping[str, Scenario],
    points: Path,
    asked_for: str | None,
    progress: Progress | None,
) -> dict[str, Outcome]:
    """Two models differ by more than many a setting does. Without `progress`, nothing more is predicted."""
    answered = {stem: outcome for stem, outcome in outcomes.items() if outcome.predicted}
    if asked_for:
        model = model_named(asked_for).key
    else:
        model = one_model_for((scenarios[stem], outcome.predicted) for stem, outcome in answered.items())
    alike = dict(outcomes)
    for done, (stem, outcome) in enumerate(answered.items()):
        if progress and model not in outcome.predicted:
            progress("predicting with one model", done / len(answered))
            outcome = outcome._replace(more=predicted(scenarios[stem], points, model).predicted)
        alike[stem] = outcome._replace(model=model)
    if asked_for or all(model in alike[stem].predicted for stem in answered):
        return alike
    shared = [
        key for key in next(iter(answered.values())).predicted if all(key in alike[stem].predicted for stem in answered)
    ]
    return alike | {stem: alike[stem]._replace(model=shared[-1]) for stem in answered}
