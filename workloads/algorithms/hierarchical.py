"""Collectives that go level by level: reduce-scatter outwards, then all-gather back, in pipelined chunks.

Each level carries less than the one inside it, by that level's size. `chunk_order` fixes the order of sends on each
port beforehand, since ranks that chose as they went could deadlock.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod

from stepwire.workloads.algorithms.buffer_layout import Layout
from stepwire.workloads.algorithms.chunk_order import Order, Slot, passes, sequence, within
from stepwire.workloads.plan.grid import Grid
from stepwire.workloads.plan.schedule import (
    REDUCTIONS,
    Algorithm,
    Call,
    ChunkPass,
    PipelineSlot,
    Rounds,
    Span,
    Step,
    Transfer,
)
from stepwire.workloads.plan.tasks import Op


def _peers(grid: Grid, level: int, inner: Rounds, position: int) -> Iterable[int]:
    return [grid.moved(level, position, place) for place in inner.peers(grid.place(level, position))]


@dataclass(frozen=True)
class _Pipelined:
    orders: Sequence[Order]  # for each chunk
    slots: Sequence[Slot]

    def _layout(self, call: Call) -> Layout:
        nested = cache(call.grid.nested)
        return Layout(call, [nested(order) for order in self.orders])

    def layout(self, call: Call) -> list[Span]:
        return self._layout(call).spans()

    def steps(self, call: Call, me: int) -> list[Step]:
        grid = call.grid
        layout = self._layout(call)
        steps: list[Step] = []
        last_send: dict[str, tuple[int, ...]] = {}
        last_arrival: dict[int, tuple[int, ...]] = {}

        @cache
        def inner(level: int, op: Op) -> list[Step]:
            """The steps within one level, with spans counted in half pieces."""
            size = grid.levels[level].size
            return within(grid.levels[level]).steps(Call(op, size, 2 * size), grid.place(level, me))

        def placed(slot: Slot, transfer: Transfer) -> Transfer:
            first = 0
            width = call.ranks
            for level in self.orders[slot.chunk]:
                width //= grid.levels[level].size
                if level == slot.level:
                    break
                first += width * grid.place(level, me)
            start, stop = (
                sum(layout.offset(slot.chunk, first + width * place) for place in (half // 2, (half + 1) // 2)) // 2
                for half in transfer.span
            )
            return Transfer(grid.moved(slot.level, me, transfer.peer), (start, stop), transfer.reduce)

        for slot in self.slots:
            level = grid.levels[slot.level]
            step = inner(slot.level, slot.op)[slot.step]
            sends, receives = (tuple(placed(slot, each) for each in some) for some in (step.sends, step.receives))
            after = (*last_send.get(level.port, ()), *last_arrival.get(slot.chunk, ()))
            last_send[level.port] = (len(steps),)
            last_arrival[slot.chunk] = (len(steps) + 1,)
            steps += [Step(sends, (), after, ChunkPass(slot.chunk, level.name, slot.op)), Step((), receives)]
        return steps

    def rounds(self, call: Call) -> list[Rounds]:
        grid = call.grid
        rounds: list[Rounds] = []
        last: dict[int, int] = {}

        @cache
        def inner(level: int, op: Op) -> list[Rounds]:
            """The rounds within one level, for a one-byte buffer. Identical rounds share their `peers`."""
            each = within(grid.levels[level]).rounds(Call(op, grid.levels[level].size, 1))
            return [one for r in each for one in [Rounds(partial(_peers, grid, level, r), r.size)] * r.count]

        for slot in self.slots:
            order = self.orders[slot.chunk]
            one = inner(slot.level, slot.op)[slot.step]
            size = call.size / len(self.orders) / prod(grid.levels[i].size for i in order[: order.index(slot.level)])
            turn = PipelineSlot(last.get(slot.chunk), grid.levels[slot.level].port, slot.level)
            last[slot.chunk] = len(rounds)
            rounds.append(Rounds(one.peers, size * one.size, turn=turn))
        return rounds


def pipelined(call: Call, orders: Sequence[Order], smallest_first: bool) -> Algorithm:
    """Each chunk's reduce-scatter takes the levels in that chunk's order, and its all-gather in reverse."""
    chunks = [passes(call.op, call.levels, order, call.size / len(orders)) for order in orders]
    fixed = _Pipelined(orders, sequence(chunks, call.levels, smallest_first))
    return Algorithm(REDUCTIONS, fixed.steps, fixed.rounds, parts=2 * len(orders), layout=fixed.layout)


def baseline_orders(call: Call, chunks: int) -> list[Order]:
    return [tuple(range(len(call.levels)))] * chunks
