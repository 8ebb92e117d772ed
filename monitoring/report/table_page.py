"""The page of a sweep, a search, a comparison or a list of sizes: its answer, its plots and one table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stepwire.monitoring.report.drawing import Plot
from stepwire.monitoring.report.filling import fill


@dataclass(frozen=True, kw_only=True)
class TablePage:
    name: str
    verdict: str = ""
    question: str = ""
    lead: Sequence[str]
    basis: Sequence[str] = ()  # what the answer rests on
    see: Sequence[tuple[str, str]] = ()  # other pages' titles and addresses
    plots: Sequence[Plot]
    caption: str  # of the table
    rows: Sequence[Sequence[str]]  # with the titles first
    marked: Collection[int] = ()  # rows, counted after the titles
    folders: Sequence[str | None] = ()  # of each row's run
    notes: Sequence[str] = ()

    def html(self) -> str:
        return fill("table.html.jinja", page=self)
