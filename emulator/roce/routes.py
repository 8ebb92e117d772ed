"""Each queue pair's way out and back, and the settings that follow from its length."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stepwire.emulator.graph.fabric import Route
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.path_selection.catalogue import PATH_SELECTORS
from stepwire.emulator.roce.ports import Port, Step

Ends = tuple[int, int, int]  # a source, a destination, and which of the fabric's networks joins them


@dataclass(frozen=True, kw_only=True)
class QueuePairPaths:
    out: Step
    back: Step
    routes: Sequence[Route]  # out
    nic: Port  # the first Ethernet port, whose rate is the line rate
    ethernet: bool  # or else the route stays inside a server
    multipath: bool
    header_bytes: int
    ack_bytes: int
    delay_ps: int  # one way, by the shortest route
    byte_ps: float  # on the slowest port that every packet crosses
    round_trip_ps: int
    timeout_ps: int  # 0 if nothing can be lost, and no timer was asked for
    nack_interval_ps: int
    window_packets: float  # 0 for no window
    before_nic_bytes: int  # how much may be on its way to a NIC that is not the sender's own


class Router:
    def __init__(self, design: RoceDesign, ports: Sequence[Port]) -> None:
        self._design = design
        self._fabric = design.fabric
        self._ports = ports
        self._pinned: dict[Ends, Route] = {}
        self._avoided: frozenset[int] = frozenset()
        self._detours: ShortestPaths | None = None

    def pin(self, ends: Ends, route: Route) -> bool:
        """Fix a route, as circuits do. Returns whether that changed it."""
        before = self._pinned.get(ends)
        self._pinned[ends] = route
        return before != route

    def avoid(self, links: frozenset[int]) -> None:
        if links != self._avoided:
            fabric = self._fabric
            self._avoided = links
            self._detours = ShortestPaths(len(fabric.names), fabric.gpus, fabric.links, links) if links else None

    def _usable(self, route: Route) -> bool:
        return not any(hop >> 1 in self._avoided for hop in route)

    def _routes(self, ends: Ends, number: int, sprayed: bool) -> list[Route]:
        """The routes of a pair's queue pair with this number. The first queue pair's ECMP route is the flow model's."""
        src, dst, _ = ends
        fabric = self._fabric
        config = self._design.config
        pinned = self._pinned.get(ends)
        route = pinned or fabric.route(src, dst)
        others = fabric.routes(src, dst) if config.spreads_over_paths and not pinned else [route]
        if not self._usable(route) and self._detours and src in self._detours.costs_to(dst):
            route = self._detours.route(fabric, src, dst)
            others = self._detours.routes(fabric, src, dst) if config.spreads_over_paths else [route]
        others = list(filter(self._usable, others)) or [route]
        if number:
            route = others[fabric.ecmp(-number, src, dst, len(others))]
        if not sprayed:
            return [route]
        through_nic = route[: self._nic_place(route) + 1]
        return [other for other in others if other[: len(through_nic)] == through_nic] or [route]

    def _nic_place(self, route: Route) -> int:
        return next((place for place, hop in enumerate(route) if self._ports[hop].ethernet), 0)

    def _steps(self, routes: Sequence[Route]) -> list[Step]:
        rests: dict[int, list[Route]] = defaultdict(list)
        for route in filter(None, routes):
            rests[route[0]].append(route[1:])
        selector = PATH_SELECTORS[self._design.config.routing]
        return [Step(self._ports[hop], self._steps(rest), selector()) for hop, rest in rests.items()]

    def _delay_ps(self, route: Route) -> int:
        return sum(self._ports[hop].wire.delay_ps - self._ports[hop].wire.jitter_ps for hop in route)

    def first_step(self, ends: Ends) -> Step:
        """Of the one route that ECMP gives the pair."""
        return self._steps(self._routes(ends, 0, sprayed=False))[0]

    def paths(self, ends: Ends, number: int) -> QueuePairPaths:
        design = self._design
        config = self._design.config
        out, back = (self._routes(way, number, config.routing != "ecmp") for way in (ends, (ends[1], ends[0], ends[2])))
        place = self._nic_place(out[0])
        ports = [self._ports[hop] for hop in out[0] if not self._ports[hop].passive]
        nic = self._ports[out[0][place]]
        slowest_bps = min(port.rate_bps for port in ports)
        delays_ps = [sum(self._ports[hop].wire.delay_ps for hop in route) for route in (out[0], back[0])]
        round_trip_s = sum(delays_ps) / 1e12 + sum(8 * config.mtu_bytes / port.rate_bps for port in ports)
        may_drop = design.may_drop if nic.ethernet else any(hop >> 1 in design.lossy_links for hop in out[0])
        timed = may_drop or (config.timeout_s and nic.ethernet)
        window_bytes = round_trip_s * slowest_bps / 8 if config.window == "bdp" else config.window or 0
        to_nic_bytes = self._delay_ps(out[0][:place]) * nic.rate_bps / 8e12 + (place + 1) * config.mtu_bytes
        return QueuePairPaths(
            out=self._steps(out)[0],
            back=self._steps(back)[0],
            routes=out,
            nic=nic,
            ethernet=nic.ethernet,
            multipath=len(out) > 1,
            header_bytes=config.header_bytes if nic.ethernet else 0,
            ack_bytes=max(config.header_bytes + 4, 60) if nic.ethernet else 0,
            delay_ps=min(map(self._delay_ps, out)),
            byte_ps=8e12 / min(port.rate_bps for port in ports if all(port.hop in route for route in out)),
            round_trip_ps=round(round_trip_s * 1e12),
            timeout_ps=round(design.timeout_s(round_trip_s, slowest_bps) * 1e12) if timed else 0,
            nack_interval_ps=round(design.nack_interval_s(round_trip_s) * 1e12),
            window_packets=window_bytes / config.mtu_bytes if nic.ethernet else 0.0,
            before_nic_bytes=round(2 * to_nic_bytes) if place else 0,
        )
