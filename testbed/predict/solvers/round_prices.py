"""What alpha-beta charges for a round on a packet fabric, on all of a collective's groups at once.

Messages that leave a rank by one port add up. Links that *different* senders share count only in `shared_tiers`.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.emulator.fabrics.bulk_routes import routes_between
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.emulator.graph.hop_arrays import NO_HOP, Floats, HopBytes, Indices
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.round_messages import RoundMessages, RoutedRounds
from stepwire.workloads.plan.schedule import Rounds

Group = tuple[int, ...]
_CONTENTION_RATIO = 1.05
_PRICED_IN_FULL = 128  # ranks; in a larger all-to-all on real servers, one server's messages stand for all


class RoundPrice(NamedTuple):
    """What a round costs on one group's paths."""

    alpha_s: float
    beta_s: float
    store_byte_s: float
    stage: int | None = None  # on circuits, the one that it waits for
    port_beta_s: float = 0.0  # on the sender's own port
    crossings: tuple[tuple[str, float], ...] = ()  # of each tier's hops, by all of the round's messages
    connection_share: float = 0.0  # of the round's size, in the largest message that leaves a server
    round_trip_s: float = 0.0  # the longest of those messages'


def _summed_by_key(keys: Indices, values: Floats) -> Floats:
    """In the place of each value, the sum of all that have its key."""
    _, places = np.unique(keys.ravel(), return_inverse=True)
    return np.bincount(places, values.ravel()).astype(float)[places].reshape(keys.shape)


