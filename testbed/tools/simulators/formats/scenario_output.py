"""The files that an import makes: a scenario, and beside it a trace that is too long to spell out."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from stepwire.errors import InputError
from stepwire.temporary import temporary_folder
from stepwire.testbed.predict.loading.loader import load
from stepwire.testbed.scenario.parsing.document import MAX_BYTES, MAX_VALUES
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.simulators.formats.trace_steps import as_steps
from stepwire.workloads.trace.trace import Trace
from stepwire.workloads.trace.trace_file import TRACE_FILE, trace_json

_COMMENT_WIDTH = 118


class Imported(NamedTuple):
    settings: Mapping[str, Any]
    trace: Trace | None = None  # the workload, unless the settings have one

    def replaying(self, path: str) -> dict[str, Any]:
        return {**self.settings, "workload": {"kind": "replay", "trace": path}}

    def loaded(self) -> Scenario:
        if self.trace is None:
            return _checked(self.settings)
        with temporary_folder() as folder:
            (folder / TRACE_FILE).write_bytes(trace_json(self.trace))
            return _checked(self.replaying(str(folder)))


def _checked(data: Mapping[str, Any]) -> Scenario:
    try:
        return load(data)
    except InputError as error:
        raise InputError(f"the files make a scenario that stepwire cannot take:\n{error}") from None


def scenario_files(imported: Imported, comments: Sequence[str], output: Path | None) -> tuple[str, dict[Path, bytes]]:
    """The scenario's text, and the files that belong beside it."""
    whole = dict(imported.settings)
    if imported.trace:
        whole["workload"] = as_steps(imported.trace)
    if text := _text(whole, comments):
        _checked(whole)
        return text, {}
    if imported.trace:
        if output is None:
            raise InputError("the workload is too long for a scenario, and needs a file beside it; give --output")
        path = output.with_name(f"{output.stem}.{TRACE_FILE}")
        if text := _text(imported.replaying(path.name), comments):
            imported.loaded()
            return text, {path: trace_json(imported.trace)}
    limits = f"{MAX_BYTES >> 20} MiB or {MAX_VALUES:,} values"
    raise InputError(f"the scenario would be over {limits}; import fewer flows or links")


def _count_values(value: Any) -> int:
    if isinstance(value, dict | list):
        return 1 + sum(map(_count_values, value.values() if isinstance(value, dict) else value))
    return 1


def _text(data: dict[str, Any], comments: Sequence[str]) -> str | None:
    """YAML with one line for each link, step or flow. None if it is too large for a scenario."""
    if _count_values(data) >= MAX_VALUES:
        return None
    lines = []
    for comment in comments:
        printable = "".join(each if each.isprintable() else " " for each in comment)
        lines += textwrap.wrap(printable, _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ")
    lines.append("version: 1")
    for section, settings in data.items():
        if not isinstance(settings, dict):
            lines.append(_inline({section: settings})[1:-1])
            continue
        lines.append(f"{section}:")
        for key, value in settings.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                lines += [f"  {key}:", *(f"    - {_inline(item)}" for item in value)]
            else:
                lines.append(f"  {_inline({key: value})[1:-1]}")
    text = "\n".join(lines) + "\n"
    return text if len(text.encode()) <= MAX_BYTES else None


def _inline(value: Mapping[str, Any]) -> str:
    return yaml.dump(value, Dumper=yaml.SafeDumper, default_flow_style=True, sort_keys=False, width=2**30).strip()
