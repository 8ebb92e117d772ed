"""What gloo's own collectives put on the wire in PyTorch 2.13, for the models. The ranks call the real ones.

A receive is posted only when its step starts, and data waits for the "ready" notice that this sends.
Only sizes and order matter here, so the spans do not say where the bytes are.
"""

from collections.abc import Iterable
from functools import partial
from math import ceil
from typing import get_args

from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer, others, shift
from stepwire.workloads.plan.tasks import Op

SEGMENT_BYTES = 2**20
NOTICE_BYTES = 48  # a "ready" notice, from either end, and the preamble of the data
WINDOW = 2  # segments in flight
# reduce_scatter is a whole all-reduce, of which each rank then keeps a slice.
RING_PASSES = {"all_reduce": 2, "reduce_scatter": 2, "reduce": 1, "all_gather": 1}
# In these, a rank that is late sends its data at once, and its own notices then wait behind that data.
SENDS_BEFORE_RECEIVING = ("all_gather", "all_to_all")


def _ring(call: Call) -> tuple[int, int, int, int]:
    """The direction, the number of passes, the segments sent in each pass, and a segment's size."""
    n = call.ranks
    passes = RING_PASSES[call.op]
    if call.op == "all_gather":
        return 1, passes, 2 * (n - 1), ceil(call.size / (2 * n))
    per_rank = max(2, ceil(call.size / SEGMENT_BYTES / n))
    return -1, passes, per_rank * (n - 1), ceil(call.size / (per_rank * n))


def _child(distance: int, ranks: int, position: int) -> Iterable[int]:
    """A position's child at this distance in the broadcast's binomial tree, if it has one."""
    return (position + distance,) if position < distance and position + distance < ranks else ()


def _distances(ranks: int) -> list[int]:
    return [1 << bit for bit in range((ranks - 1).bit_length())]


def _rooted(call: Call, me: int) -> Step:
    """The step that moves every other position's piece to or from the root. A reduce ends with it."""
    transfers = tuple(
        Transfer(peer, (0, ceil(call.size / call.ranks))) for peer in ([0] if me else range(1, call.ranks))
    )
    return Step(sends=transfers) if bool(me) != (call.op == "scatter") else Step(receives=transfers)


def steps(call: Call, me: int) -> list[Step]:
    n = call.ranks
    if call.op == "all_to_all":
        piece = (0, ceil(call.size / n))
        sends = tuple(Transfer(peer, piece) for peer in others(n)(me))
        return [Step(sends, sends[::-1])]
    if call.op == "barrier":  # by dissemination
        return [Step((Transfer((me + d) % n, (0, 1)),), (Transfer((me - d) % n, (0, 1)),)) for d in _distances(n)]
    if call.op in ("gather", "scatter"):
        return [_rooted(call, me)]
    if call.op in ("broadcast", "send"):
        whole = (0, call.size)
        parent = (Transfer(me - (1 << (me.bit_length() - 1)), whole),) if me else ()
        children = tuple(Transfer(child, whole) for d in _distances(n) for child in _child(d, n, me))
        return [Step(receives=parent), Step(sends=children)]
    direction, passes, count, segment = _ring(call)
    ends = (Transfer((me + direction) % n, (0, segment)),), (Transfer((me - direction) % n, (0, segment)),)
    result = [
        Step(*ends, after=(first + i - WINDOW,) if i >= WINDOW else tuple(range(max(first - WINDOW, 0), first)))
        for first in range(0, passes * count, count)
        for i in range(count)
    ]
    if call.op == "reduce":
        result.append(_rooted(call, me)._replace(after=tuple(range(count))[-WINDOW:]))
    return result


def rounds(call: Call) -> list[Rounds]:
    n = call.ranks
    if call.op == "all_to_all":
        return [Rounds(others(n), ceil(call.size / n), handshake=True, rotates=True)]
    if call.op == "barrier":
        return [Rounds(shift(d, n), 1, handshake=True, rotates=True) for d in _distances(n)]
    rooted = Rounds(lambda p: [each.peer for each in _rooted(call, p).sends], ceil(call.size / n), handshake=True)
    if call.op in ("gather", "scatter"):
        return [rooted]
    if call.op in ("broadcast", "send"):  # every receive is posted at the start, so only the first round waits for one
        return [Rounds(partial(_child, d, n), call.size, handshake=d == 1) for d in _distances(n)]
    direction, passes, count, segment = _ring(call)
    ring = [Rounds(shift(direction, n), segment, count, WINDOW, handshake=True, rotates=True)] * passes
    return [*ring, rooted] if call.op == "reduce" else ring


GLOO = Algorithm(get_args(Op), steps, rounds, native=True)
