"""Each queue pair's way out and back, and the settings that follow from its length."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from stepwire.emulator.graph.fabric import LinkRole, Route
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.feedback import Connection
from stepwire.emulator.roce.path_selection.catalogue import IN_SWITCHES
from stepwire.emulator.roce.ports import Port, Step
from stepwire.emulator.roce.random_numbers import RandomNumbers

Ends = tuple[int, int, int]  # a source, a destination, and which of the fabric's networks joins them


@dataclass(frozen=True, kw_only=True)
class QueuePairPaths:
    out: Step
    back: Step
    routes: Sequence[Route]  # out
    steps_of: Callable[[int], tuple[Step, Step]]  # one of those routes alone, and a way back
    from_gateways: Mapping[int, Step]  # the way back from each port that answers marks, by its hop
    connection: Callable[[int], Connection]  # for its schemes, from a seed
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
        is_inside_a_server = not self._ports[route[self._nic_place(route)]].ethernet
        if not sprayed or (is_inside_a_server and config.routing not in IN_SWITCHES):
            return [route]
        through_nic = route[: self._nic_place(route) + 1]
        return [other for other in others if other[: len(through_nic)] == through_nic] or [route]

    def _nic_place(self, route: Route) -> int:
        return next((place for place, hop in enumerate(route) if self._ports[hop].ethernet), 0)

    def _steps(self, routes: Sequence[Route]) -> list[Step]:
        rests: dict[int, list[Route]] = defaultdict(list)
        for route in filter(None, routes):
            rests[route[0]].append(route[1:])
        selector = IN_SWITCHES.get(self._design.config.routing, IN_SWITCHES["ecmp"])
        return [Step(self._ports[hop], self._steps(rest), selector()) for hop, rest in rests.items()]

    def _delay_ps(self, route: Route) -> int:
        return sum(self._ports[hop].wire.delay_ps - self._ports[hop].wire.jitter_ps for hop in route)

    def first_step(self, ends: Ends) -> Step:
        """Of the one route that ECMP gives the pair."""
        return self._steps(self._routes(ends, 0, sprayed=False))[0]

    def _steps_of(self, out: Sequence[Route], back: Sequence[Route], path: int) -> tuple[Step, Step]:
        return self._steps([out[path]])[0], self._steps([back[path % len(back)]])[0]

    def _from_gateways(self, routes: Sequence[Route]) -> dict[int, Step]:
        if not self._design.config.near_source_feedback:
            return {}
        ways_to = {hop: route[:place] for route in routes for place, hop in enumerate(route) if self._is_long(hop)}
        return {hop: self._steps([tuple(each ^ 1 for each in reversed(way))])[0] for hop, way in ways_to.items()}

    def _is_long(self, hop: int) -> bool:
        return self._fabric.links[hop >> 1].role is LinkRole.LONG_HAUL

    def _unloaded_ps(self, route: Route, size_bytes: int) -> int:
        """The round trip of a packet and its ACK, which have so many bytes together."""
        ports = [self._ports[hop] for hop in route]
        sending_ps = sum(8e12 * size_bytes / port.rate_bps for port in ports if not port.passive)
        return round(2 * sum(port.wire.delay_ps for port in ports) + sending_ps)

    def _connection(self, ends: Ends, nic: Port, paths: int, own_ps: int, packet_bytes: int, seed: int) -> Connection:
        config = self._design.config
        longest_s = 0.0 if config.base_round_trip == "path" else self._design.round_trips.in_a_site_s
        random = RandomNumbers()
        random.seed(seed)
        return Connection(
            src=ends[0],
            dst=ends[1],
            line_bps=nic.rate_bps,
            round_trip_ps=own_ps,
            base_round_trip_ps=max(own_ps, round(longest_s * 1e12)),
            packet_bytes=packet_bytes,
            payload_bytes=config.mtu_bytes,
            paths=paths,
            is_trimmed=config.trimming,
            random=random,
        )

    def _timeout_s(self, route: Route, round_trip_s: float, slowest_bps: float) -> float:
        """0 if nothing can be lost, and no timer was asked for."""
        design = self._design
        is_ethernet = self._ports[route[self._nic_place(route)]].ethernet
        if is_ethernet and design.config.is_uec:
            return design.uec_timeout_s(round_trip_s, route)
        may_drop = design.may_drop if is_ethernet else any(hop >> 1 in design.lossy_links for hop in route)
        is_timed = may_drop or (design.config.timeout_s and is_ethernet)
        return design.timeout_s(round_trip_s, slowest_bps) if is_timed else 0.0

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
        window_bytes = round_trip_s * slowest_bps / 8 if config.window == "bdp" else config.window or 0
        to_nic_bytes = self._delay_ps(out[0][:place]) * nic.rate_bps / 8e12 + (place + 1) * config.mtu_bytes
        switches = sum(port.ethernet for port in ports) - 1
        added_bytes = config.signalling.added_bytes(switches)
        header_bytes = config.header_bytes + added_bytes if nic.ethernet else 0
        ack_bytes = config.ack_bytes + added_bytes - config.signalling.added_bytes() if nic.ethernet else 0
        packet_bytes = config.mtu_bytes + header_bytes
        own_ps = min(self._unloaded_ps(route, packet_bytes + ack_bytes) for route in out)
        in_switches = config.routing in IN_SWITCHES
        return QueuePairPaths(
            out=self._steps(out if in_switches else out[:1])[0],
            back=self._steps(back if in_switches else back[:1])[0],
            routes=out,
            steps_of=partial(self._steps_of, out, back),
            from_gateways=self._from_gateways(out),
            connection=partial(self._connection, ends, nic, len(out), own_ps, packet_bytes),
            nic=nic,
            ethernet=nic.ethernet,
            multipath=len(out) > 1,
            header_bytes=header_bytes,
            ack_bytes=ack_bytes,
            delay_ps=min(map(self._delay_ps, out)),
            byte_ps=8e12 / min(port.rate_bps for port in ports if all(port.hop in route for route in out)),
            round_trip_ps=round(round_trip_s * 1e12),
            timeout_ps=round(self._timeout_s(out[0], round_trip_s, slowest_bps) * 1e12),
            nack_interval_ps=round(design.nack_interval_s(round_trip_s) * 1e12),
            window_packets=window_bytes / config.mtu_bytes if nic.ethernet else 0.0,
            before_nic_bytes=round(2 * to_nic_bytes) if place else 0,
        )
