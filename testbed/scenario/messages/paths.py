"""What the models need to know about the route between two GPUs."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stepwire.emulator.graph.fabric import Fabric, Link, LinkRole, Route
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.emulator.graph.hop_arrays import NO_HOP, Floats, Indices


class RoutePath(NamedTuple):
    hops: Route
    delay_s: float
    byte_s: float  # on its slowest link
    store_byte_s: float  # on all its other links: what storing and forwarding adds, for each byte of a full frame
    slowest_link: Link
    frame_bytes: int
    storing_s: float  # of its delay, the time to store and forward a frame, which no hop's delay has
    leaves_server: bool

    def ideal_fct_s(self, size_bytes: float) -> float:
        """The FCT of a message that is alone on the path."""
        return self.delay_s + size_bytes * self.byte_s


class Paths(dict[tuple[int, int], RoutePath]):
    """`paths[src, dst]`, worked out on first use.

    The models treat data as a fluid. The scale planner also counts the time to store and forward a frame.
    """

    def __init__(self, fabric: Fabric, frame_bytes: int = 0) -> None:
        self.fabric = fabric
        self._frame_bytes = frame_bytes
        self.spread = False  # a run may use any of a pair's equal-cost routes; the models still use ECMP's
        self._shares: dict[Route, dict[int, float]] = {}

    def hop_shares(self, path: RoutePath) -> dict[int, float]:
        """The share of a path's traffic that crosses each hop, if it is spread evenly over its routes."""
        if not self.spread:
            return dict.fromkeys(path.hops, 1.0)
        if path.hops not in self._shares:
            routes = self.fabric.routes(self.fabric.ends(path.hops[0])[0], self.fabric.ends(path.hops[-1])[1])
            counts = Counter(hop for route in routes for hop in route)
            self._shares[path.hops] = {hop: count / len(routes) for hop, count in counts.items()}
        return self._shares[path.hops]

    def of(self, task: int, src: int, dst: int, number: int) -> RoutePath:
        """The path of one message. On a packet fabric it depends only on the message's ends."""
        return self[src, dst]

    def back(self, task: int, src: int, dst: int, number: int) -> RoutePath:
        """The path by which a message's receiver answers its sender."""
        return self[dst, src]

    def __missing__(self, pair: tuple[int, int]) -> RoutePath:
        self[pair] = self._along(self.fabric.route(*pair), {})
        return self[pair]

    def in_bulk(self, routes: Indices) -> tuple[Floats, Floats]:
        """The `delay_s` and the `store_byte_s` of each row's path."""
        fabric = self.fabric
        byte_s = 8 / fabric.arrays.rate_bps[routes]
        stored_s = byte_s * ~np.isin(routes, list(fabric.cut_through)) if fabric.cut_through else byte_s
        store_byte_s = stored_s.sum(axis=1) - byte_s.max(axis=1)
        if fabric.cut_through or fabric.split > 1:
            each = (tuple(hop for hop in row if hop != NO_HOP) for row in routes.tolist())
            store_byte_s *= np.array(list(map(fabric.frame_bytes, each))) / PAYLOAD_BYTES
        return fabric.arrays.delay_s[routes].sum(axis=1) + self._frame_bytes * store_byte_s, store_byte_s

    def _along(self, hops: Route, own_rates_bps: dict[int, float]) -> RoutePath:
        links = [self.fabric.links[hop >> 1] for hop in hops]
        byte_s = [8 / own_rates_bps.get(hop, link.properties.rate_bps) for hop, link in zip(hops, links, strict=True)]
        slowest_s = max(byte_s)
        frame_bytes = self.fabric.frame_bytes(hops)
        stored_s = sum(each_s for hop, each_s in zip(hops, byte_s, strict=True) if hop not in self.fabric.cut_through)
        store_byte_s = (stored_s - slowest_s) * frame_bytes / PAYLOAD_BYTES
        delay_s = sum(link.properties.delay_s for link in links) + self._frame_bytes * store_byte_s
        return RoutePath(
            hops=hops,
            delay_s=delay_s,
            byte_s=slowest_s,
            store_byte_s=store_byte_s,
            slowest_link=links[byte_s.index(slowest_s)],
            frame_bytes=frame_bytes,
            storing_s=self._frame_bytes * store_byte_s,
            leaves_server=any(link.role is not LinkRole.SCALE_UP for link in links),
        )
