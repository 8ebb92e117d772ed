"""Fabrics of any shape, listed link by link, with shortest-path routes."""

from typing import Annotated, Literal

from pydantic import Field

from stepwire.emulator.fabrics.common import Border, FabricSettings, LinkSettings
from stepwire.emulator.graph.fabric import Fabric, Link, LinkRole
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import SettingError
from stepwire.settings import MAX_GPUS, suggest

Name = Annotated[str, Field(min_length=1)]


class GraphLinkSettings(LinkSettings):
    a: Name
    b: Name


class GraphSettings(FabricSettings):
    kind: Literal["graph"]
    gpus: tuple[Name, ...] = Field(min_length=1, max_length=MAX_GPUS)
    switches: tuple[Name, ...] = ()
    links: tuple[GraphLinkSettings, ...] = Field(min_length=1)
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
        links = tuple(self._link(index, nodes) for index in range(len(self.links)))
        if unknown := next((name for name in self.prefer or () if name not in self.switches), None):
            raise SettingError("prefer", f'"{unknown}" is not among the switches; {suggest(unknown, self.switches)}')
        preferred = {nodes[name] for name in self.prefer or ()}
        routing = ShortestPaths(len(names), len(self.gpus), links, preferred=preferred)
        reached = routing.costs_to(0)
        for node, name in enumerate(names):
            if node not in reached:
                raise SettingError(
                    self._key(node),
                    f'the graph is disconnected: "{name}" has no path to "{names[0]}"; '
                    "add a link that joins them, or remove it",
                )
        return Fabric(names=names, gpus=len(self.gpus), links=links, routing=routing, seed=seed, period=len(self.gpus))

    def border(self, fabric: Fabric) -> Border:
        if self.gateway is None and len(self.switches) != 1:
            raise SettingError("gateway", "missing; name the node at which the link to other sites joins this one")
        all_properties = [link.properties for link in fabric.links if min(link.a, link.b) < fabric.gpus]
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
        return Link(nodes[link.a], nodes[link.b], link.properties(self.efficiency), LinkRole.GENERIC)
