"""NCCL's parallel aggregated trees (Jeaugey, arXiv 2506.20252): a binomial tree for each piece, farthest peer first.

An all-gather sends one piece to the farthest peer, and half of all pieces to the nearest. A reduce-scatter is the same
backwards.
"""

from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer, shift


def _distances(call: Call) -> list[int]:
    nearest_first = [1 << bit for bit in range((call.ranks - 1).bit_length())]
    return nearest_first if call.op == "reduce_scatter" else nearest_first[::-1]


def _offsets(distance: int, ranks: int) -> range:
    """How far from their owner, in each piece's tree, are the positions that have a child at this distance."""
    return range(0, ranks - distance, 2 * distance)


def steps(call: Call, me: int) -> list[Step]:
    listed = []
    for distance in _distances(call):
        child = (me + distance) % call.ranks
        parent = (me - distance) % call.ranks
        offsets = _offsets(distance, call.ranks)
        with_child = tuple(Transfer(child, call.piece(me - offset), call.op == "reduce_scatter") for offset in offsets)
        with_parent = tuple(Transfer(parent, call.piece(me - distance - offset)) for offset in offsets)
        listed.append(Step(with_parent, with_child) if call.op == "reduce_scatter" else Step(with_child, with_parent))
    return listed


def rounds(call: Call) -> list[Rounds]:
    direction = -1 if call.op == "reduce_scatter" else 1
    listed = []
    for distance in _distances(call):
        pieces = len(_offsets(distance, call.ranks))
        listed.append(Rounds(shift(direction * distance, call.ranks), call.size / call.ranks, pieces, window=pieces))
    return listed


PAT = Algorithm(("all_gather", "reduce_scatter"), steps, rounds)
