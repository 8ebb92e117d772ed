"""Prints fields, tables and notes. Users' text is never treated as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stepwire.notices import Notice, by_severity

Field = Sequence[str | Text]  # a label, and its value
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_UNFOLDED = Console(width=10_000)  # for tables, whose numbers must not be broken over lines


def fields(rows: Iterable[Field]) -> None:
    """Labels and values. Lines are never folded, so that paths can be copied."""
    rows = list(rows)
    width = max((len(row[0]) for row in rows), default=0)
    for label, *values in rows:
        out.print(Text.assemble(label, " " * (width - len(label) + 2), *values))


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        out.print(f"note: {line}")


def notices(listed: Iterable[Notice], verbose: bool) -> None:
    notes(notice.sentence for notice in by_severity(listed) if verbose or notice.severity != "routine")


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    shown = Table(box=None, pad_edge=False)
    for index, title in enumerate(titles):
        shown.add_column(Text(title), justify="right" if index else "left")
    for row in rows:
        shown.add_row(*map(Text, row))
    _UNFOLDED.print(shown)


def rows_of(titled: Sequence[Sequence[str]]) -> None:
    """A table whose first row is its titles, and a blank line."""
    table(titled[0], titled[1:])
    out.print()
