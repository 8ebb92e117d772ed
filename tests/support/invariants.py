"""What must hold for any scenario. Each function returns the faults that it finds, as text."""

import json
import re
import tempfile
from pathlib import Path

import stepwire
from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.run_folder.files import create_run_folder
from stepwire.testbed.run.preparation import prepare
from stepwire.testbed.run.scaling.scale import choose_scale
from tests.support.path_cases import total_s

_ROUNDING = 1e-6


def checked(source):
    """The scenario and its scale, as `stepwire check` finds them, or None if it is refused."""
    try:
        scenario = stepwire.load(source)
        return scenario, choose_scale(scenario, "virtual")
    except stepwire.InputError:
        return None


def impossibilities(scenario, scale):
    """Predict, and do all that a run does before its engine starts. Any exception is a fault too."""
    prediction = stepwire.predict(scenario)
    summary = json.loads(json.dumps(prediction.summary, allow_nan=False))
    faults = []
    with tempfile.TemporaryDirectory() as name:
        prepare(create_run_folder(Path(name), "run"), scenario, prediction, scale, "virtual")
    least_s = max(summary["bound"]["iteration_time_s"], 1e-12) * (1 - _ROUNDING)
    for name, model in summary["predicted"].items():
        delivers_all = model.get("roce", {}).get("delivered", 1) == 1
        if delivers_all and min(model.get("iteration_times_s", [model["iteration_time_s"]])) < least_s:
            faults.append(f"{name} beats the bound")
        if max(model.get("utilisation", {}).get("levels", {}).values(), default=0) > 1 + _ROUNDING:
            faults.append(f"{name} uses a level beyond 100%")
        parts_s = model.get("breakdown_s")
        if parts_s and abs(sum(parts_s.values()) / model["iteration_time_s"] - 1) > _ROUNDING:
            faults.append(f"{name}'s breakdown does not add up")
    path = summary.get("critical_path")
    if path and abs(total_s(path) / best_mean_s(summary["best"]) - 1) > _ROUNDING:
        faults.append("the critical path does not add up")
    return faults + [f"{flow.flow_id} takes no time" for flow in prediction.flows if flow.fct_s <= 0][:1]


def _changed_text(value, change):
    if isinstance(value, dict):
        return {key: _changed_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_changed_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def doubled(source):
    """With twice the sizes and rates. None where a size or a rate does not come from the scenario's text."""
    if re.search(r'"(gloo|llm|wavelengths|gpu|nccl)"', json.dumps(source)):
        return None
    twice = _changed_text(source, lambda text: re.sub(r"^\d+(?= (MB|Gb/s)$)", lambda n: str(2 * int(n[0])), text))
    try:
        stepwire.load(twice)
    except stepwire.InputError as error:
        if "transport.switch_buffer" in str(error):  # the headroom doubled, and the default buffer did not
            return None
    return twice


def renamed(source):
    """With other names for the nodes and the jobs, which also sort the other way."""
    return _changed_text(source, lambda text: re.sub(r"^(g|s|job)(\d+)$", lambda n: f"{99 - int(n[2])} {n[1]}é", text))


def reordered(value):
    """With every mapping's keys in reverse."""
    if isinstance(value, dict):
        return {key: reordered(each) for key, each in reversed(value.items())}
    return list(map(reordered, value)) if isinstance(value, list) else value


def _times_s(source):
    """Packets do not double with the sizes, so the packet model is left out."""
    summaries = [stepwire.predict(source, model=model).summary for model in ("alpha-beta", "flow")]
    times_s = (model["iteration_time_s"] for summary in summaries for model in summary["predicted"].values())
    return [summaries[0]["bound"]["iteration_time_s"], *times_s]


def changes_that_matter(source):
    """The changes that should leave every time as it was, and do not. Pieces of whole bytes may round differently."""
    times_s = _times_s(source)
    faults = []
    for change, tolerance in ((doubled, 1e-3), (renamed, 0), (reordered, 0)):
        if changed := change(source):
            pairs = zip(times_s, _times_s(changed), strict=True)
            faults += [f"{change.__name__}: {a} became {b}" for a, b in pairs if abs(a - b) > tolerance * a]
    return faults
