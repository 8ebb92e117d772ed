"""The scenario file that an import makes."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from stepwire.errors import InputError
from stepwire.testbed.predict.loading.loader import load
from stepwire.testbed.scenario.parsing.document import MAX_BYTES
from stepwire.testbed.scenario.scenario import Scenario


def checked(data: Mapping[str, Any]) -> Scenario:
    try:
        return load(data)
    except InputError as error:
        raise InputError(f"the files make a scenario that stepwire cannot take:\n{error}") from None


def scenario_text(data: Mapping[str, Any], title: str, notes: Sequence[str]) -> str:
    """The scenario as YAML, with the import's assumptions as comments, and one line for each link, step or flow."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in (title, *notes))
    lines = [
        each for line in printable for each in textwrap.wrap(line, 118, initial_indent="# ", subsequent_indent="#   ")
    ]
    lines.append("version: 1")
    for section, settings in data.items():
        lines.append(f"{section}:")
        for key, value in settings.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                lines += [f"  {key}:", *(f"    - {_inline(item)}" for item in value)]
            else:
                lines.append(f"  {_inline({key: value})[1:-1]}")
    text = "\n".join(lines) + "\n"
    if len(text.encode()) > MAX_BYTES:
        raise InputError(f"the scenario would be over {MAX_BYTES >> 20} MiB; import fewer flows, links or layers")
    checked(data)
    return text


def _inline(value: Mapping[str, Any]) -> str:
    return yaml.dump(value, Dumper=yaml.SafeDumper, default_flow_style=True, sort_keys=False, width=2**30).strip()
