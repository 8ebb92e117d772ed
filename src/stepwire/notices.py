"""Everything that stepwire says beside a result: warnings, doubts, notes and routine choices."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["warning", "doubt", "note", "routine"]
_WARNING = "Warning: "


@dataclass(frozen=True)
class Notice:
    code: str  # names its cause, for code to branch on
    severity: Severity
    key: str  # of the scenario: the one to look at, if there is one
    text: str

    @property
    def sentence(self) -> str:
        """As the lists of text in results have it."""
        return _WARNING + self.text if self.severity == "warning" else self.text

    @classmethod
    def of_sentence(cls, sentence: str) -> "Notice":
        """For a result that stores only text."""
        if sentence.startswith(_WARNING):
            return warning("", sentence.removeprefix(_WARNING))
        return note("", sentence)


def warning(code: str, text: str, key: str = "") -> Notice:
    """Something is probably wrong with the scenario or the machine."""
    return Notice(code, "warning", key, text)


def doubt(code: str, text: str, key: str = "") -> Notice:
    """A known reason why a prediction may be more than 3% from a run."""
    return Notice(code, "doubt", key, text)


def note(code: str, text: str, key: str = "") -> Notice:
    """Something that a reader of the numbers should know."""
    return Notice(code, "note", key, text)


def routine(code: str, text: str, key: str = "") -> Notice:
    """An ordinary choice, which the terminal shows only with --verbose."""
    return Notice(code, "routine", key, text)


def by_severity(notices: Iterable[Notice]) -> list[Notice]:
    """Warnings first, and routine choices last."""
    return sorted(notices, key=lambda notice: get_args(Severity).index(notice.severity))


def doubts_in(notices: Iterable[Notice]) -> list[str]:
    return [notice.sentence for notice in notices if notice.severity == "doubt"]


def notes_in(notices: Iterable[Notice]) -> list[str]:
    """What results list under `notes`: all but the doubts."""
    return [notice.sentence for notice in notices if notice.severity != "doubt"]
