"""Reads a trace of flows from a CSV file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepwire.tabular import read_table
from stepwire.units import parse_size, parse_time

MAX_FLOWS = 50_000
# The names that a column may have, each with the unit of a bare number in it.
_SIZES = {
    "size": "B",
    "bytes": "B",
    "size_bytes": "B",
    "size_b": "B",
    "size_kb": "kB",
    "size_mb": "MB",
    "size_gb": "GB",
}
_STARTS = {
    f"{name}{suffix}": unit
    for name in ("start", "time")
    for suffix, unit in (("", "s"), *((f"_{u}", u) for u in ("s", "ms", "us", "ns")))
}


def _quantity(cells: dict[str, str], units: dict[str, str], parse: Callable[[object], float]) -> str | None:
    names = [name for name in units if name in cells]
    if len(names) > 1:
        raise ValueError(f"{names[0]} and {names[1]} both give it; keep one of those columns")
    if not names:
        return None
    text = cells[names[0]]
    text += "" if text[-1].isalpha() else f" {units[names[0]]}"
    try:
        parse(text)
    except ValueError as error:
        raise ValueError(f"{names[0]}: {error}") from None
    return text


def _flow(cells: dict[str, str]) -> dict[str, Any]:
    flow: dict[str, Any] = {}
    for key in ("src", "dst"):
        rank = cells.get(key, "").lower().removeprefix("gpu").removesuffix(".0")
        if not rank.isdecimal():
            raise ValueError(f'{key}: "{cells.get(key, "")}" is not a rank; give a whole number from 0')
        flow[key] = int(rank)
    if (size := _quantity(cells, _SIZES, parse_size)) is None:
        raise ValueError("it has no size; give one, in a column named size or bytes")
    start = _quantity(cells, _STARTS, parse_time) or "0 s"
    if parse_size(size) < 1 or parse_time(start) < 0:
        raise ValueError("a flow has a byte or more, and starts at 0 s or later; correct the row")
    return flow | {"size": size, "start": start} | ({"name": cells["name"]} if "name" in cells else {})


def read_trace(path: Path) -> list[dict[str, Any]]:
    """Each row as a flow's settings. Raises `ValueError` with the place."""
    rows = read_table(path, ("src", "dst"))
    flows = []
    if not 0 < len(rows) <= MAX_FLOWS:
        raise ValueError(f"{path} has {len(rows):,} flows; give 1 to {MAX_FLOWS:,}")
    timed = any(name in _STARTS for _, cells in rows for name in cells)
    for line, cells in rows:
        try:
            if timed and not cells.keys() & _STARTS.keys():
                raise ValueError("it has no start, and other rows do; give one")
            flows.append(_flow(cells))
        except ValueError as error:
            raise ValueError(f"{path}:{line}: {error}") from None
    unread = {name for _, cells in rows for name in cells if "start" in name or "time" in name}
    if unread and not timed:
        raise ValueError(f"{path}: the column {min(unread)} may be the start; name it start_s, start_ms or start_us")
    return flows
