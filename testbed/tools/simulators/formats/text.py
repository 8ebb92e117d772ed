"""Reads other tools' text files as people save and paste them. Every error names the file and the line."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from functools import cached_property
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.tabular import parse_table, read_text

MAX_BYTES = 256 * 2**20
_LARGEST = 2**62
# What mpirun, srun, spdlog and CI logs put before each line.
_PREFIX = re.compile(
    r"(?:\s*(?:\[[^\]]*\](?:<std(?:out|err)>)?:?"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*|\d+:(?=\s)|(?:INFO|DEBUG):?(?=\s)))+"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_prefix(line: str) -> str:
    match = _PREFIX.match(line)
    return line[match.end() :] if match else line


def words_of(line: str) -> list[str]:
    """Split at blanks and semicolons, with decimal commas; or at commas, where they part the values.

    >>> words_of("[rank0] 0;1;100Gbps;0,001ms"), words_of('0,1,"2",3.5,,')
    (['0', '1', '100Gbps', '0.001ms'], ['0', '1', '2', '3.5'])
    """
    line = without_prefix(line).partition("#")[0].replace('"', "").strip()
    if re.search(r",\s|,$|,[^\s;]*,|[^\d],|,[^\d]", line):
        return line.replace(",", " ").split()
    return line.replace(";", " ").replace(",", ".").split()


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.text = _COLOUR.sub("", read_text(path, MAX_BYTES))
        except ValueError as error:
            raise InputError(str(error)) from None
        if not self.text.strip():
            raise self.error(1, "the file is empty; the program that wrote it may have hung")

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}:{line}: {problem}")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.rstrip().split("\n")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each line that has any words, as its number and its words."""
        return ((number, words) for number, line in enumerate(self.lines, 1) if (words := words_of(line)))

    def table(self, *needed: str) -> list[tuple[int, dict[str, str]]]:
        try:
            return parse_table(self.path, "\n".join(map(without_prefix, self.lines)), needed)
        except ValueError as error:
            raise InputError(str(error)) from None

    def json(self) -> Any:
        def once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            mapping = dict(pairs)
            if len(mapping) < len(pairs):
                keys = [key for key, _ in pairs]
                key = next(key for key in keys if keys.count(key) > 1)
                raise self.error(self.line_of(key), f'"{key}" is given twice; keep one')
            return mapping

        try:
            return json.loads(self.text, object_pairs_hook=once)
        except json.JSONDecodeError as error:
            raise self.error(error.lineno, f"not valid JSON ({error.msg}); is the file whole?") from None
        except (RecursionError, ValueError):
            raise self.error(1, "the JSON is nested too deeply, or has a number too long; flatten it") from None

    def line_of(self, word: str) -> int:
        return self.text.count("\n", 0, max(self.text.find(word), 0)) + 1

    def _decimal(self, line: int, word: object, what: str) -> Decimal:
        try:
            value = Decimal(str(word))
            if 0 <= value < _LARGEST:
                return value
        except InvalidOperation:
            pass
        raise self.error(line, f'{what} is "{str(word)[:40]}"; it must be a number, 0 or more')

    def number(self, line: int, word: object, what: str, positive: bool = False) -> float:
        value = float(self._decimal(line, word, what))
        if value < 1e-18 and positive:
            raise self.error(line, f'{what} is "{word}"; it must be more than 0')
        return value

    def whole(self, line: int, word: object, what: str, least: int = 0) -> int:
        value = self._decimal(line, word, what)
        if value < least or value != int(value):
            raise self.error(line, f'{what} is "{word}"; it must be a whole number, {least} or more')
        return int(value)
