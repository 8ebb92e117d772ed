"""A round's messages and their routes, as arrays. Many collectives have the same ones, so each is found once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from stepwire.emulator.fabrics.bulk_routes import routes_between
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import Floats, Indices
from stepwire.workloads.plan.schedule import Rounds


@dataclass(frozen=True, eq=False)
class RoundMessages:
    """One entry for each pair of positions, in the order of their first messages."""

    senders: Indices
    receivers: Indices
    shares: Floats  # of the round's size, in all the pair's messages
    largest_shares: Floats  # in one of them
    most_peers: int  # the most messages of one sender

    @cached_property
    def ring(self) -> Indices:
        """The pairs in order, if each sender's first peers lead from position 0 back to it. Otherwise none."""
        senders, firsts = np.unique(self.senders, return_index=True)
        first_pair = dict(zip(senders.tolist(), firsts.tolist(), strict=True))
        receivers = self.receivers.tolist()
        pairs = []
        position = 0
        while position in first_pair:
            pairs.append(first_pair.pop(position))
            position = receivers[pairs[-1]]
        return np.array(pairs if position == 0 else [], np.intp)


def _listed(rounds: Rounds, ranks: int, every: int, senders: int) -> RoundMessages:
    positions = range(senders)
    stands_for = 1.0
    if every > 1:
        offsets = list(rounds.peers(0))
        sample = offsets[every // 2 :: every | 1]  # an odd step, so as to meet every rail
        stands_for = len(offsets) / len(sample)
        peers = ((np.arange(senders)[:, None] + sample) % ranks).tolist()
    else:
        peers = [list(rounds.peers(position)) for position in positions]
    counts = list(map(len, peers))
    src = np.arange(senders).repeat(counts)
    dst = np.fromiter(chain.from_iterable(peers), np.intp)
    shares = np.ones(len(src))
    if rounds.shares and every == 1:
        shares = np.fromiter((share for position in positions for _, share in rounds.messages(position)), float)
    _, firsts, pair_of = np.unique(src * ranks + dst, return_index=True, return_inverse=True)
    totals = np.bincount(pair_of, shares, len(firsts)).astype(float) * stands_for
    largest = np.zeros(len(firsts))
    np.maximum.at(largest, pair_of, shares)
    order = np.argsort(firsts)
    return RoundMessages(src[firsts[order]], dst[firsts[order]], totals[order], largest[order], max(counts))


class RoutedRounds:
    _in_use: ClassVar[WeakValueDictionary[int, "RoutedRounds"]] = WeakValueDictionary()

    @classmethod
    def of(cls, fabric: Fabric) -> "RoutedRounds":
        """Folding and alpha-beta share one, for as long as either holds it."""
        return cls._in_use.setdefault(id(fabric), cls(fabric))

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._messages: dict[object, RoundMessages] = {}
        self._routes: dict[object, Indices] = {}

    def messages(self, rounds: Rounds, ranks: int, every: int = 1, senders: int | None = None) -> RoundMessages:
        """Of the first `senders` alone, if given. One in `every` so many of a position's may stand for them all."""
        key = rounds.peers, rounds.shares, ranks, every, senders
        if key not in self._messages:
            self._messages[key] = _listed(rounds, ranks, every, senders or ranks)
        return self._messages[key]

    def routes(self, groups: Sequence[Sequence[int]], messages: RoundMessages, hashed: bool = True) -> Indices:
        """A row for each pair of the first group, then of the second, and so on."""
        nodes = np.array(groups)
        sources = nodes[:, messages.senders].ravel()
        destinations = nodes[:, messages.receivers].ravel()
        key = sources.tobytes(), destinations.tobytes(), hashed
        if key not in self._routes:
            self._routes[key] = routes_between(self._fabric, sources, destinations, hashed)
        return self._routes[key]
