"""Reads tables as people save them: any common encoding and separator, decimal commas, a title above the header."""

import csv
import re
from collections.abc import Collection, Iterator
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_MAX_BYTES = 16 * 2**20
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_bytes(path: Path, max_bytes: int = _MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror}); check its path") from None
    if len(data) > max_bytes:
        raise ValueError(f"{path} is over {max_bytes >> 20} MiB; keep only the rows that are needed")
    return data


def read_text(path: Path, max_bytes: int = _MAX_BYTES) -> str:
    """A file's text, with line ends normalised."""
    return decoded(read_bytes(path, max_bytes)).replace("\r\n", "\n").replace("\r", "\n")


def decoded(data: bytes) -> str:
    """The first of these encodings that is valid for the whole file.

    The library is shown one byte and no threshold, because its judgement of text takes some UTF-8 for cp1252.

    >>> decoded("1 µs".encode("cp1252")), decoded("1 µs".encode("utf-16")), decoded("\\x1b[0m 2 × 4".encode())
    ('1 µs', '1 µs', '\\x1b[0m 2 × 4')
    """
    return str(
        from_bytes(
            data, steps=1, chunk_size=1, threshold=inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
    )


def column_name(cell: str) -> str:
    """
    >>> column_name(" Forward (ms)")
    'forward_ms'
    """
    return "_".join(re.findall(r"[a-z0-9]+", cell.lower()))


def with_decimal_point(cell: str, separator: str) -> str:
    """Raises `ValueError` for a comma that may mark thousands. Where semicolons part the cells, it never does.

    >>> with_decimal_point("1,25", ","), with_decimal_point("0,250", ","), with_decimal_point("1,250", ";")
    ('1.25', '0.250', '1.250')
    """
    if separator != ";" and _THOUSANDS_OR_DECIMALS.fullmatch(cell):
        either = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
        raise ValueError(f'"{cell}" could be {either}; write numbers with a decimal point and no separators')
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def cells_of(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def read_table(path: Path, needed: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row with its line number, by its columns' names in lower case. Raises `ValueError` with the place."""
    return parse_table(path, read_text(path), needed)


def _records(path: Path, lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. A quoted cell may go on over further lines."""

    def continued(number: int, line: str) -> Iterator[str]:
        yield f"{line}\n"
        yield from (f"{more}\n" for _, more in lines)
        raise ValueError(f"{path}:{number}: a quotation mark is never closed; close it")

    for number, line in lines:
        if not line.lstrip().startswith("#"):
            cells = next(csv.reader(continued(number, line), delimiter=separator, skipinitialspace=True))
            yield number, [cell.strip() for cell in cells]


def parse_table(path: Path, text: str, needed: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    lines = list(enumerate(text.split("\n"), 1))
    try:
        headers = ((n, each, list(map(column_name, cells_of(line, each)))) for n, line in lines for each in ",;\t|")
        found = next((header for header in headers if set(needed) <= set(header[2])), None)
        if found is None:
            raise ValueError(f"{path}: no line is a header with the columns {', '.join(needed)}; add one")
        first, separator, names = found
        listed = list(_records(path, iter(lines[first:]), separator))
    except csv.Error as error:
        raise ValueError(f"{path} is not a table ({error}); save it as CSV") from None
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise ValueError(f"{path}:{first}: two columns are named {twice}; keep one")
    rows = []
    width = max(index for index, name in enumerate(names) if name) + 1
    for number, cells in listed:
        if any(cells) and list(map(column_name, cells)) != names:
            if len(cells) < width or any(cells[len(names) :]):
                raise ValueError(f"{path}:{number}: {len(cells)} values stand under {width} columns; correct the row")
            try:
                row = {name: with_decimal_point(cell, separator) for name, cell in zip(names, cells, strict=False)}
            except ValueError as error:
                raise ValueError(f"{path}:{number}: {error}") from None
            rows.append((number, {name: cell for name, cell in row.items() if name and cell}))
    return rows
