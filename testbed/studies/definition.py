"""A study's file, and the scenarios that it stands for."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from stepwire.errors import InputError
from stepwire.settings import Settings, suggest
from stepwire.testbed.examples import studies
from stepwire.testbed.scenario.document import read
from stepwire.testbed.scenario.loader import Scenario, load
from stepwire.testbed.scenario.problems import input_error

_MAX_POINTS = 1000


class StudySettings(Settings):
    scenario: str
    set: dict[str, Any] = Field(default_factory=dict)
    vary: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(min_length=1)
    scales: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1)] | None = None


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]  # of the keys that vary
    scenario: Scenario


@dataclass(frozen=True)
class Study:
    name: str
    keys: list[str]  # the first is plotted across
    points: list[Point]  # those that differ only in their scale are neighbours
    scales: int


def load_study(source: str) -> Study:
    """Every point is checked before any runs."""
    path = Path(source) if Path(source).is_file() else studies().get(source)
    if path is None:
        raise InputError(f"{source}: there is no such file or study; {suggest(source, studies())}")
    document = read(path)
    try:
        settings = StudySettings.model_validate(document.data)
    except ValidationError as failure:
        raise input_error(document, failure) from None
    if (count := prod(map(len, settings.vary.values())) * len(settings.scales or [0])) > _MAX_POINTS:
        raise document.error(("vary",), f"this makes {count:,} runs, and the most is {_MAX_POINTS:,}; vary less")
    scenario = beside if (beside := path.parent / settings.scenario).is_file() else settings.scenario
    scales, points = [{"scale.bytes": factor} for factor in settings.scales or ()] or [{}], []
    for *chosen, scale in product(*settings.vary.values(), scales):
        values = dict(zip(settings.vary, chosen, strict=True))
        try:
            points.append(Point(values, load(scenario, deepcopy(settings.set | values | scale))))
        except InputError as error:
            where = ", ".join(f"{key} = {value}" for key, value in values.items())
            raise document.error(("vary",), f"at {where}:\n{error}") from None
    return Study(path.stem, list(settings.vary), points, len(scales))
