"""Direct: every message goes straight to the rank that needs it, all in one round (two for all-reduce)."""

from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer, others


def steps(call: Call, me: int) -> list[Step]:
    peers = list(others(call.ranks)(me))
    if call.op in ("broadcast", "send"):
        if me == 0:
            return [Step(sends=tuple(Transfer(peer, (0, call.size)) for peer in peers))]
        return [Step(receives=(Transfer(0, (0, call.size)),))]
    result = []
    for op in call.passes:
        sends = (Transfer(peer, call.piece(me) if op == "all_gather" else call.outbox(me, peer)) for peer in peers)
        if op == "all_to_all":
            inboxes = call.inboxes(me)
            receives = [Transfer(peer, inboxes[peer]) for peer in peers]
        elif op == "all_gather":
            receives = [Transfer(peer, call.piece(peer)) for peer in peers]
        else:
            receives = [Transfer(peer, call.piece(me), reduce=True) for peer in peers]
        result.append(Step(tuple(sends), tuple(receives)))
    return result


def rounds(call: Call) -> list[Rounds]:
    n = call.ranks
    if call.op in ("broadcast", "send"):
        return [Rounds(lambda position: range(1, n) if position == 0 else (), call.size)]
    if skew := call.skew:
        return [Rounds(others(n), call.size / n, shares=lambda p: (skew.shares[p][q] for q in others(n)(p)))]
    return [Rounds(others(n), call.size / n, rotates=True)] * len(call.passes)


DIRECT = Algorithm(("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "send"), steps, rounds)
