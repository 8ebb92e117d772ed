"""Fabrics of any shape, listed link by link, with shortest-path routes."""

from typing import Annotated, Literal

from pydantic import Field

from stepwire.emulator.fabric import Fabric, Link, Route
from stepwire.emulator.fabrics.common import FabricSettings, LinkSettings
from stepwire.errors import SettingError
from stepwire.settings import MAX_GPUS, suggest

Name = Annotated[str, Field(min_length=1)]


class ShortestPaths:
    """Through the fewest GPUs, then over the fewest links. ECMP settles ties, parallel links included."""

    def __init__(self, nodes: int, gpus: int, links: tuple[Link, ...]) -> None:
        import networkx

        self._graph = networkx.DiGraph()
        self._graph.add_nodes_from(range(nodes))
        self._exits: list[list[tuple[int, int]]] = [[] for _ in range(nodes)]
        self._cost_to_enter = [nodes if node < gpus else 1 for node in range(nodes)]
        for index, link in enumerate(links):
            for hop, here, there in ((2 * index, link.a, link.b), (2 * index + 1, link.b, link.a)):
                self._exits[here].append((hop, there))
                # Reversed, so that one search from a destination gives every node's cost to reach it.
                self._graph.add_edge(there, here, weight=self._cost_to_enter[there])
        self._costs: dict[int, dict[int, int]] = {}

    def costs_to(self, dst: int) -> dict[int, int]:
        """The cost from each node that can reach `dst`."""
        import networkx

        if dst not in self._costs:
            self._costs[dst] = networkx.single_source_dijkstra_path_length(self._graph, dst)
        return self._costs[dst]

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        costs, node, hops = self.costs_to(dst), src, []
        while node != dst:
            best = [
                (hop, there)
                for hop, there in self._exits[node]
                if costs[there] + self._cost_to_enter[there] == costs[node]
            ]
            hop, node = best[fabric.ecmp(node, src, dst, len(best))]
            hops.append(hop)
        return tuple(hops)


class GraphLinkSettings(LinkSettings):
    a: Name
    b: Name


class GraphSettings(FabricSettings):
    kind: Literal["graph"]
    gpus: tuple[Name, ...] = Field(min_length=1, max_length=MAX_GPUS)
    switches: tuple[Name, ...] = ()
    links: tuple[GraphLinkSettings, ...] = Field(min_length=1)

    def build(self, seed: int) -> Fabric:
        names = self.gpus + self.switches
        nodes: dict[str, int] = {}
        for node, name in enumerate(names):
            if nodes.setdefault(name, node) != node:
                raise SettingError(self._key(node), f'"{name}" is listed twice; give each node its own name')
        links = tuple(self._link(index, nodes) for index in range(len(self.links)))
        routing = ShortestPaths(len(names), len(self.gpus), links)
        reached = routing.costs_to(0)
        for node, name in enumerate(names):
            if node not in reached:
                raise SettingError(
                    self._key(node),
                    f'the graph is disconnected: "{name}" has no path to "{names[0]}"; '
                    "add a link that joins them, or remove it",
                )
        return Fabric(names, len(self.gpus), links, routing, seed, period=len(self.gpus))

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
        return Link(nodes[link.a], nodes[link.b], link.wire(self.efficiency), "link")
