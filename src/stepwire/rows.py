"""Results as rows."""

from collections.abc import Iterable, Mapping
from typing import Generic, Self, TypeVar

_Summary = TypeVar("_Summary")


class Rows(list[dict[str, object]], Generic[_Summary]):
    """Flat mappings, which `pandas.DataFrame` takes as they are. `summary` is what the command's `--json` prints."""

    def __init__(self, rows: Iterable[Mapping[str, object]], summary: _Summary) -> None:
        super().__init__(map(dict, rows))
        self.summary = summary

    @property
    def rows(self) -> Self:
        """Itself, so that every result that has rows has them under this name."""
        return self
