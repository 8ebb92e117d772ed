"""A sweep's settings, from a study's file or the command line, and the scenarios that they stand for."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError

from stepwire.errors import InputError, StepwireError
from stepwire.settings import Percent, Settings, suggest
from stepwire.testbed.predict.estimating import model_named
from stepwire.testbed.predict.loading.build import at_each_size
from stepwire.testbed.predict.loading.loader import load
from stepwire.testbed.scenario.examples import studies
from stepwire.testbed.scenario.parsing.document import CommandLineOverrides, read
from stepwire.testbed.scenario.parsing.parser import Source
from stepwire.testbed.scenario.parsing.validation_errors import input_error
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.sweeps.values import MAX_POINTS, value_text
from stepwire.units import share_of

_SHARED_WITH_BASELINE = ("workload", "jobs", "seed", "iterations", "warmup")


class _Named(NamedTuple):
    name: str
    value: Any


def _with_names(given: Any) -> Any:
    """In a mapping, each value has a name to go by in the results."""
    return [_Named(*each) for each in given.items()] if isinstance(given, dict) else given


class StudySettings(Settings):
    question: str | None = None
    scenario: str
    set: dict[str, Any] = Field(default_factory=dict)
    vary: dict[str, Annotated[tuple[Any, ...], BeforeValidator(_with_names), Field(min_length=1)]] = Field(min_length=1)
    scales: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1)] | None = None
    baseline: str | None = None
    threshold: Annotated[Percent, Field(gt=0)] | None = None
    model: str | None = None
    repeat: int = Field(default=1, ge=1)


def sweep_settings(given: Mapping[str, object], threshold: str | float | None, model: str | None) -> StudySettings:
    share = None if threshold is None else share_of(threshold, "--threshold")
    return StudySettings.model_validate(given).model_copy(update={"threshold": share, "model": model})


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]  # of the keys that vary
    scenario: Scenario | None
    problem: str = ""  # where the settings make no scenario
    baseline: Scenario | None = None


@dataclass(frozen=True)
class Study:
    name: str
    keys: list[str]  # the first is plotted across
    points: list[Point]  # scales change fastest, and then seeds
    scales: int
    repeat: int
    _: KW_ONLY
    scenario_name: str
    baseline_name: str = ""
    question: str = ""  # a study's own, which makes its answer use words for keys
    threshold: float | None = None  # on the share that a point adds to the baseline's time
    model: str | None = None  # that the user asked for


def _loaded(source: Scenario | Source, overrides: Mapping[str, Any], repeat: int) -> Scenario:
    scenario = load(source, CommandLineOverrides(deepcopy(overrides)))
    if at_each_size(scenario):
        raise scenario.error(("workload", "size"), "a point is one run; give one size, and vary workload.size")
    return _loaded(source, {**overrides, "seed": scenario.settings.seed + repeat}, 0) if repeat else scenario


def study_of(
    name: str, settings: StudySettings, source: Scenario | Source, baseline: Scenario | Source | None
) -> Study:
    """Load every point of a sweep. Raises `InputError` only if no point is a valid scenario."""
    scales = [{"scale.bytes": factor} for factor in settings.scales or ()] or [{}]
    count = prod(map(len, settings.vary.values())) * len(scales) * settings.repeat
    if count > MAX_POINTS:
        raise InputError(f"{name}: this makes {count:,} runs, and the most is {MAX_POINTS:,}; vary less")
    if settings.repeat > 1 and "seed" in settings.vary:
        raise InputError(f"{name}: repeat varies the seed too; keep one of them")
    if settings.threshold and baseline is None:
        raise InputError(f"{name}: a threshold is a slowdown against a baseline; name one")
    model = model_named(settings.model).key if settings.model else None
    points = []
    baselines: dict[str, Scenario] = {}
    for chosen, repeat, scale in product(product(*settings.vary.values()), range(settings.repeat), scales):
        given = dict(zip(settings.vary, chosen, strict=True))
        values = {key: each.name if isinstance(each, _Named) else each for key, each in given.items()}
        changed = settings.set | {key: each.value if isinstance(each, _Named) else each for key, each in given.items()}
        try:
            scenario = _loaded(source, changed | scale, repeat)
            shown = values | scale | ({"seed": scenario.settings.seed} if settings.repeat > 1 else {})
            scenario = replace(scenario, label=", ".join(f"{key} = {value_text(each)}" for key, each in shown.items()))
            shared = {k: v for k, v in changed.items() if k.split(".")[0] in _SHARED_WITH_BASELINE}
            key = repr((shared, repeat))
            if baseline and key not in baselines:
                baselines[key] = _loaded(baseline, shared, repeat)
            points.append(Point(values, scenario, baseline=baselines[key] if baseline else None))
        except StepwireError as error:
            points.append(Point(values, None, str(error)))
    if not any(point.scenario for point in points):
        raise InputError(_located(points[0]))
    return Study(
        name,
        list(settings.vary),
        points,
        len(scales),
        settings.repeat,
        scenario_name=next(point.scenario.name for point in points if point.scenario),
        baseline_name=next((each.name for each in baselines.values()), ""),
        question=settings.question or "",
        threshold=settings.threshold,
        model=model,
    )


def _located(point: Point) -> str:
    return f"at {', '.join(f'{key} = {value}' for key, value in point.values.items())}:\n{point.problem}"


def load_study(source: str, model: str | None = None) -> Study:
    """Load a study file or a bundled study. Every point must be a valid scenario."""
    path = Path(source) if Path(source).is_file() else studies().get(source)
    if path is None:
        raise InputError(f"{source}: there is no such file or study; {suggest(source, studies())}")
    document = read(path)
    try:
        settings = StudySettings.model_validate(document.data)
    except ValidationError as failure:
        raise input_error(document, failure) from None
    settings = settings.model_copy(update={"model": model or settings.model})
    named = {"scenario": settings.scenario, "baseline": settings.baseline}
    beside = {key: str(path.parent / name) for key, name in named.items() if name and (path.parent / name).is_file()}
    try:
        study = study_of(
            path.stem, settings, beside.get("scenario", settings.scenario), beside.get("baseline", settings.baseline)
        )
    except InputError as error:
        raise document.error(("vary",), str(error)) from None
    for point in study.points:
        if point.problem:
            raise document.error(("vary",), _located(point))
    return study


def bundled_questions() -> dict[str, str]:
    return {name: read(path).data["question"] for name, path in studies().items()}
