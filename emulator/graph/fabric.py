"""The graph that every kind of fabric builds: nodes, two-way links and the routes over them.

Nodes are numbered with the GPUs first, so a GPU's node is its rank. A *hop* is one direction of a link:
hop 2i runs from link i's `a` to its `b`, and hop 2i + 1 runs back.
"""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise
from math import inf
from typing import TYPE_CHECKING, Literal, Protocol

from stepwire.emulator.graph.frames import JUMBO_BYTES, PAYLOAD_BYTES
from stepwire.emulator.graph.trunk import Trunk

if TYPE_CHECKING:
    from stepwire.emulator.graph.hop_arrays import HopArrays
    from stepwire.gpus import GpuProfile, InNetwork
    from stepwire.interconnects import Interconnect

Route = tuple[int, ...]
_AT_ONCE = 4096  # times the rate, which makes a frame's time negligible


@dataclass(frozen=True, slots=True)
class LinkProperties:
    """A link's rate, delay, buffer and impairments. They are the same in each direction."""

    rate_bps: float  # payload only
    delay_s: float  # one way
    _: KW_ONLY
    buffer_bytes: int | None = None  # None is deep enough never to drop
    loss: float = 0.0
    jitter_s: float = 0.0
    ecn_bytes: int | None = None  # frames that find a longer queue are marked
    exact_queue: bool = False  # its queue must be exact, or follow a change of the link's properties
    cut: bool = False  # nothing reaches the far end
    # But TCP's bare ACKs do, where its timer stands in for a NIC's. If they were lost, TCP would first resend what had
    # arrived, take that time-out for a false one, and wait out a second.
    spares_acks: bool = False

    @property
    def has_queue(self) -> bool:
        """Whether queued frames are kept apart from frames in flight. That costs a little more for each frame."""
        return self.exact_queue or self.buffer_bytes is not None or self.ecn_bytes is not None

    @property
    def lossless(self) -> bool:
        return self.buffer_bytes is None and not self.loss

    def times(self, share: float) -> "LinkProperties":
        """So many of these links acting as one, or such a part of one."""

        def resized(size: int | None) -> int | None:
            return size and max(round(size * share), 1)

        return replace(
            self,
            rate_bps=self.rate_bps * share,
            buffer_bytes=resized(self.buffer_bytes),
            ecn_bytes=resized(self.ecn_bytes),
        )

    def scaled(self, byte_factor: int, time_factor: float) -> "LinkProperties":
        return replace(
            self,
            rate_bps=self.rate_bps / (byte_factor * time_factor),
            delay_s=self.delay_s * time_factor,
            buffer_bytes=None if self.buffer_bytes is None else self.buffer_bytes // byte_factor,
            ecn_bytes=None if self.ecn_bytes is None else self.ecn_bytes // byte_factor,
            jitter_s=self.jitter_s * time_factor,
        )


class LinkRole(StrEnum):
    """What a link does in its fabric. Code branches on the role. Results group links by `Link.tier`."""

    NIC = "nic"
    PCIE = "pcie"  # from a GPU to a NIC that it shares
    SCALE_UP = "scale-up"
    UPLINK = "uplink"  # from a leaf or rail switch to a spine
    CIRCUIT = "circuit"  # from a GPU to an optical circuit switch
    FIXED_CIRCUIT = "fixed-circuit"  # from a GPU to another, through circuit switches that are set before the job
    PACKET = "packet"  # the packet network of a fabric that also has circuits
    GATEWAY = "gateway"
    LONG_HAUL = "long-haul"
    SET_UP = "set-up"  # carries gloo's connection set-up while circuits are down; never measured
    GENERIC = "link"


@dataclass(frozen=True, slots=True)
class Link:
    a: int
    b: int
    properties: LinkProperties
    role: LinkRole
    label: str = ""  # tells apart tiers that have the same role, such as a torus's dimensions
    switches: int = 1  # that its `b` stands for, where it is a bundle of uplinks

    @property
    def tier(self) -> str:
        """The name under which links.csv and Prometheus report this link."""
        return self.label or str(self.role)


@dataclass(frozen=True, kw_only=True)
class Level:
    """One level of a fabric's hierarchy, or one of its dimensions. Its rate and delay are never scaled."""

    name: str
    role: LinkRole  # of the links that the level adds
    label: str = ""  # of those links
    shape: Literal["switch", "ring", "line", "full"]
    places: Sequence[int]  # each GPU's position within the level
    rate_bps: float  # each GPU's share, over all of its links
    delay_s: float  # from one GPU to another
    shared_port: tuple[str, float] | None = None  # tier and rate of the GPU's port, where an inner level uses it too
    uncapped_bps: float | None = None  # what its own links give each GPU, where that port may give less
    rings: tuple[tuple[int, ...], ...] = ()  # of places, that together fill every link of the level in both directions

    @property
    def tier(self) -> str:
        return self.label or str(self.role)


