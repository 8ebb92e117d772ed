"""Recursive halving, then doubling (Thakur, Rabenseifner and Gropp, 2005): log2(ranks) rounds for each pass.

A group that is not a power of two first folds its surplus: each of the first odd positions hands its data to
the even one before it, sits out, and gets its result at the end.
"""

from collections.abc import Iterable
from functools import partial

from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, Rounds, Span, Step, Transfer


class _Cube:
    """The largest power of two of the positions, numbered as the corners of a hypercube."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.corners = 1 << (call.ranks.bit_length() - 1)
        self.surplus = call.ranks - self.corners

    def position(self, corner: int) -> int:
        return corner + min(corner, self.surplus)

    def corner(self, position: int) -> int:
        return position // 2 if position < 2 * self.surplus else position - self.surplus

    def folded(self, position: int) -> bool:
        return position < 2 * self.surplus and position % 2 == 1

    def block(self, corner: int, width: int) -> Span:
        """The bytes that belong to the aligned run of `width` corners around this one."""
        first = corner - corner % width
        if self.call.op == "all_reduce":  # nobody owns a piece, so the halves can be even
            return first * self.call.size // self.corners, (first + width) * self.call.size // self.corners
        return self.call.pieces(self.position(first), self.position(first + width))

    def exchanges(self) -> list[tuple[bool, int]]:
        """For each round, whether it reduces, and the distance between partners."""
        widths = [1 << bit for bit in range(self.corners.bit_length() - 1)]
        halving = [(True, w) for w in reversed(widths)]
        doubling = [(False, w) for w in widths]
        return [row for op in self.call.passes for row in (halving if op == "reduce_scatter" else doubling)]

    def partner(self, width: int, position: int) -> Iterable[int]:
        return () if self.folded(position) else (self.position(self.corner(position) ^ width),)

    def share(self, reduce: bool, width: int, position: int) -> Iterable[float]:
        """What a position sends in a round, as a share of an even block. A corner with a surplus has two pieces."""
        corner = self.corner(position) ^ width if reduce else self.corner(position)
        first = corner - corner % width
        return ((self.position(first + width) - self.position(first)) / self.call.ranks * self.corners / width,)

    def handed_in(self, odd: int) -> Span:
        return self.call.piece(odd) if self.call.op == "all_gather" else (0, self.call.size)

    def handed_back(self, odd: int) -> Span:
        return self.call.piece(odd) if self.call.op == "reduce_scatter" else (0, self.call.size)


def steps(call: Call, me: int) -> list[Step]:
    cube = _Cube(call)
    if cube.folded(me):
        return [Step((Transfer(me - 1, cube.handed_in(me)),), (Transfer(me - 1, cube.handed_back(me)),))]
    result = []
    corner = cube.corner(me)
    for reduce, width in cube.exchanges():
        peer = cube.position(corner ^ width)
        mine = cube.block(corner, width)
        theirs = cube.block(corner ^ width, width)
        sent, received = (theirs, mine) if reduce else (mine, theirs)
        result.append(Step((Transfer(peer, sent),), (Transfer(peer, received, reduce),)))
    if cube.folded(me + 1):
        result.insert(0, Step(receives=(Transfer(me + 1, cube.handed_in(me + 1), call.op != "all_gather"),)))
        result.append(Step(sends=(Transfer(me + 1, cube.handed_back(me + 1)),)))
    return result


def rounds(call: Call) -> list[Rounds]:
    cube = _Cube(call)
    uneven = cube.surplus and call.op != "all_reduce"
    result = []
    for reduce, width in cube.exchanges():
        shares = partial(cube.share, reduce, width) if uneven else None
        result.append(Rounds(partial(cube.partner, width), call.size * width / cube.corners, shares=shares))
    if cube.surplus:
        piece = call.size / call.ranks
        in_size = piece if call.op == "all_gather" else call.size
        back_size = piece if call.op == "reduce_scatter" else call.size
        result.insert(0, Rounds(lambda p: (p - 1,) if cube.folded(p) else (), in_size))
        result.append(Rounds(lambda p: (p + 1,) if cube.folded(p + 1) else (), back_size))
    return result


HALVING_DOUBLING = Algorithm(REDUCTIONS, steps, rounds)
