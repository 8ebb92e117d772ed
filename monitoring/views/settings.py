"""Scenario keys as tables and legends show them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

_UNSAID = ("fabric", "workload", "transport", "site", "parallel")
_WORDS = {
    "nic": "NIC",
    "nccl": "NCCL",
    "gpu": "GPU",
    "gpus": "GPUs",
    "ecn": "ECN",
    "pfc": "PFC",
    "mtu": "MTU",
    "ocs": "circuit",
    "dims": "dimension",
    "dp": "data parallelism",
    "tp": "tensor parallelism",
    "pp": "pipeline parallelism",
    "cp": "context parallelism",
    "ep": "expert parallelism",
    "etp": "experts' tensor parallelism",
}
_HYPHENATED = ("long_haul", "scale_up", "micro_batch", "micro_batches")


def key_words(key: str) -> str:
    """
    >>> [key_words(key) for key in ("fabric.nic.rate", "fabric.long_haul.distance", "fabric.ocs.switch_time", "fabric")]
    ['NIC rate', 'long-haul distance', 'circuit switch time', 'fabric']
    """
    *outer, last = key.split(".")
    parts = [*(part for part in outer if part not in _UNSAID), "circuits" if last == "ocs" else last]
    words = (word for part in parts for word in ([part.replace("_", "-")] if part in _HYPHENATED else part.split("_")))
    return " ".join(_WORDS.get(word, word) for word in words)


def settings_phrase(settings: Mapping[str, object]) -> str:
    """
    >>> settings_phrase({"nccl": "tuned", "workload.placement": ["tp", "dp"]})
    'NCCL = tuned, placement = [tp, dp]'
    """
    texts = (f"[{', '.join(map(str, each))}]" if isinstance(each, list) else each for each in settings.values())
    return ", ".join(f"{key_words(key)} = {text}" for key, text in zip(settings, texts, strict=True))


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


def _group_of(key: str, shared: Collection[str]) -> str:
    """The outermost part of a key that not every scenario has."""
    prefixes = accumulate(key.split("."), lambda outer, part: f"{outer}.{part}")
    return next((each for each in prefixes if not any(f"{other}.".startswith(f"{each}.") for other in shared)), key)


def differing(scenarios: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """The settings that are not the same in all scenarios, with each one's value. The scale is left out.

    A site's settings stand beside those of a whole fabric. Those that only some scenarios have share one row.

    >>> differing([{"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "d": {"e": [3, 4], "f": 5}}}])
    {'a.c': ['2', '–'], 'a.d': ['–', 'e: 3, 4; f: 5']}
    """
    each = []
    for scenario in scenarios:
        leaves = sorted(_leaves(scenario), key=lambda leaf: not leaf[0].startswith("fabric.site."))
        each.append(
            {key.replace("fabric.site.", "fabric."): value for key, value in leaves if not key.startswith("scale.")}
        )
    keys = dict.fromkeys(key for settings in each for key in settings)
    shared = [key for key in keys if all(key in settings for settings in each)]
    groups: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        is_varied = len({settings[key] for settings in each if key in settings}) > 1
        if is_varied or key not in shared:
            groups[key if is_varied else _group_of(key, shared)].append(key)

    def cell(group: str, settings: Mapping[str, str]) -> str:
        own = (key for key in groups[group] if key in settings)
        return (
            "; ".join(settings[key] if key == group else f"{key[len(group) + 1 :]}: {settings[key]}" for key in own)
            or "–"
        )

    return {group: [cell(group, settings) for settings in each] for group in groups}