@dataclass(frozen=True, kw_only=True)
class CircuitSwitches:
    """A fabric's optical circuit switches, and the GPU ports that are attached to them.

    Each port's link has the whole NIC's rate. The port's own share of that rate is set when its circuit comes up.
    """

    nodes: range
    port_links: Sequence[Sequence[int]]  # for each GPU, the index of each port's link; the GPU is that link's `a`
    ports: int  # of each GPU
    per_rail: int = 1  # switches, each with an equal run of a GPU's ports
    port_bps: float
    trunked: bool  # parallel circuits act as one, instead of each connection taking one of them
    dark_s: float  # switching, and the link's recovery
    slot_s: float  # of a rotor
    ack_s: float  # from a message's arrival until its sender knows

    def hop(self, gpu: int, port: int) -> int:
        """The hop from a GPU's port to its circuit switch."""
        return 2 * self.port_links[gpu][port]

    def rate_bps(self, width: int) -> float:
        """The rate that one connection gets over this many parallel circuits."""
        return self.port_bps * (width if self.trunked else 1)

    def scaled(self, byte_factor: int, time_factor: float) -> "CircuitSwitches":
        times = {name: getattr(self, name) * time_factor for name in ("dark_s", "slot_s", "ack_s")}
        return replace(self, port_bps=self.port_bps / (byte_factor * time_factor), **times)


class Routing(Protocol):
    def route(self, fabric: "Fabric", src: int, dst: int) -> Route:
        """The hops from one GPU to another. Where several paths are equally good, ECMP picks one."""

    def routes(self, fabric: "Fabric", src: int, dst: int) -> list[Route]:
        """Every equal-cost path that `route` chooses from."""


@dataclass(frozen=True)
class RouteTable:
    """Routes that were chosen beforehand, one for each pair of GPUs."""

    table: dict[tuple[int, int], Route]
    every: dict[tuple[int, int], list[Route]] = field(default_factory=dict)  # equal-cost routes, where they are used

    def route(self, fabric: "Fabric", src: int, dst: int) -> Route:
        return self.table[src, dst]

    def routes(self, fabric: "Fabric", src: int, dst: int) -> list[Route]:
        return self.every.get((src, dst)) or [self.table[src, dst]]


