"""Several rings side by side, each with an equal share of every piece: two-way, or one for each rail."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stepwire.workloads.plan.grid import Grid
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, Rounds, Span, Step, Transfer

Rings = Sequence[Sequence[int]]


def _steps(rings: Rings, call: Call, me: int) -> list[Step]:
    n = call.ranks
    places = [ring.index(me) for ring in rings]

    def share(channel: int, back: int) -> Span:
        """One ring's share of the piece that belongs to the position this far behind."""
        start, stop = call.piece(rings[channel][(places[channel] - back) % n])
        return start + (stop - start) * channel // len(rings), start + (stop - start) * (channel + 1) // len(rings)

    def step(back: int, reduce: bool) -> Step:
        return Step(
            tuple(Transfer(ring[(places[c] + 1) % n], share(c, back)) for c, ring in enumerate(rings)),
            tuple(Transfer(ring[places[c] - 1], share(c, back + 1), reduce) for c, ring in enumerate(rings)),
        )

    # A reduce-scatter starts one piece further back, so that it ends with this position's own piece complete.
    scatter = [step(i + 1, True) for i in range(n - 1)]
    gather = [step(i, False) for i in range(n - 1)]
    return [each for op in call.passes for each in (scatter if op == "reduce_scatter" else gather)]


def _rounds(rings: Rings, call: Call) -> list[Rounds]:
    nexts = [dict(zip(ring, [*ring[1:], ring[0]], strict=True)) for ring in rings]
    count = len(call.passes) * (call.ranks - 1)
    return [Rounds(lambda position: [each[position] for each in nexts], call.size / call.ranks / len(rings), count)]


def side_by_side(rings: Rings) -> Algorithm:
    return Algorithm(REDUCTIONS, partial(_steps, rings), partial(_rounds, rings), parts=len(rings))


def two_way(ranks: int) -> Algorithm:
    return side_by_side([range(ranks), range(ranks)[::-1]] if ranks > 2 else [range(ranks)])


def rotated(ranks: int, channels: int) -> Algorithm:
    """SimAI's channels. Each `channels` ranks in a row are a server, and ring c enters every server at its GPU c."""
    servers = range(0, ranks, channels)
    rings = [[first + (c + n) % channels for first in servers for n in range(channels)] for c in range(channels)]
    return replace(side_by_side(rings), together=True)


def one_for_each_rail(grid: Grid) -> Algorithm:
    """One ring for each rail. Each enters a server on the rail by which it left the last, and leaves by another."""
    rails = grid.levels[0].size if len(grid.levels) > 1 else 1
    servers = len(grid.positions) // rails
    # An odd number of servers needs a third rail to close the ring. With only two, one crossing changes rails.
    entries = [server % 2 for server in range(servers - 1)] + [2 if servers % 2 and rails > 2 else (servers - 1) % 2]
    rings = []
    for channel in range(rails):
        slots = []
        for server, entry in enumerate(entries):
            leave = entries[(server + 1) % servers]
            rest = sorted(((entry + by) % rails for by in range(1, rails)), key=lambda rail: rail == leave)
            slots += [server * rails + (rail + channel) % rails for rail in (entry, *rest)]
        rings.append([grid.positions[slot] for slot in slots])
    return side_by_side(rings)
