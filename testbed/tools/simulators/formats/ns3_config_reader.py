"""Reads the values in HPCC's configuration file, and remembers which keys were never asked for."""

import re

from stepwire import units
from stepwire.testbed.tools.simulators.formats.ns3 import config_entries
from stepwire.testbed.tools.simulators.formats.text import TextFile


class ConfigReader:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._entries = config_entries(file)
        self.unread = set(self._entries)

    def has(self, key: str) -> bool:
        return key in self._entries

    def words(self, key: str) -> tuple[int, list[str]]:
        self.unread.discard(key)
        line, text = self._entries[key]
        return line, re.split(r"[\s;,]+", text)

    def number(self, key: str, usual: float) -> float:
        if not self.has(key):
            return usual
        line, words = self.words(key)
        return self._file.number(line, words[0], key)

    def rate_bps(self, key: str) -> float:
        line, words = self.words(key)
        try:
            return units.parse_rate(re.sub(r"(?<=[\d.])$", "bps", "".join(words)))
        except ValueError as error:
            raise self._file.error(line, f"{key}: {error}") from None

    def by_rate(self, key: str) -> dict[float, float]:
        if not self.has(key):
            raise self._file.error(1, f"marking is on, and {key} is missing; add it, or set ENABLE_QCN 0")
        line, (count, *words) = self.words(key)
        if len(words) != 2 * self._file.whole(line, count, f"{key}'s count"):
            raise self._file.error(line, f"{key} should list {count} rates, each with a value; correct the line")
        numbers = [self._file.number(line, word, key) for word in words]
        return dict(zip(numbers[::2], numbers[1::2], strict=True))

    def refuse(self, key: str, problem: str) -> Exception:
        return self._file.error(self._entries[key][0] if self.has(key) else 1, problem)
