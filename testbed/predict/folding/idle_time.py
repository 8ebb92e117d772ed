"""The time of one of the whole job's collectives on an idle fabric, from its loads and its paths' delays."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import Floats
from stepwire.testbed.predict.solvers.alpha_beta import (
    is_pipelined,
    pipelined_s,
    rounds_time_s,
    window_overlap_s,
    window_time_s,
)
from stepwire.testbed.predict.solvers.round_prices import RoundPrice
from stepwire.testbed.scenario.messages.loads import RoundLoad, total_bytes
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Op


class IdleTime(NamedTuple):
    time_s: float
    sending_s: float  # of that, what its busiest links need
    estimated_s: float = 0.0  # of the whole, what is alpha-beta's view of how messages wait for each other
    limited_s: float = 0.0  # what its connections' own limits need


def largest_run(gains: Floats, most: int) -> float:
    """The largest sum of 1 to `most` gains that follow one another round a ring.

    >>> largest_run(np.array([3, -1, 2, -9]), most=3), largest_run(np.ones(2), 5), largest_run(np.array([-1, -2]), 9)
    (4.0, 5.0, -1.0)
    """
    laps = max(most // len(gains) - 1, 0)
    most -= laps * len(gains)
    sums = np.append(0.0, np.resize(gains, len(gains) + most).cumsum())
    # The least of the `most` sums before each, by doubling the span that has been looked at.
    least = sums[:-1].copy()
    span = 1
    while span < most:
        step = min(span, most - span)
        least[step:] = np.minimum(least[step:], least[:-step])
        span += step
    return float((sums[1:] - least).max() + laps * max(gains.sum(), 0))


class _Ring(NamedTuple):
    """For each of its edges, in order."""

    delay_s: Floats
    byte_s: Floats


class IdleTimes:
    def __init__(self, fabric: Fabric) -> None:
        self._arrays = fabric.arrays
        self._price = cache(self._find_price)

    def _find_price(self, load: RoundLoad) -> tuple[RoundPrice, _Ring]:
        arrays = self._arrays
        routes = load.routes
        rates_bps = arrays.rate_bps[routes]
        loaded_s = 8 * load.hop_bytes.at(routes) / rates_bps
        delays_s = arrays.delay_s[routes].sum(axis=1)
        is_far = arrays.leaves_server[routes].any(axis=1)
        price = RoundPrice(
            alpha_s=float(delays_s.max(initial=0.0)),
            beta_s=load.hop_bytes.longest_s(arrays),
            store_byte_s=0.0,
            port_beta_s=float(loaded_s[:, 0].max(initial=0.0)),
            connection_share=float(load.messages.largest_shares[is_far].max(initial=0.0)),
            round_trip_s=2 * float(delays_s[is_far].max(initial=0.0)),
        )
        byte_s = 8 / rates_bps.min(axis=1) if load.messages.most_peers > 1 else loaded_s.max(axis=1)
        return price, _Ring(delays_s[load.messages.ring], byte_s[load.messages.ring])

    def price(self, load: RoundLoad) -> RoundPrice:
        return self._price(load)[0]

    def _ring_s(self, rounds: Rounds, load: RoundLoad) -> float | None:
        """Each step takes the busiest link's time, and the chain of steps that follows the slowest edges takes more.

        Rings that wait for each other at every step have no such chain.
        """
        price, ring = self._price(load)
        if (
            not len(ring.delay_s)
            or rounds.count == 1
            or rounds.depth > 1
            or (load.messages.most_peers > rounds.lanes and rounds.window == 1)
        ):
            return None
        step_s = rounds.size * price.beta_s
        trips_s = ring.delay_s + rounds.size * ring.byte_s
        return rounds.count * step_s + max(largest_run(trips_s - step_s, rounds.count), 0)

    def of(self, op: Op, each: Sequence[tuple[Rounds, RoundLoad]]) -> IdleTime:
        priced = [(rounds, [self.price(load)]) for rounds, load in each]
        if is_pipelined(priced):
            busiest_s = total_bytes(each).longest_s(self._arrays)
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
            if ring_s is None and (rounds.count * rounds.depth > 1 or (len(each) > 1 and load.messages.most_peers > 1)):
                estimated_s += max(own_s - max(own_sending_s, own_limited_s), 0.0)
        if op == "all_to_all" and len(each) > 2:  # its rounds are unequal, and some ranks run ahead of others
            estimated_s = time_s - total_bytes(each).longest_s(self._arrays) - priced[0][1][0].alpha_s
        return IdleTime(time_s, sending_s, estimated_s + overlap_s, limited_s)


def _limited_s(rounds: Rounds, price: RoundPrice) -> float:
    if rounds.limit is None:
        return 0.0
    by_rate_s = 8 * rounds.count * rounds.size * price.connection_share / rounds.limit.rate_bps
    return max(window_time_s(rounds, price), by_rate_s)
