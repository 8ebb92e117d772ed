"""The emulated circuit switches. A circuit is a pair of tc redirects; a port without one carries nothing.

A trunk of several circuits is emulated on its first, at the rate of them all: one TCP connection spread over
several would be reordered.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stepwire.emulator.graph.addressing import address, route_line
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.emulator.graph.trunk import Trunk
from stepwire.emulator.network.network import Network

_SET_UP_TABLE = 500
# By the two ends of a trunk, in the direction of travel: the connections that cross it.
Crossing = Mapping[tuple[int, int], Iterable[tuple[int, int]]]


class EmulatedSwitches:
    """Connects and disconnects circuits. Where they are fixed, routes never move, and `crossing` is empty."""

    def __init__(self, net: Network, crossing: Crossing):
        assert net.fabric.switches
        self._net = net
        self._fabric = net.fabric
        self._switches = net.fabric.switches
        self._crossing = crossing
        self._options = net.host_stack.route_options()
        self._rates_bps: dict[int, float] = {}
        self._set_up = [hop for hop in net.fabric.hops[::2] if net.fabric.links[hop >> 1].role is LinkRole.SET_UP]
        ports = (port for port in net.ports if port.node in self._switches.nodes)
        self._net.tell("tc", [(port.node, f"qdisc replace dev {port.name} clsact") for port in ports])
        for hop in self._set_up:
            gpu = net.ports[hop]
            hub = net.ports[hop ^ 1]
            self._net.tell("ip", [(hub.node, f"route add {route_line(gpu.address, hub.name)}")])
            self._net.tell("ip", [(gpu.node, f"rule add priority 1 table {_SET_UP_TABLE}")])
        # A scale-up switch that reduces is always reached over its own link.
        for link in net.fabric.links:
            if link.role is LinkRole.SCALE_UP:
                self._net.tell("ip", [(link.a, f"route add throw {address(link.b)} table {_SET_UP_TABLE}")])

    def set_up_path(self, present: bool) -> None:
        """Route all traffic between GPUs over the set-up switch, or stop doing so."""
        verb = "add" if present else "del"
        self._net.tell(
            "ip",
            [
                (
                    port.node,
                    f"route {verb} {route_line('10.0.0.0/16', port.name)} table {_SET_UP_TABLE} {self._options}",
                )
                for port in (self._net.ports[hop] for hop in self._set_up)
            ],
        )

    def are_idle(self, trunks: Sequence[Trunk]) -> bool:
        """Whether nothing is in flight on these trunks that the ranks' own connections do not know of."""
        return True

    def disconnect(self, trunks: Sequence[Trunk]) -> None:
        self._net.tell(
            "tc", [(node, f"filter del dev {port} ingress prio 2") for node, port, _ in self._redirects(trunks)]
        )

    def prepare(self, trunks: Sequence[Trunk]) -> None:
        """Give the GPUs' ports their trunks' rates and routes."""
        properties_by_hop = {}
        routes = []
        for way in (trunk.turned(gpu) for trunk in trunks for gpu in trunk.pair):
            rate_bps = self._switches.rate_bps(way.width)
            for hop in (self._switches.hop(way.a, port) for port in way.a_ports):
                if self._rates_bps.get(hop) != rate_bps:
                    self._rates_bps[hop] = rate_bps
                    properties_by_hop[hop] = replace(self._fabric.properties(hop), rate_bps=rate_bps)
            for dst in {dst for _, dst in self._crossing.get(way.pair, ())}:
                port = self._net.ports[self._fabric.trunk_hops(way, dst)[0]]
                routes.append((way.a, f"route replace {route_line(address(dst), port.name)} {self._options}"))
        if properties_by_hop:
            self._net.shape(properties_by_hop)
        self._net.tell("ip", routes)

    def connect(self, trunks: Sequence[Trunk]) -> None:
        match = "ingress prio 2 protocol all u32 match u32 0 0"  # a cut comes first
        self._net.tell(
            "tc",
            [
                (node, f"filter add dev {port} {match} action mirred egress redirect dev {other}")
                for node, port, other in self._redirects(trunks)
            ],
        )

    def rewire(self, old: Sequence[Trunk], new: Sequence[Trunk]) -> None:
        """Replace circuits at once, with no dark time. This is only for use outside iterations."""
        self.disconnect(old)
        self.prepare(new)
        self.connect(new)

    def _joined_hops(self, trunks: Sequence[Trunk]) -> list[tuple[int, int]]:
        """For each direction of each circuit: the hop into the switch, and the hop out of it."""
        return [
            (self._switches.hop(way.a, near), self._switches.hop(way.b, far) ^ 1)
            for way in (trunk.turned(gpu) for trunk in trunks for gpu in trunk.pair)
            for near, far in zip(way.a_ports, way.b_ports, strict=True)
        ]

    def _redirects(self, trunks: Sequence[Trunk]) -> list[tuple[int, str, str]]:
        """The same, as the switch, its ingress port and its egress port."""
        ports = self._net.ports
        return [(ports[far].node, ports[near ^ 1].name, ports[far].name) for near, far in self._joined_hops(trunks)]
