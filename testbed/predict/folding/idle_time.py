"""The time of one of the whole job's collectives on an idle fabric, from its loads and its paths' delays."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import accumulate, cycle, islice
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric, LinkRole, Route
from stepwire.testbed.predict.solvers.alpha_beta import (
    RoundPrice,
    is_pipelined,
    pipelined_s,
    rounds_time_s,
    window_overlap_s,
    window_time_s,
)
from stepwire.testbed.scenario.messages.loads import RoundLoad, hop_times_s
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Op


class IdleTime(NamedTuple):
    time_s: float
    sending_s: float  # of that, what its busiest links need
    estimated_s: float = 0.0  # of the whole, what is alpha-beta's view of how messages wait for each other
    limited_s: float = 0.0  # what its connections' own limits need


def largest_run(gains: Sequence[float], most: int) -> float:
    """The largest sum of 1 to `most` gains that follow one another round a ring.

    >>> largest_run([3, -1, 2, -9], most=3), largest_run([1, 1], most=5), largest_run([-1, -2], most=9)
    (4, 5, -1)
    """
    laps = max(most // len(gains) - 1, 0)
    most -= laps * len(gains)
    sums = [0, *accumulate(islice(cycle(gains), len(gains) + most))]
    starts = deque([0])
    best = gains[0]
    for end in range(1, len(sums)):
        if starts[0] < end - most:
            starts.popleft()
        best = max(best, sums[end] - sums[starts[0]])
        while starts and sums[starts[-1]] >= sums[end]:
            starts.pop()
        starts.append(end)
    return best + laps * max(sum(gains), 0)


class _Edge(NamedTuple):
    delay_s: float
    alone_s: float  # for a byte
    loaded_s: float  # with the rest of the round


class IdleTimes:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._prices: dict[int, tuple[RoundPrice, list[_Edge]]] = {}

    def _delay_s(self, route: Route) -> float:
        return sum(self._fabric.properties(hop).delay_s for hop in route)

    def _leaves_a_server(self, route: Route) -> bool:
        return any(self._fabric.links[hop >> 1].role is not LinkRole.SCALE_UP for hop in route)

    def _price(self, load: RoundLoad) -> tuple[RoundPrice, list[_Edge]]:
        """The price, and the edges in order if each position's first peers make a ring."""
        if id(load) not in self._prices:
            times_s = hop_times_s(self._fabric, load.hop_bytes)
            edges: list[_Edge] = []
            position = 0
            while position in load.first_edges and len(edges) < len(load.first_edges) and (position or not edges):
                position, route = load.first_edges[position]
                alone_s = 8 / min(self._fabric.properties(hop).rate_bps for hop in route)
                edges.append(_Edge(self._delay_s(route), alone_s, max(times_s[hop] for hop in route)))
            far = [route for route in load.routes if self._leaves_a_server(route)]
            price = RoundPrice(
                alpha_s=max(map(self._delay_s, load.routes), default=0.0),
                beta_s=max(times_s.values(), default=0.0),
                store_byte_s=0.0,
                port_beta_s=max((times_s[route[0]] for route in load.routes), default=0.0),
                connection_share=max((load.route_shares[route] for route in far), default=0.0),
                round_trip_s=2 * max(map(self._delay_s, far), default=0.0),
            )
            self._prices[id(load)] = price, edges if position == 0 else []
        return self._prices[id(load)]

    def price(self, load: RoundLoad) -> RoundPrice:
        return self._price(load)[0]

    def _ring_s(self, rounds: Rounds, load: RoundLoad) -> float | None:
        """Each step takes the busiest link's time, and the chain of steps that follows the slowest edges takes more.

        Rings that wait for each other at every step have no such chain.
        """
        price, edges = self._price(load)
        if (
            not edges
            or rounds.count == 1
            or rounds.depth > 1
            or (load.most_peers > rounds.lanes and rounds.window == 1)
        ):
            return None
        step_s = rounds.size * price.beta_s
        trips_s = [e.delay_s + rounds.size * (e.alone_s if load.most_peers > 1 else e.loaded_s) for e in edges]
        return rounds.count * step_s + max(largest_run([trip_s - step_s for trip_s in trips_s], rounds.count), 0)

    def of(self, op: Op, each: Sequence[tuple[Rounds, RoundLoad]]) -> IdleTime:
        priced = [(rounds, [self.price(load)]) for rounds, load in each]
        if is_pipelined(priced):
            busiest_s = max(hop_times_s(self._fabric, total_bytes(each)).values())
            time_s = max(pipelined_s(priced, rounds_time_s), busiest_s)
            return IdleTime(time_s, busiest_s, time_s - busiest_s)
        time_s = 0.0
        sending_s = 0.0
        estimated_s = 0.0
        limited_s = 0.0
        overlap_s = 0.0
        for (rounds, load), (_, (price,)) in zip(each, priced, strict=True):
            ring_s = self._ring_s(rounds, load)
            own_s = ring_s or rounds_time_s(rounds, price)
            own_sending_s = rounds.count * rounds.size * price.beta_s
            own_limited_s = _limited_s(rounds, price)
            time_s = time_s + max(own_s, own_limited_s)
            sending_s = sending_s + own_sending_s
            limited_s = limited_s + own_limited_s
            overlap_s = overlap_s + window_overlap_s(op, rounds, price)
            if ring_s is None and (rounds.count * rounds.depth > 1 or (len(each) > 1 and load.most_peers > 1)):
                estimated_s += max(own_s - max(own_sending_s, own_limited_s), 0.0)
        if op == "all_to_all" and len(each) > 2:  # its rounds are unequal, and some ranks run ahead of others
            estimated_s = time_s - max(hop_times_s(self._fabric, total_bytes(each)).values()) - priced[0][1][0].alpha_s
        return IdleTime(time_s, sending_s, estimated_s + overlap_s, limited_s)


def _limited_s(rounds: Rounds, price: RoundPrice) -> float:
    if rounds.limit is None:
        return 0.0
    by_rate_s = 8 * rounds.count * rounds.size * price.connection_share / rounds.limit.rate_bps
    return max(window_time_s(rounds, price), by_rate_s)


def total_bytes(each: Sequence[tuple[Rounds, RoundLoad]]) -> dict[int, float]:
    """What each hop carries in all these rounds."""
    sizes: defaultdict[int, float] = defaultdict(float)
    loads: dict[int, RoundLoad] = {}
    total: defaultdict[int, float] = defaultdict(float)
    for rounds, load in each:
        sizes[id(load)] += rounds.count * rounds.size
        loads[id(load)] = load
    for key, size in sizes.items():
        for hop, share in loads[key].hop_bytes.items():
            total[hop] += size * share
    return total
