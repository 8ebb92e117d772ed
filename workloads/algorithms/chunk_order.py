"""Fixes the order in which chunks use each level, by a deterministic simulation of one rank.

Only the order is kept. No time from here reaches a rank, which sends each step as soon as its data is there.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from stepwire.workloads.algorithms.direct import DIRECT
from stepwire.workloads.algorithms.halving_doubling import HALVING_DOUBLING
from stepwire.workloads.algorithms.parallel_rings import two_way
from stepwire.workloads.algorithms.ring import RING
from stepwire.workloads.plan.grid import GridLevel
from stepwire.workloads.plan.schedule import Algorithm, Call
from stepwire.workloads.plan.tasks import Op

Order = tuple[int, ...]  # of levels, for a reduce-scatter
_SAME_MOMENT = 1 + 1e-9


class LevelPass(NamedTuple):
    """A chunk's reduce-scatter or all-gather on one level."""

    level: int
    op: Op
    size: float  # its whole buffer: a reduce-scatter's input, an all-gather's output


class Slot(NamedTuple):
    """One step of a pass."""

    chunk: int
    level: int
    op: Op
    step: int


def within(level: GridLevel) -> Algorithm:
    """The algorithm that fills one level's links without contention."""
    if level.shape == "ring":
        return two_way(level.size)
    if level.shape == "full":
        return DIRECT
    return HALVING_DOUBLING if level.shape == "switch" and level.size.bit_count() == 1 else RING


@lru_cache(maxsize=256)
def step_shares(level: GridLevel, op: Op) -> list[float]:
    """The share of a pass's buffer that a rank sends in each step."""
    each = within(level).rounds(Call(op, level.size, 1))
    return [rounds.size * len(list(rounds.peers(0))) for rounds in each for _ in range(rounds.count)]


def passes(op: Op, levels: Sequence[GridLevel], order: Order, size: float) -> list[LevelPass]:
    outwards = []
    for level in order:
        outwards.append(LevelPass(level, "reduce_scatter", size))
        size /= levels[level].size
    back = [each._replace(op="all_gather") for each in reversed(outwards)]
    return {"reduce_scatter": outwards, "all_gather": back}.get(op, outwards + back)


def sequence(chunks: Sequence[Sequence[LevelPass]], levels: Sequence[GridLevel], smallest_first: bool) -> list[Slot]:
    """Every step of every chunk, in the order of sending.

    While a step is in flight, its level can stay idle or send another chunk's step. Sending hides latency, but can
    delay the more urgent chunk. Both are simulated, and the faster is kept.
    """
    return min((_simulate(chunks, levels, smallest_first, fill) for fill in (False, True)), key=lambda r: r[0])[1]


def _simulate(
    chunks: Sequence[Sequence[LevelPass]], levels: Sequence[GridLevel], smallest_first: bool, fill: bool
) -> tuple[float, list[Slot]]:
    Urgency = tuple[float, float, int]  # size or nothing, since when the pass has been ready, and the chunk
    coming: list[list[tuple[float, Urgency]]] = [[] for _ in levels]
    ready: list[list[Urgency]] = [[] for _ in levels]
    held: dict[int, tuple[float, Urgency]] = {}  # without filling: the pass that has a level, and its next step's time
    free_s: dict[int | str, float] = defaultdict(float)  # by level, and by port
    progress = [(0, 0)] * len(chunks)
    slots = []
    end_s = 0.0

    def offer(chunk: int, index: int, at_s: float) -> None:
        level, _, size = chunks[chunk][index]
        heappush(coming[level], (at_s, (round(size, 6) if smallest_first else 0.0, at_s, chunk)))

    def earliest_s(level: int) -> float:
        if level in held:
            data_s = held[level][0]
        elif ready[level]:
            data_s = 0.0
        else:
            data_s = coming[level][0][0] if coming[level] else inf
        return max(data_s, free_s[level], free_s[levels[level].port])

    for chunk in range(len(chunks)):
        offer(chunk, 0, 0.0)
    # Of levels that share a port, the outermost goes first: its links are the scarce ones.
    while True:
        index = min(reversed(range(len(levels))), key=earliest_s)
        now_s = earliest_s(index)
        if now_s == inf:
            break
        while coming[index] and coming[index][0][0] <= now_s * _SAME_MOMENT:
            heappush(ready[index], heappop(coming[index])[1])
        urgency = held.pop(index)[1] if index in held else heappop(ready[index])
        level = levels[index]
        chunk = urgency[2]
        number, step = progress[chunk]
        _, op, size = chunks[chunk][number]
        shares = step_shares(level, op)
        slots.append(Slot(chunk, index, op, step))
        free_s[index] = now_s + 8 * size * shares[step] / level.rate_bps
        free_s[level.port] = now_s + 8 * size * shares[step] / level.port_bps
        arrival_s = free_s[index] + level.delay_s
        end_s = max(end_s, arrival_s)
        progress[chunk] = (number, step + 1) if step + 1 < len(shares) else (number + 1, 0)
        if step + 1 == len(shares):
            if not fill:
                free_s[index] = arrival_s
            if number + 1 < len(chunks[chunk]):
                offer(chunk, number + 1, arrival_s)
        elif fill:
            heappush(coming[index], (arrival_s, urgency))
        else:
            held[index] = arrival_s, urgency
    return end_s, slots
