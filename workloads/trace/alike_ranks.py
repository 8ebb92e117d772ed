"""Lets a few recorded ranks stand for all, where the job repeats them at even steps."""

from collections.abc import Collection, Iterable, Sequence

from stepwire.workloads.trace.trace import Members


def tiled(pattern: Sequence[int], ranks: Iterable[int]) -> Members | None:
    """The ranks, as shifted copies of one group. None if they cannot be cut up in that way.

    >>> tiled([5, 7], range(8)), tiled([0, 1, 2], range(4))
    (((0, 2), (1, 3), (4, 6), (5, 7)), None)
    """
    least = min(pattern)
    left = set(ranks)
    groups = []
    for first in sorted(left):
        if first in left:
            group = tuple(first + rank - least for rank in pattern)
            if not left.issuperset(group):
                return None
            left.difference_update(group)
            groups.append(group)
    return tuple(groups)


class AlikeRanks:
    def __init__(self, recorded: Sequence[int], ranks: int) -> None:
        """Raises `ValueError` unless the job is copies of the recorded ranks."""
        copies = tiled(recorded, range(ranks))
        if copies is None:
            listed = ", ".join(map(str, recorded[:16]))
            raise ValueError(f"a job of {ranks:,} ranks cannot be made of copies of ranks {listed}")
        self._is_whole = len(copies) == 1
        self.of = dict(zip(recorded, zip(*copies, strict=True), strict=True))  # each recorded rank's kind

    def groups(self, op: str, members: Sequence[int], recorded: Collection[int]) -> Members:
        """Every group that makes a call, which these recorded ranks made with these members."""
        if self._is_whole:
            return (tuple(members),)
        if op == "send" and len(recorded) == 2:
            return tuple(zip(self.of[members[0]], self.of[members[1]], strict=True))
        groups = tiled(members, (rank for each in recorded for rank in self.of[each]))
        if groups is None:
            listed = ", ".join(map(str, members[:8])) + (", ..." if len(members) > 8 else "")
            raise ValueError(f"its {op} on ranks {listed} does not repeat evenly across the job")
        return groups
