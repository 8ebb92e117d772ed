"""The part of a fabric that the kept ranks use. Each set of equal-cost routes becomes its first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.graph.fabric import Fabric, Link, LinkRole, Route, Routing
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.testbed.predict.folding.kept_ranks import KeptRanks
from stepwire.testbed.scenario.messages.loads import Bundles


@dataclass(frozen=True)
class KeptRoutes:
    """The whole fabric's routes for the pairs that communicate, and shortest paths for any others."""

    table: Mapping[tuple[int, int], Route]
    others: ShortestPaths

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        return self.table.get((src, dst)) or self.others.route(fabric, src, dst)

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        return [self.route(fabric, src, dst)]


class Subfabric:
    def __init__(self, whole: Fabric, kept: KeptRanks, pairs: Iterable[tuple[int, int]], bundles: Bundles) -> None:
        self._whole = whole
        self._kept = kept
        pairs = {*pairs, *((kept.ranks[0], rank) for rank in kept.ranks[1:])}
        self._routes = {pair: whole.without_ecmp.route(*pair) for a, b in pairs for pair in ((a, b), (b, a))}
        links = {hop >> 1 for route in self._routes.values() for hop in route}
        one_a_server = not any(whole.links[link].role is LinkRole.SCALE_UP for link in links)
        for index, link in enumerate(whole.links):
            if link.a in kept.number and (link.b >= whole.gpus or link.b in kept.number):
                links |= set() if one_a_server and link.role is LinkRole.SCALE_UP else {index}
            elif link.role is LinkRole.LONG_HAUL and bundles.width(index) == 1:  # a detour may need it
                links.add(index)
        self.link_number = {link: number for number, link in enumerate(sorted(links))}

    @cached_property
    def node_number(self) -> dict[int, int]:
        links = [self._whole.links[index] for index in self.link_number]
        nodes = {*self._kept.ranks, *(end for link in links for end in (link.a, link.b))}
        return {node: number for number, node in enumerate(sorted(nodes))}

    def build(self, shares: Mapping[str, float]) -> Fabric:
        """`shares` has the part of their rate and buffer that each tier's shared links keep."""
        whole = self._whole
        node = self.node_number
        ranks = self._kept.ranks
        links: list[Link] = []
        for link in map(whole.links.__getitem__, self.link_number):
            share = shares.get(link.tier, 1.0) if min(link.a, link.b) >= whole.gpus else 1.0
            links.append(replace(link, a=node[link.a], b=node[link.b], properties=link.properties.times(share)))
        table = {
            (node[src], node[dst]): tuple(2 * self.link_number[hop >> 1] + hop % 2 for hop in route)
            for (src, dst), route in self._routes.items()
        }
        tiers = {link.tier for link in links}
        fabric = replace(
            whole,
            names=tuple(whole.names[each] for each in node),
            gpus=len(ranks),
            links=tuple(links),
            routing=KeptRoutes(table, ShortestPaths(len(node), len(ranks), links)),
            period=len(ranks),
            levels=tuple(
                replace(level, places=[level.places[rank] for rank in ranks])
                for level in whole.levels
                if level.tier in tiers
            ),
        )
        return self._with_circuits(fabric) if whole.switches else fabric

    def _with_circuits(self, fabric: Fabric) -> Fabric:
        switches = self._whole.switches
        routing = self._whole.routing
        node = self.node_number
        ranks = self._kept.ranks
        assert switches and isinstance(routing, CircuitRouting)
        kept = [node[each] for each in switches.nodes if each in node]
        packet = [link.b for link in fabric.links if link.role is LinkRole.PACKET]
        between_sites: Routing | None = fabric.routing if routing.between_sites else None

        def beside_the_first(block: int) -> int:
            return sum(1 for rank in ranks if rank // block == ranks[0] // block)

        return replace(
            fabric,
            switches=replace(
                switches,
                nodes=range(kept[0], kept[-1] + 1),
                port_links=[[self.link_number[link] for link in switches.port_links[rank]] for rank in ranks],
            ),
            routing=CircuitRouting(
                gpus_per_server=beside_the_first(routing.gpus_per_server),
                first_server=kept[-1] + 1,
                gpus_per_site=beside_the_first(routing.gpus_per_site),
                first_packet_switch=min(packet, default=None),
                between_sites=between_sites,
            ),
        )
