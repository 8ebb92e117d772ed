"""Reads a scenario into validated settings. Nothing is built, and none of the scenario's code is run."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from stepwire.emulator.transports.settings import named_transport
from stepwire.errors import InputError
from stepwire.settings import suggest
from stepwire.testbed.scenario.examples import examples
from stepwire.testbed.scenario.parsing.document import CommandLineOverrides, Document, read
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.testbed.scenario.parsing.validation_errors import input_error

Source = str | os.PathLike[str] | Mapping[str, Any]


class ParsedScenario(NamedTuple):
    name: str
    settings: ScenarioSettings
    document: Document  # where each setting was written, for error messages


def parse(source: Source, overrides: Mapping[str, Any] | None = None) -> ParsedScenario:
    """Parse a file, a bundled example or a mapping. Raises `InputError` for a wrong key or value."""
    if isinstance(source, Mapping):
        document = Document("scenario", json.loads(json.dumps(dict(source), default=str)))
        return parse_document("scenario", document, Path(), overrides)
    path = Path(source)
    if not path.is_file() and str(source) in examples():
        # An example names no file, so any path in it was set by the user.
        return parse_document(str(source), read(examples()[str(source)]), Path(), overrides)
    if not path.exists():
        raise InputError(f"{source}: there is no such file or example; {suggest(source, examples())}")
    return parse_document(path.stem, read(path), path.parent, overrides)


def _as_mappings(transport: Any, path: str) -> Any:
    """So that a key can be set inside what was given by its name."""
    transport = named_transport(transport)
    if path.startswith("transport.dcqcn.") and isinstance(transport, dict) and isinstance(transport.get("dcqcn"), str):
        return transport | {"dcqcn": {"like": transport["dcqcn"]}}
    return transport


def parse_document(
    name: str, document: Document, folder: Path, overrides: Mapping[str, Any] | None = None
) -> ParsedScenario:
    """Paths in the document are relative to `folder`."""
    if not isinstance(document.data, dict):
        raise document.error((), "a scenario needs a fabric and a workload; `stepwire examples` shows some")
    for path, value in (overrides or {}).items():
        if path.startswith("transport.") and "transport" in document.data:
            document.data["transport"] = _as_mappings(document.data["transport"], path)
        document.override(path, value, "--set" if isinstance(overrides, CommandLineOverrides) else "overrides")
    try:
        settings = ScenarioSettings.model_validate(document.data, context={"folder": folder})
    except ValidationError as failure:
        raise input_error(document, failure) from None
    return ParsedScenario(name, settings, document)
