"""A fabric's hops as NumPy arrays, for work that spans all of a large job's routes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.emulator.graph.fabric import Link, LinkRole, Route

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]
NO_HOP = -1
_NODE_BITS = 32
_SPARSE = 30  # if fewer than one in so many hops are listed, sorting those is quicker than a pass over all


def route_rows(routes: Sequence[Route]) -> Indices:
    """One row for each route, filled up with `NO_HOP`.

    >>> route_rows([(4, 7), (2,)]).tolist()
    [[4, 7], [2, -1]]
    """
    lengths = np.fromiter(map(len, routes), np.intp, len(routes))
    rows = np.full((len(routes), lengths.max(initial=1)), NO_HOP)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = np.fromiter(chain.from_iterable(routes), np.intp)
    return rows


class HopArrays:
    """Each array is indexed by hop. It has one more entry, for `NO_HOP`, which takes no time and is in no tier."""

    def __init__(self, links: Sequence[Link], gpus: int) -> None:
        # A large fabric has few kinds of link, whose properties are one object.
        kinds = {(id(link.properties), link.role, link.label): link for link in links}
        numbers = {key: number for number, key in enumerate(kinds)}
        link_kinds = np.array([numbers[id(link.properties), link.role, link.label] for link in links], np.intp)
        kind = np.append(link_kinds.repeat(2), len(kinds))
        each = list(kinds.values())
        self.tier_names = list(dict.fromkeys(link.tier for link in each))
        self.tier: Indices = np.array([*(self.tier_names.index(link.tier) for link in each), -1])[kind]
        self.rate_bps: Floats = np.array([*(link.properties.rate_bps for link in each), inf])[kind]
        self.delay_s: Floats = np.array([*(link.properties.delay_s for link in each), 0.0])[kind]
        self._roles = np.array([*(list(LinkRole).index(link.role) for link in each), -1], np.int8)[kind]
        self._with_role: dict[LinkRole, NDArray[np.bool_]] = {}
        self.leaves_server = ~self.have(LinkRole.SCALE_UP) & (self.tier >= 0)
        ends = np.fromiter(chain.from_iterable([(link.a, link.b) for link in links]), np.intp)
        self.start: Indices = np.append(ends, -1)  # the node that it leaves
        between_switches = ends.reshape(-1, 2).min(axis=1) >= gpus
        self.is_shared = np.append(between_switches.repeat(2), False)

    def have(self, role: LinkRole) -> NDArray[np.bool_]:
        if role not in self._with_role:
            self._with_role[role] = self._roles == list(LinkRole).index(role)
        return self._with_role[role]

    @cached_property
    def _by_ends(self) -> tuple[Indices, Indices]:
        """A key for each hop's two ends, in ascending order, and those hops."""
        ends = self.start[:-1].reshape(-1, 2)
        keys = (ends << _NODE_BITS | ends[:, ::-1]).ravel()
        hops = np.argsort(keys, kind="stable")
        return keys[hops], hops

    def between(self, here: Indices, there: Indices) -> Indices:
        """The hop from each node to its neighbour, or `NO_HOP` where they are not linked."""
        keys, hops = self._by_ends
        wanted = here << _NODE_BITS | there
        places = np.searchsorted(keys, wanted, side="right") - 1
        return np.where(keys[places] == wanted, hops[places], NO_HOP)


class HopBytes(NamedTuple):
    """The bytes on some of a fabric's hops."""

    hops: Indices  # ascending
    sizes: Floats

    @classmethod
    def added(cls, hops: Indices, sizes: Floats) -> "HopBytes":
        """The same hop may come many times."""
        if len(hops) * _SPARSE > hops.max(initial=0):
            distinct = np.flatnonzero(np.bincount(hops))
            return cls(distinct, np.bincount(hops, sizes)[distinct].astype(float))
        distinct, places = np.unique(hops, return_inverse=True)
        return cls(distinct, np.bincount(places, sizes, len(distinct)).astype(float))

    @classmethod
    def of(cls, by_hop: Mapping[int, float]) -> "HopBytes":
        return cls.added(np.fromiter(by_hop, np.intp), np.fromiter(by_hop.values(), float))

    @classmethod
    def along(cls, routes: Indices, sizes: Floats) -> "HopBytes":
        """Each row of `routes` carries one of the sizes."""
        crossed = routes != NO_HOP
        return cls.added(routes[crossed], sizes.repeat(crossed.sum(axis=1)))

    @classmethod
    def total(cls, parts: Iterable["HopBytes"]) -> "HopBytes":
        listed = list(parts) or [cls.of({})]
        if len(listed) == 1:
            return listed[0]
        return cls.added(
            np.concatenate([part.hops for part in listed]), np.concatenate([part.sizes for part in listed])
        )

    def times(self, factor: float | Floats) -> "HopBytes":
        return HopBytes(self.hops, self.sizes * factor)

    def among(self, is_wanted: NDArray[np.bool_]) -> "HopBytes":
        """`is_wanted` is indexed by hop."""
        wanted = is_wanted[self.hops]
        return HopBytes(self.hops[wanted], self.sizes[wanted])

    def at(self, hops: Indices) -> Floats:
        """0 for a hop that is not listed."""
        if hops.size * _SPARSE > (highest := max(self.hops.max(initial=0), hops.max(initial=0))):
            by_hop = np.zeros(highest + 2)
            by_hop[self.hops] = self.sizes
            return by_hop[hops]
        places = np.searchsorted(self.hops, hops)
        return np.where(np.append(self.hops, NO_HOP)[places] == hops, np.append(self.sizes, 0.0)[places], 0.0)

    def times_s(self, arrays: HopArrays) -> Floats:
        return 8 * self.sizes / arrays.rate_bps[self.hops]

    def longest_s(self, arrays: HopArrays) -> float:
        return float(self.times_s(arrays).max(initial=0.0))

    def by_tier(self, arrays: HopArrays) -> dict[str, "HopBytes"]:
        tiers = arrays.tier[self.hops]
        found = ((name, tiers == number) for number, name in enumerate(arrays.tier_names))
        return {name: HopBytes(self.hops[own], self.sizes[own]) for name, own in found if own.any()}
