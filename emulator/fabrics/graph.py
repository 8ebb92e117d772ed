"""Fabrics of any shape, listed link by link, with shortest-path routes."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import Field

from stepwire.emulator.fabrics.common import Border, GpuFabricSettings, LinkSettings
from stepwire.emulator.graph.fabric import Fabric, Link, LinkRole
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import SettingError
from stepwire.settings import MAX_GPUS, suggest

Name = Annotated[str, Field(min_length=1)]


class GraphLinkSettings(LinkSettings):
    a: Name
    b: Name


class GraphSettings(GpuFabricSettings):
    kind: Literal["graph"]
    gpus: tuple[Name, ...] = Field(min_length=1, max_length=MAX_GPUS)
    switches: tuple[Name, ...] = ()
    links: tuple[GraphLinkSettings, ...] = Field(min_length=1)
    scale_up: tuple[Name, ...] | None = None  # the switches that each join one server's GPUs
    gateway: Name | None = None
    prefer: tuple[Name, ...] | None = None

    def build(self, seed: int) -> Fabric:
        names = self.gpus + self.switches
        nodes: dict[str, int] = {}
        for node, name in enumerate(names):
            if nodes.setdefault(name, node) != node:
                raise SettingError(self._key(node), f'"{name}" is listed twice; give each node its own name')
        if self.gateway is not None and self.gateway not in nodes:
            problem = f'"{self.gateway}" is not among the gpus or switches; {suggest(self.gateway, nodes)}'
            raise SettingError("gateway", problem)
        listed = (self._link(index, nodes) for index in range(len(self.links)))
        links = tuple(self.with_nic_limits(listed, len(self.gpus)))
        for key in ("prefer", "scale_up"):
            if unknown := next((name for name in getattr(self, key) or () if name not in self.switches), None):
                raise SettingError(key, f'"{unknown}" is not among the switches; {suggest(unknown, self.switches)}')
        self._check_servers(links, names)
        preferred = {nodes[name] for name in (*(self.prefer or ()), *(self.scale_up or ()))}
        routing = ShortestPaths(len(names), len(self.gpus), links, preferred=preferred)
        reached = routing.costs_to(0)
        for node, name in enumerate(names):
            if node not in reached:
                raise SettingError(
                    self._key(node),
                    f'the graph is disconnected: "{name}" has no path to "{names[0]}"; '
                    "add a link that joins them, or remove it",
                )
        return Fabric(
            names=names,
            gpus=len(self.gpus),
            links=links,
            routing=routing,
            seed=seed,
            period=len(self.gpus),
            gpu=self.gpu,
            interconnect=self.real_interconnect,
            in_network=self.reducing_switches,
        )

    def _check_servers(self, links: tuple[Link, ...], names: tuple[str, ...]) -> None:
        joined = Counter(min(link.a, link.b) for link in links if link.role is LinkRole.SCALE_UP)
        for node, count in joined.items():
            if node >= len(self.gpus) or count > 1:
                fix = "give each GPU one link to its server's switch, with the rate of all its lanes"
                raise SettingError("scale_up", f'"{names[node]}" is not a GPU with one scale-up link; {fix}')

    def border(self, fabric: Fabric) -> Border:
        if self.gateway is None and len(self.switches) != 1:
            raise SettingError("gateway", "missing; name the node at which the link to other sites joins this one")
        network = [link for link in fabric.links if link.role is not LinkRole.SCALE_UP] or fabric.links
        all_properties = [link.properties for link in network if min(link.a, link.b) < fabric.gpus]
        node = fabric.names.index(self.gateway or self.switches[0])
        return Border(
            [node],
            sum(properties.rate_bps for properties in all_properties),
            min(properties.delay_s for properties in all_properties),
        )

    def _key(self, node: int) -> tuple[str, int]:
        return ("gpus", node) if node < len(self.gpus) else ("switches", node - len(self.gpus))

    def _link(self, index: int, nodes: dict[str, int]) -> Link:
        link = self.links[index]
        for end, name in (("a", link.a), ("b", link.b)):
            if name not in nodes:
                problem = f'"{name}" is not among the gpus or switches; {suggest(name, nodes)}'
                raise SettingError(("links", index, end), problem)
        if link.a == link.b:
            raise SettingError(("links", index, "b"), f'the link joins "{link.a}" to itself; name another node')
        role = LinkRole.SCALE_UP if {link.a, link.b} & set(self.scale_up or ()) else LinkRole.GENERIC
        return Link(nodes[link.a], nodes[link.b], link.properties(self.payload_share_of(role)), role)
