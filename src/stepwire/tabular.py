"""Reads tables as people save them: any common encoding and separator, decimal commas, a title above the header."""

import codecs
import csv
import re
from collections.abc import Collection
from pathlib import Path

_MAX_BYTES = 16 * 2**20
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"{path} is over {_MAX_BYTES >> 20} MiB; keep only the rows that are needed")
        data = path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror}); check its path") from None
    try:
        return data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeError:
        return data.decode("latin-1")


def _name(cell: str) -> str:
    """
    >>> _name(" Forward (ms)")
    'forward_ms'
    """
    return "_".join(re.findall(r"[a-z0-9]+", cell.lower()))


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def read_table(path: Path, needed: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row with its line number, by its columns' names in lower case. Raises `ValueError` with the place."""
    lines = list(enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1))
    try:
        headers = ((n, each, list(map(_name, _cells(line, each)))) for n, line in lines for each in ",;\t|")
        found = next((header for header in headers if set(needed) <= set(header[2])), None)
        if found is None:
            raise ValueError(f"{path}: no line is a header with the columns {', '.join(needed)}; add one")
        first, separator, names = found
        listed = [(n, _cells(line, separator)) for n, line in lines[first:] if not line.lstrip().startswith("#")]
    except csv.Error as error:
        raise ValueError(f"{path} is not a table ({error}); save it as CSV") from None
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise ValueError(f"{path}:{first}: two columns are named {twice}; keep one")
    rows, width = [], max(index for index, name in enumerate(names) if name) + 1
    for number, cells in listed:
        if any(cells) and list(map(_name, cells)) != names:
            if len(cells) < width or any(cells[len(names) :]):
                raise ValueError(f"{path}:{number}: {len(cells)} values stand under {width} columns; correct the row")
            pointed = (cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells)
            rows.append((number, {name: cell for name, cell in zip(names, pointed, strict=False) if name and cell}))
    return rows
