"""Sites of any other kind of fabric, each with a gateway, joined by long-haul links."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, pairwise, product
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.fabrics.clos import ClosSettings
from stepwire.emulator.fabrics.common import Border, FabricSettings, check_gpus, check_jitter
from stepwire.emulator.fabrics.dims import DimsSettings
from stepwire.emulator.fabrics.graph import GraphSettings
from stepwire.emulator.fabrics.leaf_spine import LeafSpineSettings
from stepwire.emulator.fabrics.long_haul import LongHaul, LongHaulSettings
from stepwire.emulator.fabrics.long_haul_summary import describe
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.rail import RailSettings
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole, Route, Routing
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import SettingError, under
from stepwire.gpus import GpuProfile
from stepwire.interconnects import Interconnect
from stepwire.results.network import OpticalLink
from stepwire.settings import Time

MAX_SITES = 64
MAX_HASHED = 512
Site = Annotated[
    RailSettings | LeafSpineSettings | ClosSettings | GraphSettings | OcsSettings | DimsSettings,
    Field(discriminator="kind"),
]


class _Placed(NamedTuple):
    """A site's own fabric, and where it lies in the whole."""

    fabric: Fabric
    first_gpu: int
    first_link: int


@dataclass(frozen=True)
class SiteRouting:
    """Inside a site, traffic takes the site's routes. Between sites, it takes the fewest long-haul links."""

    site_of: Sequence[int]
    placed: Sequence[_Placed]
    first_gateway: int
    inside: ShortestPaths  # without the long haul
    chains: dict[tuple[int, int], list[list[int]]]  # of sites, where several are as good
    lanes: dict[tuple[int, int], list[int]]  # hops, between neighbouring sites

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        near = self.site_of[src]
        far = self.site_of[dst]
        if near == far:
            site, first_gpu, first_link = self.placed[near]
            inside = (site if fabric.hashed else site.without_ecmp).route(src - first_gpu, dst - first_gpu)
            return tuple([hop + 2 * first_link for hop in inside])
        out = self.inside.between(fabric, src, self.first_gateway + near, (src, dst))
        back = self.inside.between(fabric, dst, self.first_gateway + far, (src, dst))
        chains = self.chains[near, far]
        across = (
            self.lanes[ends][fabric.ecmp(self.first_gateway + ends[0], src, dst, len(self.lanes[ends]))]
            for ends in pairwise(chains[fabric.ecmp(src, src, dst, len(chains))])
        )
        return (*out, *across, *_reversed(back))

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        near = self.site_of[src]
        far = self.site_of[dst]
        if near == far:
            site, first_gpu, first_link = self.placed[near]
            inside = site.routes(src - first_gpu, dst - first_gpu)
            return [tuple(hop + 2 * first_link for hop in route) for route in inside]
        outs = self.inside.all_between(src, self.first_gateway + near)
        backs = self.inside.all_between(dst, self.first_gateway + far)
        lanes_by_chain = ([self.lanes[ends] for ends in pairwise(chain)] for chain in self.chains[near, far])
        crossings = [across for lanes in lanes_by_chain for across in product(*lanes)]
        return [(*out, *across, *_reversed(back)) for out, across, back in product(outs, crossings, backs)]


def _reversed(route: Route) -> Route:
    return tuple(hop ^ 1 for hop in reversed(route))


class _Unjoined(NamedTuple):
    fabric: Fabric
    borders: list[Border]
    site_of: list[int]
    placed: list[_Placed]


def _inner_levels(sites: Sequence[Fabric], borders: Sequence[Border]) -> list[Level]:
    """The levels that all sites have in common, or else a single level for a whole site."""
    if sites[0].levels and len({tuple((each.name, each.shape) for each in site.levels) for site in sites}) == 1:
        return [
            replace(min(alike, key=lambda each: each.rate_bps), places=[p for each in alike for p in each.places])
            for alike in zip(*(site.levels for site in sites), strict=True)
        ]
    rate_bps = min(border.rate_bps / site.gpus for site, border in zip(sites, borders, strict=True))
    level = Level(
        name="site",
        role=sites[0].links[0].role,
        label=sites[0].links[0].label,
        shape="line",
        places=[gpu for site in sites for gpu in range(site.gpus)],
        rate_bps=rate_bps,
        delay_s=2 * max(border.delay_s for border in borders),
    )
    return [level]


def _side_by_side(sites: Sequence[Fabric], borders: Sequence[Border], seed: int) -> _Unjoined:
    firsts = [0, *accumulate(site.gpus for site in sites)]
    names = [f"gpu{rank}" for rank in range(firsts[-1])]
    links: list[Link] = []
    moved = []
    placed = []
    for number, (site, border) in enumerate(zip(sites, borders, strict=True)):
        switches = [f"site{number}_{name}" for name in site.names[site.gpus :]]
        nodes = [*range(firsts[number], firsts[number + 1]), *range(len(names), len(names) + len(switches))]
        placed.append(_Placed(site, firsts[number], len(links)))
        moved.append(border._replace(nodes=[nodes[node] for node in border.nodes]))
        names += switches
        links += [replace(link, a=nodes[link.a], b=nodes[link.b]) for link in site.links]
    levels = tuple(_inner_levels(sites, borders))
    gpus = firsts[-1]
    fabric = Fabric(
        names=tuple(names),
        gpus=gpus,
        links=tuple(links),
        routing=sites[0].routing,
        seed=seed,
        period=gpus,
        levels=levels,
        gpu=sites[0].gpu,
        interconnect=sites[0].interconnect,
        in_network=sites[0].in_network,
    )
    return _Unjoined(fabric, moved, [number for number, site in enumerate(sites) for _ in range(site.gpus)], placed)


