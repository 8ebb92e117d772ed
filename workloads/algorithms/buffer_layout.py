"""Rearranges a buffer so that whatever an algorithm sends at once lies in one span."""

from collections.abc import Sequence

import numpy as np

from stepwire.workloads.plan.schedule import Call, Span


class Layout:
    """A buffer cut into parts. Each part holds an equal share of every position's piece, in that part's own order."""

    def __init__(self, call: Call, orders: Sequence[Sequence[int]]) -> None:
        self._ranks = call.ranks
        parts = len(orders)
        starts, stops = np.array([call.piece(position) for position in range(call.ranks)]).T
        order = np.array(orders)
        part = np.arange(parts)[:, None]
        lengths = (stops - starts)[order]
        self._starts = (starts[order] + lengths * part // parts).ravel()
        self._stops = (starts[order] + lengths * (part + 1) // parts).ravel()
        self._offsets: list[int] = [0, *np.cumsum(self._stops - self._starts).tolist()]

    def offset(self, part: int, place: int) -> int:
        """Where the share of the position at this place in the part's order begins."""
        return self._offsets[part * self._ranks + place]

    def spans(self) -> list[Span]:
        return list(zip(self._starts.tolist(), self._stops.tolist(), strict=True))
