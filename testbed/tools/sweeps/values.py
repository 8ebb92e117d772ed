"""The values of one `--vary KEY=VALUES`: a list, whose items may be ranges."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from stepwire import units
from stepwire.errors import InputError
from stepwire.testbed.scenario.parsing.document import parse_yaml

MAX_POINTS = 1000
Vary = Mapping[str, str | Iterable[Any]]
_QUANTITY = r"(\d+(?:\.\d+)?) *([^\d\s.:][^.:]*?)?"
_RANGE = re.compile(rf"{_QUANTITY} *\.\. *{_QUANTITY}(?: *: *([x*+]?) *{_QUANTITY})?")
_KINDS: Sequence[tuple[Callable[[object], float], Callable[[Any], str]]] = (
    (units.parse_size, lambda size: units.format_size(round(size), exact=True)),
    (units.parse_rate, partial(units.format_rate, exact=True)),
    (units.parse_time, partial(units.format_time, exact=True)),
    (units.parse_distance, "{:g} km".format),
)


def _in_one_unit(given: Sequence[tuple[str, str | None]]) -> tuple[list[Decimal], Callable[[Decimal], str]]:
    named = {unit for _, unit in given if unit}
    if len(named) <= 1:
        unit = "".join(f" {each}" for each in named)
        return [Decimal(number) for number, _ in given], lambda value: f"{value.normalize():f}{unit}"
    for read, show in _KINDS:
        with suppress(ValueError):
            values = [Decimal(repr(read(f"{number} {unit or ''}"))) for number, unit in given]
            return values, lambda value, show=show: show(float(value))
    raise ValueError("its units do not go together")


def _range(text: str) -> list[str]:
    """
    >>> _range("1..3"), _range("0ms..50ms:25"), _range("256MiB..1GiB:x2")
    (['1', '2', '3'], ['0 ms', '25 ms', '50 ms'], ['256 MiB', '512 MiB', '1 GiB'])
    """
    if (match := _RANGE.fullmatch(text)) is None:
        raise ValueError("it is not a range")
    times = match[5] in ("x", "*")
    ends = [(match[1], match[2]), (match[3], match[4])]
    if not match[6] and (match[2] or match[4]):
        raise ValueError("it needs a step")
    (value, last, *steps), show = _in_one_unit(ends if times else [*ends, (match[6] or "1", match[7])])
    values: list[str] = []
    step = Decimal(match[6]) if times else steps[0]
    while value <= last and len(values) <= MAX_POINTS:
        values.append(show(value))
        value = value * step if times else value + step
    if not 0 < len(values) <= MAX_POINTS:
        raise ValueError(f"it must rise, in at most {MAX_POINTS:,} steps")
    return values


def _listed(key: str, text: str) -> list[Any]:
    values: list[Any] = []
    for item in parse_yaml(f"[{text}]", f"--vary {key}").data:
        try:
            values += _range(item) if isinstance(item, str) and re.match(r"\d.*\.\.", item) else [item]
        except ValueError as error:
            fix = "write it like 1..8, 0ms..50ms:10ms or 1MB..1GB:x2"
            raise InputError(f'--vary {key}: "{item}": {error}; {fix}') from None
    return values


def varied(options: Sequence[str]) -> dict[str, list[Any]]:
    vary: dict[str, list[Any]] = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        if not (key and text) or key in vary:
            raise InputError(f'--vary: "{option}" is not a new KEY=VALUES; write it like --vary workload.size=1GB,2GB')
        vary[key] = _listed(key, text)
    return vary


def listed_values(vary: Vary) -> dict[str, list[Any]]:
    """Text is read as on the command line. NumPy's numbers become Python's."""
    values = {
        key: _listed(key, given)
        if isinstance(given, str)
        else [each.item() if isinstance(each, np.generic) else each for each in given]
        for key, given in vary.items()
    }
    for key, each in values.items():
        if not each:
            raise InputError(f"vary: {key} has no values; give one or more")
    return values


def plain(value: Any) -> Any:
    """A number that came as text, as a number.

    >>> plain("8"), plain("1.5"), plain("8 GB")
    (8, 1.5, '8 GB')
    """
    return json.loads(value) if isinstance(value, str) and re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", value) else value


def magnitude(value: Any) -> float | None:
    """A number's or a quantity's size in its base unit, or None for anything else."""
    for read in (float, *(read for read, _ in _KINDS), units.parse_percent):
        with suppress(ValueError, TypeError):
            return read(value)
    return None


def value_text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {value_text(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value)
