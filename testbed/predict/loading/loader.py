"""`load`: parse a scenario, and then build it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwire.testbed.predict.loading.build import build
from stepwire.testbed.scenario.parsing.document import Document, parse_yaml
from stepwire.testbed.scenario.parsing.parser import ParsedScenario, Source, parse, parse_document
from stepwire.testbed.scenario.scenario import Scenario


def load(source: Scenario | Source, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read a scenario from a path, an example's name, a mapping or a `Scenario`. Raises `InputError` if it is wrong.

    `overrides` are the command line's `--set`: `{"fabric.nic.rate": "100 Gb/s"}`.
    """
    name, settings, document = parsed(source, overrides)
    return build(settings, name, document)


def parsed(source: Scenario | Source, overrides: Mapping[str, Any] | None = None) -> ParsedScenario:
    if not isinstance(source, Scenario):
        return parse(source, overrides)
    written = Document(source.name, parse_yaml(source.to_yaml(), source.name).data)
    return parse_document(source.name, written, Path(), overrides)


def as_scenario(source: Scenario | Source, fold: bool = False) -> Scenario:
    if isinstance(source, Scenario) and (source.settings.fold or not fold):
        return source
    return load(source, {"fold": True} if fold else None)
