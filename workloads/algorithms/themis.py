"""Themis (Rashidi et al., ISCA 2022): each chunk takes the levels in the order that best evens out their loads."""

from stepwire.workloads.algorithms.chunk_order import Order, passes, step_shares
from stepwire.workloads.plan.schedule import Call

_THRESHOLD = 1 / 16  # of a chunk


def themis_orders(call: Call, chunks: int) -> list[Order]:
    """Each chunk's order of levels. An all-gather alone runs its order backwards, from the most loaded level."""
    levels = call.levels
    size = call.size / chunks
    orders = []
    baseline = tuple(range(len(levels)))
    loads_s = [sum(len(step_shares(level, op)) for op in call.passes) * level.delay_s for level in levels]

    def pass_s(level: int, size: float) -> float:
        return 8 * size * (1 - 1 / levels[level].size) / levels[level].rate_bps

    for _ in range(chunks):
        order = tuple(sorted(baseline, key=loads_s.__getitem__))
        if max(loads_s) - min(loads_s) < pass_s(order[0], _THRESHOLD * size):
            order = baseline
        for each in passes(call.op, levels, order, size):
            loads_s[each.level] += pass_s(each.level, each.size)
        orders.append(order)
    return orders
