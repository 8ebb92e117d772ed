"""Scenario keys as tables and legends show them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def key_titles(keys: Sequence[str]) -> dict[str, str]:
    """Each dotted key's shortest ending that no other key has.

    >>> list(key_titles(["fabric.nic.rate", "fabric.scale_up.rate", "workload.size"]).values())
    ['nic.rate', 'scale_up.rate', 'size']
    """

    def title(key: str) -> str:
        parts = key.split(".")
        endings = (".".join(parts[start:]) for start in reversed(range(len(parts))) if not parts[start].isdecimal())
        others = [f".{other}" for other in keys if other != key]
        return next((each for each in endings if not any(other.endswith(f".{each}") for other in others)), key)

    return {key: title(key) for key in keys}


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(each, dict) for each in value)):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, f"{key}.{name}" if key else str(name))
    else:
        yield key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def differing(scenarios: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """The settings that are not the same in all scenarios, with each one's value. The scale is left out.

    >>> differing([{"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "d": [3, 4]}}])
    {'a.c': ['2', '–'], 'a.d': ['–', '3, 4']}
    """
    each = [dict(_leaves(scenario)) for scenario in scenarios]
    keys = dict.fromkeys(key for settings in each for key in settings if not key.startswith("scale."))
    columns = {key: [settings.get(key, "–") for settings in each] for key in keys}
    return {key: values for key, values in columns.items() if len(set(values)) > 1}
