"""Turns pydantic's errors into messages in the scenario's terms, each with its place and its fix."""

import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stepwire.errors import InputError, SettingError
from stepwire.settings import suggest
from stepwire.testbed.scenario.parsing.document import Document, Key

_SHOWN = 8
_UNION_TAGS = ("<one>", "<several>", "<word>", "<number>", "<tcp>", "<roce>", "<uec>")
_RAIL = "{kind: rail, servers: 4, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}"
_KINDS = {"events": "event", "each_site": "site"}
_EXAMPLES = {
    "fabric": _RAIL,
    "site": _RAIL,
    "each_site": f"[{_RAIL}, ...]",
    "long_haul": "{distance: 400 km, transceiver: 400ZR+, wavelengths: 2}",
    "distance": "400 km",
    "dims": "[{shape: switch, size: 4, rate: 800 Gb/s, delay: 350 ns}]",
    "events": "[{kind: cut, at: 10 ms, detour: 600 km}]",
    "workload": "{kind: collective, op: all_reduce, size: 1 GiB}",
    "nic": "{rate: 400 Gb/s, delay: 1 us}",
    "ocs": "{ports_per_gpu: 2, switch_time: 25 ms, policy: on-demand}",
    "rate": "400 Gb/s",
    "delay": "1 us",
    "size": "1 GiB",
    "flows": "[{src: 0, dst: 1, size: 200 MB, start: 0 s}]",
    "op": "all_reduce",
    "model": "llama-3.1-8b",
}
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "a name",
    "tuple": "a list, like [a, b]",
    "model": "a mapping, like {key: value}",
    "dict": "a mapping, like {key: value}",
}
_BOUNDS = {"ge": "{} or more", "gt": "more than {}", "le": "{} or less"}


def _key(data: Any, location: Key) -> Key:
    """The scenario key for pydantic's error location, without the union tags that pydantic inserts."""
    key: list[str | int] = []
    just_entered = False
    for part in location:
        if part not in _UNION_TAGS:
            if just_entered and isinstance(data, dict) and data.get("kind") == part:
                just_entered = False
                continue
            key.append(part)
            try:
                data = data[part]
                just_entered = True
            except (LookupError, TypeError):
                data = None
    return tuple(key)


def _explain(error: ErrorDetails, key: Key) -> tuple[Key, str]:
    kind = error["type"]
    context = error.get("ctx", {})
    given = error["input"]
    shown = f'"{given}"' if isinstance(given, str | int | float) else "this"
    if given is None:
        shown = "nothing"
    cause = context.get("error")
    if isinstance(cause, Exception):
        return key + (cause.key if isinstance(cause, SettingError) else ()), str(cause)
    if kind == "missing":
        example = _EXAMPLES.get(str(key[-1]))
        return key, "missing; add it" + (f", like {key[-1]}: {example}" if example else "")
    section = next((part for part in reversed(key) if isinstance(part, str)), "")
    if kind == "union_tag_not_found" or (kind == "union_tag_invalid" and given.get("kind") is None):
        return (*key, "kind"), f"missing; write it like {section}: {_EXAMPLES[section]}"
    if kind == "union_tag_invalid":
        kinds = re.findall(r"'(.*?)'", context["expected_tags"])
        return (
            *key,
            "kind",
        ), f'"{context["tag"]}" is not a kind of {_KINDS.get(section, section)}; {suggest(context["tag"], kinds)}'
    if kind == "literal_error":
        return key, f"{shown} is not a choice here; " + suggest(given, re.findall(r"'(.*?)'", context["expected"]))
    if kind.endswith("too_short"):
        return key, "it is empty; give at least one"
    for bound, words in _BOUNDS.items():
        if bound in context:
            return key, f"{shown} is out of range; give {words.format(context[bound])}"
    wanted = _WANTED.get(kind.partition("_")[0])
    return key, f"found {shown}; give {wanted}" if wanted else error["msg"]


def input_error(document: Document, failure: ValidationError) -> InputError:
    problems = [_explain(error, _key(document.data, error["loc"])) for error in failure.errors()]
    # A list whose items are wrong is also reported as too short.
    parents = {key[:length] for key, _ in problems for length in range(len(key))}
    lines = [document.message(key, problem) for key, problem in problems if key not in parents]
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return InputError("\n".join(lines[:_SHOWN] + more))
