"""Max-min fair rates, by progressive filling (Bertsekas and Gallager, Data Networks, section 6.5.2)."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heapify, heappop, heappush


def max_min_rates(routes: Sequence[Sequence[int]], capacities: Sequence[float]) -> list[float]:
    """Each route's rate, where no flow can gain except at the cost of one that has no more.

    >>> max_min_rates([[0], [0, 1], [1]], [10, 4])
    [8.0, 2.0, 2.0]
    """
    users: dict[int, list[int]] = defaultdict(list)
    for flow, route in enumerate(routes):
        for hop in route:
            users[hop].append(flow)
    spare = {hop: capacities[hop] for hop in users}
    unfixed = {hop: len(flows) for hop, flows in users.items()}
    shares = [(spare[hop] / unfixed[hop], hop) for hop in users]
    heapify(shares)
    rates = [0.0] * len(routes)
    while shares:
        share, hop = heappop(shares)
        if not unfixed[hop]:
            continue
        current = spare[hop] / unfixed[hop]
        if current > share:  # shares only rise, so a stale one is too low
            heappush(shares, (current, hop))
            continue
        for flow in users[hop]:
            if not rates[flow]:
                rates[flow] = share
                for crossed in routes[flow]:
                    spare[crossed] -= share
                    unfixed[crossed] -= 1
    return rates