class RoundPrices:
    def __init__(self, paths: Paths, share_all: bool) -> None:
        self._paths = paths
        self._fabric = paths.fabric
        self._share_all = share_all
        self._routed = RoutedRounds.of(paths.fabric)
        self._first_ports = cache(self._find_first_ports)
        self._known: dict[object, list[RoundPrice]] = {}
        self.has_contention = False  # whether a round priced so far needs longer on some link than its price allows

    @cached_property
    def shared_tiers(self) -> set[str]:
        arrays = self._fabric.arrays
        if self._share_all:
            return set(arrays.tier_names)
        return {arrays.tier_names[tier] for tier in arrays.tier[arrays.have(LinkRole.LONG_HAUL)].tolist()}

    @cached_property
    def _is_counted(self) -> NDArray[np.bool_]:
        """By hop: whether it is in `shared_tiers`."""
        arrays = self._fabric.arrays
        return np.array([*(name in self.shared_tiers for name in arrays.tier_names), False])[arrays.tier]

    def _find_first_ports(self, tier: int) -> Indices:
        """By node, or `NO_HOP`."""
        arrays = self._fabric.arrays
        hops = np.flatnonzero(arrays.tier == tier)
        nodes, firsts = np.unique(arrays.start[hops], return_index=True)
        ports = np.full(len(self._fabric.names), NO_HOP)
        ports[nodes] = hops[firsts]
        return ports

    def _senders(self, groups: Sequence[Group], rounds: Rounds) -> int:
        """How many of a group's first positions stand for all."""
        fabric = self._fabric
        ranks = len(groups[0])
        is_symmetric = not self.shared_tiers or (fabric.gpu is not None and ranks > _PRICED_IN_FULL)
        repeats = rounds.rotates and is_symmetric and ranks == fabric.gpus and groups[0] == tuple(range(ranks))
        return fabric.period if repeats else ranks

    def of(self, groups: Sequence[Group], rounds: Rounds) -> list[RoundPrice]:
        """For each group. All are taken to be in this round at the same time."""
        senders = self._senders(groups, rounds)
        messages = self._routed.messages(rounds, len(groups[0]), senders=senders)
        if not len(messages.shares):
            return [RoundPrice(0.0, 0.0, 0.0)] * len(groups)
        routes = self._routed.routes(groups, messages)
        key = id(routes), messages.shares.tobytes(), messages.largest_shares.tobytes(), rounds.handshake
        if key not in self._known:
            self._known[key] = self._price(routes, messages, rounds.handshake, len(groups[0]) / senders)
        return self._known[key]

    def _price(self, routes: Indices, messages: RoundMessages, handshake: bool, copies: float) -> list[RoundPrice]:
        arrays = self._fabric.arrays
        pairs = len(messages.shares)
        groups = len(routes) // pairs
        shares = np.tile(messages.shares, groups)

        def largest(values: Floats) -> list[float]:
            return list(values.reshape(groups, -1).max(axis=1).tolist())

        delays_s, store_bytes_s = self._paths.in_bulk(routes)
        is_far = arrays.leaves_server[routes].any(axis=1)
        carried = HopBytes.along(routes, shares)
        loaded_s = 8 * carried.at(routes) / arrays.rate_bps[routes] * self._is_counted[routes]
        sender = np.arange(groups).repeat(pairs) * (messages.senders.max() + 1) + np.tile(messages.senders, groups)
        ports, port_bytes_s = self._ports(routes)
        hops = len(arrays.tier)
        ports_s = _summed_by_key(sender[:, None] * hops + ports, shares[:, None] * port_bytes_s)
        own_port_s = _summed_by_key(sender * hops + routes[:, 0], shares * 8 / arrays.rate_bps[routes[:, 0]])
        betas_s = largest(np.hstack([ports_s, loaded_s]))
        self.has_contention |= carried.longest_s(arrays) > _CONTENTION_RATIO * max(betas_s)

        tiers = arrays.tier[routes]
        names = list(carried.by_tier(arrays))
        crossed = ((tiers == arrays.tier_names.index(name)).sum(axis=1) * shares for name in names)
        rows = zip(
            largest(delays_s + self._delays_back_s(routes) if handshake else delays_s),
            betas_s,
            largest(np.maximum(store_bytes_s, 0.0)),
            largest(own_port_s),
            largest(np.tile(messages.largest_shares, groups) * is_far),
            largest(2 * delays_s * is_far),
            *((copies * each.reshape(groups, pairs).sum(axis=1)).tolist() for each in crossed),
            strict=True,
        )

        @cache
        def price(row: tuple[float, ...]) -> RoundPrice:
            alpha_s, beta_s, store_byte_s, port_beta_s, connection_share, round_trip_s, *by_tier = row
            crossings = tuple((name, count) for name, count in zip(names, by_tier, strict=True) if count)
            return RoundPrice(
                alpha_s, beta_s, store_byte_s, None, port_beta_s, crossings, connection_share, round_trip_s
            )

        return list(map(price, rows))

    def _delays_back_s(self, routes: Indices) -> Floats:
        start = self._fabric.arrays.start
        last_hops = routes[np.arange(len(routes)), (routes != NO_HOP).sum(axis=1) - 1]
        return self._paths.in_bulk(routes_between(self._fabric, start[last_hops ^ 1], start[routes[:, 0]]))[0]

    def _ports(self, routes: Indices) -> tuple[Indices, Floats]:
        """For each route, the two ports of its sender that it is charged to, and a byte's time on each.

        A message relayed to another rail uses a neighbour's NIC, and the neighbour uses this one's. However slow the
        relay is, it needs a NIC: that is the second port.
        """
        arrays = self._fabric.arrays
        first = routes[:, 0]
        src = arrays.start[first]
        slowest = routes[np.arange(len(routes)), arrays.rate_bps[routes].argmin(axis=1)]
        port = first.copy()
        for tier in set(arrays.tier[slowest].tolist()):
            if (relayed := (arrays.tier[slowest] == tier) & (arrays.tier[first] != tier)).any():
                own = self._first_ports(tier)[src]
                port = np.where(relayed & (own != NO_HOP), own, port)
        port = np.where(arrays.have(LinkRole.FIXED_CIRCUIT)[slowest], slowest, port)  # a chip has many such ports
        nic = np.full(len(routes), NO_HOP)
        if routes.shape[1] > 2 and LinkRole.NIC in arrays.tier_names:
            has_a_slow_relay = ~arrays.leaves_server[slowest] & (routes[:, 2] != NO_HOP)
            nic = np.where(has_a_slow_relay, self._first_ports(arrays.tier_names.index(LinkRole.NIC))[src], NO_HOP)
        return np.column_stack([port, nic]), 8 / arrays.rate_bps[np.column_stack([slowest, nic])]
