"""Rings: pieces travel one way, to position + 1. All-to-all instead sends straight to position + 1, + 2, ..."""

from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer, shift


def steps(call: Call, me: int) -> list[Step]:
    n = call.ranks
    left = (me - 1) % n
    right = (me + 1) % n
    if call.op == "all_to_all":
        inboxes = call.inboxes(me)
        return [
            Step(
                (Transfer((me + by) % n, call.piece(me + by)),),
                (Transfer((me - by) % n, inboxes[(me - by) % n]),),
            )
            for by in range(1, n)
        ]
    if call.op == "broadcast":  # a pipeline: pass each piece on while the next arrives
        return [
            Step(
                (Transfer(right, call.piece(i - 1)),) if i > 0 and me < n - 1 else (),
                (Transfer(left, call.piece(i)),) if i < n and me > 0 else (),
            )
            for i in range(n + 1)
        ]
    result = []
    for op in call.passes:
        reduce = op == "reduce_scatter"
        first = left if reduce else me  # so that a reduce-scatter ends with piece `me` complete
        result += [
            Step(
                (Transfer(right, call.piece(first - i)),),
                (Transfer(left, call.piece(first - i - 1), reduce),),
            )
            for i in range(n - 1)
        ]
    return result


def rounds(call: Call) -> list[Rounds]:
    n = call.ranks
    piece = call.size / call.ranks
    if call.op == "all_to_all":
        return [Rounds(shift(by, n), piece, rotates=True) for by in range(1, n)]
    if call.op == "broadcast":
        return [Rounds(lambda p: range(p + 1, min(p + 2, n)), piece, count=n, window=n, depth=n - 1)]
    return [Rounds(shift(1, n), piece, count=len(call.passes) * (n - 1), rotates=True)]


RING = Algorithm(("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"), steps, rounds)
