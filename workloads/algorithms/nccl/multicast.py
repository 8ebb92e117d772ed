"""NVLS's all-gather and reduce-scatter, in which a server's scale-up switch copies or sums each piece.

The switch is the position after the group's.
"""

from collections.abc import Iterable
from functools import partial

from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer


def _switch_steps(call: Call) -> list[Step]:
    listed = []
    for owner in range(call.ranks):
        piece = call.piece(owner)
        gathers = call.op == "all_gather"
        one = (Transfer(owner, piece),)
        all_of_them = tuple(Transfer(gpu, piece, reduce=not gathers) for gpu in range(call.ranks))
        others = all_of_them[:owner] + all_of_them[owner + 1 :]
        listed += [Step(receives=one), Step(sends=others)] if gathers else [Step(receives=all_of_them), Step(sends=one)]
    return listed


def steps(call: Call, me: int) -> list[Step]:
    switch = call.ranks
    if me == switch:
        return _switch_steps(call)
    pieces = tuple(Transfer(switch, call.piece(owner)) for owner in range(call.ranks))
    if call.op == "all_gather":
        return [Step(pieces[me : me + 1], pieces[:me] + pieces[me + 1 :])]
    return [Step(pieces, pieces[me : me + 1])]


def _to_the_switch(ranks: int, position: int) -> Iterable[int]:
    return (ranks,) if position < ranks else ()


def _from_the_switch(ranks: int, position: int) -> Iterable[int]:
    return range(ranks) if position == ranks else ()


def rounds(call: Call) -> list[Rounds]:
    ranks = call.ranks
    up, down = (1, ranks - 1) if call.op == "all_gather" else (ranks, 1)
    return [
        Rounds(partial(_to_the_switch, ranks), call.size / ranks, up, window=up),
        Rounds(partial(_from_the_switch, ranks), call.size / ranks, down, window=down),
    ]


MULTICAST = Algorithm(("all_gather", "reduce_scatter"), steps, rounds, switches=1)
