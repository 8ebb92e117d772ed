"""`load`: parse a scenario, and then build it."""

from collections.abc import Mapping
from typing import Any

from stepwire.testbed.loading.scenario import Scenario, build
from stepwire.testbed.scenario.parser import Source, parse


def load(source: Source, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read a scenario from a path, a bundled example's name or a mapping. Raises `InputError` if it is wrong.

    `overrides` are the command line's `--set`: `{"fabric.nic.rate": "100 Gb/s"}`.
    """
    name, settings, document = parse(source, overrides)
    return build(settings, name, document)


def as_scenario(source: Scenario | Source) -> Scenario:
    return source if isinstance(source, Scenario) else load(source)