class SitesSettings(FabricSettings):
    kind: Literal["sites"]
    sites: Annotated[int, Field(ge=2, le=MAX_SITES)]
    site: Site | None = None
    each_site: tuple[Site, ...] | None = None
    topology: Literal["line", "ring", "mesh"] = "line"
    long_haul: LongHaulSettings
    gateway_delay: Time | None = None

    @field_validator("sites", mode="before")
    @classmethod
    def _not_a_list(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError("this is their number; list sites that differ under each_site")
        return given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.site is None) == (self.each_site is None):
            raise SettingError("site", "give either site, for sites that are alike, or a list under each_site")
        if self.each_site is not None and len(self.each_site) != self.sites:
            raise SettingError("each_site", f"it lists {len(self.each_site)} of {self.sites} sites; list each once")
        if len(set(self.listed)) > 1 and any(isinstance(site, OcsSettings) for site in self.listed):
            raise SettingError("each_site", "sites with circuit switches must all be alike; use site instead")
        if (
            len({(site.real_gpu, site.real_interconnect, getattr(site, "in_network", None)) for site in self.listed})
            > 1
        ):
            raise SettingError(
                "each_site", "the sites' gpu, interconnect or in_network differ; give every site the same"
            )
        if any(site.prices for site in self.listed):
            raise SettingError("site" if self.site else "each_site", "prices hold for all sites; move them to fabric")
        if len(self.long_haul.distance) not in (1, len(self.pairs)):
            order = ", ".join(f"{a}-{b}" for a, b in self.pairs[:12]) + (", ..." if len(self.pairs) > 12 else "")
            problem = f"a {self.topology} of {self.sites} has {len(self.pairs)} links"
            raise SettingError(("long_haul", "distance"), f"{problem}; give one distance, or one for each: {order}")
        return self

    @property
    def listed(self) -> list[Site]:
        given = self.each_site or [self.site] * self.sites
        return [site.model_copy(update={"efficiency": site.efficiency * self.efficiency}) for site in given if site]

    @property
    def real_gpu(self) -> GpuProfile | None:
        return self.listed[0].real_gpu

    @property
    def real_interconnect(self) -> Interconnect | None:
        return self.listed[0].real_interconnect

    def link_payload_bps(self, fabric: Fabric, link: Link, line_bps: float) -> float:
        if link.role is LinkRole.LONG_HAUL:
            return line_bps * self.efficiency
        node = min(link.a, link.b)  # a gateway comes after all of its site's nodes
        if node < fabric.gpus:
            site = fabric.levels[-1].places[node]
        else:
            named = re.match(r"site(\d+)_", fabric.names[node])
            site = int(named[1]) if named else 0
        return self.listed[site].link_payload_bps(fabric, link, line_bps)

    def with_one_nic(self) -> Self | None:
        given = self.each_site or self.listed[:1]
        if not any(site.with_one_nic() for site in given):
            return None
        sites = tuple(site.with_one_nic() or site for site in given)
        return self.model_copy(update={"each_site": sites} if self.each_site else {"site": sites[0]})

    def at_full_rate(self) -> Self:
        given = self.each_site or self.listed[:1]
        if all(site.at_full_rate() is site for site in given):
            return self
        sites = tuple(site.at_full_rate() for site in given)
        return self.model_copy(update={"each_site": sites} if self.each_site else {"site": sites[0]})

    @property
    def circuits(self) -> OcsSettings | None:
        first = self.listed[0]
        return first if isinstance(first, OcsSettings) else None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The sites that each long-haul link joins."""
        if self.topology == "mesh":
            return list(combinations(range(self.sites), 2))
        line = list(pairwise(range(self.sites)))
        return [*line, (self.sites - 1, 0)] if self.topology == "ring" and self.sites > 2 else line

    def long_hauls(self, nics_bps: Sequence[float]) -> dict[tuple[int, int], LongHaul]:
        """Design each long-haul link. An oversubscription ratio refers to the smaller site's NICs."""
        distances_km = self.long_haul.distance * (len(self.pairs) // len(self.long_haul.distance))
        with under("long_haul"):
            return {
                (a, b): self.long_haul.link(km, min(nics_bps[a], nics_bps[b]), self.efficiency)
                for (a, b), km in zip(self.pairs, distances_km, strict=True)
            }

    def design(self) -> dict[tuple[int, int], LongHaul]:
        """The sites are built only if an oversubscription ratio needs the rate of their NICs."""
        if not self.long_haul.oversubscription:
            return self.long_hauls([0.0] * self.sites)
        return self.long_hauls([border.rate_bps for border in self._unjoined(0).borders])

    def optics(self) -> list[OpticalLink]:
        return [describe(ends, link, self.long_haul) for ends, link in self.design().items()]

    def _unjoined(self, seed: int) -> _Unjoined:
        if circuits := self.circuits:
            with under("site"):
                fabric = circuits.side_by_side(self.sites, seed)
            border = circuits.border(fabric)
            each = fabric.gpus // self.sites
            levels = [replace(level, places=[*level.places[:each]] * self.sites) for level in fabric.levels]
            borders = [border._replace(nodes=[node]) for node in border.nodes]
            return _Unjoined(
                replace(fabric, levels=tuple(levels)), borders, [g // each for g in range(fabric.gpus)], []
            )
        sites = []
        borders = []
        for number, settings in enumerate(self.listed):
            with under(*(("each_site", number) if self.each_site else ("site",))):
                sites.append(settings.build(seed + number))
                borders.append(settings.border(sites[-1]))
            check_gpus(sum(site.gpus for site in sites), "sites")
        return _side_by_side(sites, borders, seed)

    def build(self, seed: int) -> Fabric:
        fabric, borders, site_of, placed = self._unjoined(seed)
        names = (*fabric.names, *(f"site{n}" for n in range(self.sites)))
        first_gateway = len(fabric.names)
        links = list(fabric.links)
        for number, border in enumerate(borders):
            delay_s = border.delay_s if self.gateway_delay is None else self.gateway_delay
            properties = LinkProperties(border.rate_bps / len(border.nodes), delay_s)
            links += [Link(node, first_gateway + number, properties, LinkRole.GATEWAY) for node in border.nodes]
        inside = ShortestPaths(len(names), fabric.gpus, links)
        into_gateway = links[-1].properties
        hauls = self.long_hauls([border.rate_bps for border in borders])
        lanes = defaultdict(list)
        for (a, b), haul in hauls.items():
            for properties in self._lanes(haul):
                lanes[a, b].append(2 * len(links))
                lanes[b, a].append(2 * len(links) + 1)
                links.append(Link(first_gateway + a, first_gateway + b, properties, LinkRole.LONG_HAUL))
        routing: Routing = SiteRouting(site_of, placed, first_gateway, inside, _chains(hauls), dict(lanes))
        if isinstance(fabric.routing, CircuitRouting):
            routing = replace(fabric.routing, between_sites=routing)
        joined = replace(fabric, names=names, links=tuple(links), routing=routing)
        delay_s = max(haul.delay_s for haul in hauls.values()) + 2 * (into_gateway.delay_s + borders[-1].delay_s)
        port = links[inside.between(joined, 0, first_gateway, (0, 0))[0] >> 1]
        level = self._level(site_of, min(haul.rate_bps for haul in hauls.values()), delay_s, port)
        return replace(joined, levels=(*fabric.levels, level))

    def _lanes(self, haul: LongHaul) -> list[LinkProperties]:
        lanes = haul.lanes if self.long_haul.balance == "hash" else 1
        if lanes > MAX_HASHED:
            problem = f"each of {lanes:,} wavelengths would be a link of its own, and the most is {MAX_HASHED}"
            raise SettingError(("long_haul", "balance"), f"{problem}; use balance: trunk")
        check_jitter(self.long_haul.jitter, haul.delay_s, ("long_haul", "jitter"))
        return [replace(self.long_haul.impaired(haul.rate_bps / lanes, haul.delay_s), exact_queue=True)] * lanes

    def _level(self, site_of: Sequence[int], link_bps: float, delay_s: float, port: Link) -> Level:
        shape: Literal["line", "ring", "full"] = "full" if self.topology == "mesh" else self.topology
        links = {"line": 1, "ring": min(self.sites - 1, 2), "full": self.sites - 1}[shape]
        uncapped_bps = link_bps * links * self.sites / len(site_of)
        delay_s *= self.sites - 1 if shape == "line" else 1  # a ring laid on a line closes over all of it
        return Level(
            name="long haul",
            role=LinkRole.LONG_HAUL,
            shape=shape,
            places=site_of,
            rate_bps=min(uncapped_bps, port.properties.rate_bps),
            uncapped_bps=uncapped_bps,
            delay_s=delay_s,
            shared_port=(port.tier, port.properties.rate_bps),
        )


def _chains(hauls: dict[tuple[int, int], LongHaul]) -> dict[tuple[int, int], list[list[int]]]:
    """For each pair of sites, the sequences of sites with the fewest links and then the shortest distance."""
    import networkx

    graph = networkx.Graph()
    graph.add_weighted_edges_from((*ends, 10**12 + round(haul.line.distance_km * 1e3)) for ends, haul in hauls.items())
    every = networkx.all_pairs_all_shortest_paths(graph, weight="weight")
    return {(a, b): sorted(chains) for a, reached in every for b, chains in reached.items()}