@dataclass(frozen=True, kw_only=True)
class Fabric:
    names: tuple[str, ...]
    gpus: int
    links: tuple[Link, ...]
    routing: Routing
    seed: int
    # Adding this to every rank changes no route's rates or delays. It lets models skip repeated work.
    period: int
    switches: CircuitSwitches | None = None
    levels: tuple[Level, ...] = ()  # from the innermost out
    split: int = 1  # frames are this many times smaller on slow routes
    cut_through: frozenset[int] = frozenset()  # hops that pass each frame on as it comes, since nothing queues there
    gpu: "GpuProfile | None" = None  # set for a cluster of real GPUs
    interconnect: "Interconnect | None" = None  # set unless the NICs are ideal
    in_network: "InNetwork" = "none"  # the switches that NCCL may ask to reduce
    hashed: bool = True  # otherwise ECMP always takes the first of its choices

    @cached_property
    def without_ecmp(self) -> "Fabric":
        copy = replace(self, hashed=False)
        copy.__dict__["_hop_between"] = self._hop_between
        return copy

    @cached_property
    def arrays(self) -> "HopArrays":
        from stepwire.emulator.graph.hop_arrays import HopArrays

        return HopArrays(self.links, self.gpus)

    def route(self, src: int, dst: int) -> Route:
        """The hops between two GPUs, or to or from a switch that reduces."""
        if max(src, dst) < self.gpus or isinstance(self.routing, RouteTable):
            return self.routing.route(self, src, dst)
        nodes = [min(src, dst)]
        toward = self.next_toward(max(src, dst))
        while nodes[-1] != max(src, dst):
            nodes.append(toward[nodes[-1]])
        return self.through(*(nodes if src < dst else reversed(nodes)))

    def routes(self, src: int, dst: int) -> list[Route]:
        return self.routing.routes(self, src, dst) if max(src, dst) < self.gpus else [self.route(src, dst)]

    def next_toward(self, end: int) -> dict[int, int]:
        """Each node's next on a shortest path to `end` that passes through packet switches alone."""
        if end not in self._toward:
            toward = {end: end}
            found = [end]
            for node in found:
                if node == end or (node >= self.gpus and not self.is_circuit_switch(node)):
                    new = [other for other in self.neighbours[node] if other not in toward]
                    found += new
                    toward |= dict.fromkeys(new, node)
            self._toward[end] = toward
        return self._toward[end]

    @cached_property
    def _toward(self) -> dict[int, dict[int, int]]:
        return {}

    @cached_property
    def neighbours(self) -> list[list[int]]:
        neighbours: list[list[int]] = [[] for _ in self.names]
        for here, there in self._hop_between:
            neighbours[here].append(there)
        return neighbours

    @property
    def hops(self) -> range:
        return range(2 * len(self.links))

    @property
    def lossless(self) -> bool:
        return all(link.properties.lossless for link in self.links)

    @cached_property
    def _slow_bps(self) -> float:
        """The rate up to which a route's frames are split. Where no link is that much slower than another, all are."""
        rates_bps = [link.properties.rate_bps for link in self.links]
        slow_bps = max(rates_bps) * 1.001 / self.split
        return slow_bps if min(rates_bps) <= slow_bps else inf

    @property
    def largest_frame_bytes(self) -> int:
        return JUMBO_BYTES if self.cut_through else PAYLOAD_BYTES

    def frame_bytes(self, route: Route) -> int:
        """The payload of a full frame on this route."""
        if self.cut_through and self.cut_through.issuperset(route[1:]):
            every = [self.properties(hop) for hop in route]
            if not any(each.has_queue or each.loss for each in every):
                return JUMBO_BYTES
        slow = self.split > 1 and min(self.properties(hop).rate_bps for hop in route) <= self._slow_bps
        return PAYLOAD_BYTES // self.split if slow else PAYLOAD_BYTES

    @cached_property
    def has_long_haul(self) -> bool:
        return any(link.role is LinkRole.LONG_HAUL for link in self.links)

    def ends(self, hop: int) -> tuple[int, int]:
        link = self.links[hop >> 1]
        return (link.b, link.a) if hop & 1 else (link.a, link.b)

    def properties(self, hop: int) -> LinkProperties:
        return self.links[hop >> 1].properties

    def shaping(self, hop: int) -> LinkProperties:
        """What the emulation sets on a hop. The links before a cut-through hop keep it within its rate."""
        properties = self.properties(hop)
        return replace(properties, rate_bps=properties.rate_bps * _AT_ONCE) if hop in self.cut_through else properties

    def hop_name(self, hop: int) -> str:
        return " -> ".join(self.names[node] for node in self.ends(hop))

    def through(self, *nodes: int) -> Route:
        """The route that visits these neighbouring nodes in order."""
        return tuple(map(self._hop_between.__getitem__, pairwise(nodes)))

    def ecmp(self, node: int, src: int, dst: int, choices: int) -> int:
        """Which of its equal next hops a node gives to the connection from `src` to `dst`."""
        if choices == 1 or not self.hashed:
            return 0
        digest = blake2b(f"{self.seed} {node} {src} {dst}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) % choices

    def scaled(self, byte_factor: int, time_factor: float) -> "Fabric":
        links = (replace(link, properties=link.properties.scaled(byte_factor, time_factor)) for link in self.links)
        switches = self.switches.scaled(byte_factor, time_factor) if self.switches else None
        return replace(self, links=tuple(links), switches=switches)

    def with_set_up_path(self) -> "Fabric":
        """Add a switch that joins every GPU. gloo connects and posts its receives over it while circuits are down."""
        links = (Link(gpu, len(self.names), LinkProperties(1e12, 0.0), LinkRole.SET_UP) for gpu in range(self.gpus))
        return replace(self, names=(*self.names, "setup"), links=(*self.links, *links))

    def is_circuit_switch(self, node: int) -> bool:
        """Whether the node is an optical circuit switch, which forwards frames without looking at them."""
        return self.switches is not None and node in self.switches.nodes

    def trunk_hops(self, trunk: Trunk, dst: int) -> tuple[int, int]:
        """The two hops of a trunk: from its `a` to the circuit switch, and from there to its `b`."""
        assert self.switches
        lane = 0 if self.switches.trunked else self.ecmp(trunk.a, trunk.a, dst, trunk.width)
        return self.switches.hop(trunk.a, trunk.a_ports[lane]), self.switches.hop(trunk.b, trunk.b_ports[lane]) ^ 1

    @cached_property
    def reported_links(self) -> list[Sequence[int]]:
        """Groups of links that results show as one: a GPU's circuit ports together, and any other link alone."""
        by_gpu = list(self.switches.port_links) if self.switches else []
        unlisted = LinkRole.CIRCUIT, LinkRole.SET_UP
        return by_gpu + [(index,) for index, link in enumerate(self.links) if link.role not in unlisted]

    @cached_property
    def _reported_link_of(self) -> dict[int, int]:
        return {link: number for number, links in enumerate(self.reported_links) for link in links}

    @cached_property
    def _reported_routes(self) -> dict[Route, Route]:
        return {}

    def reported_route(self, route: Route) -> Route:
        """In the hops that results show."""
        if route not in self._reported_routes:
            self._reported_routes[route] = tuple(2 * self._reported_link_of[hop >> 1] + (hop & 1) for hop in route)
        return self._reported_routes[route]

    def reported(self, by_hop: Sequence[int]) -> list[int]:
        """Sum per-hop counters into the hops that results show."""
        return [sum(by_hop[2 * i + back] for i in links) for links in self.reported_links for back in (0, 1)]

    def routed(self, pairs: Iterable[tuple[int, int]], every_route: bool = False) -> "Fabric":
        """A copy whose routing is a plain table, with only the routes between these pairs, in both directions."""
        routes = {pair: self.route(*pair) for a, b in pairs for pair in ((a, b), (b, a))}
        return replace(self, routing=RouteTable(routes, {pair: self.routes(*pair) for pair in routes if every_route}))

    @cached_property
    def _hop_between(self) -> dict[tuple[int, int], int]:
        between = {}
        for index, link in enumerate(self.links):
            between[link.a, link.b] = 2 * index
            between[link.b, link.a] = 2 * index + 1
        return between
