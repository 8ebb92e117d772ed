"""RailX (arXiv 2507.18889): nodes of directly connected chips, in a grid whose rows and columns circuit switches join.

Each rail is a two-way ring through a row or a column. The circuits are set before the job, and a node's chips share
them equally: each has its own part of every link, to the same chip of the other node.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stepwire.emulator.fabrics.common import MAX_LINKS, FabricSettings, LinkSettings, check_gpus
from stepwire.emulator.fabrics.hamiltonian import WITHOUT_ONE, Ring, decomposition
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkRole, Route
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import SettingError
from stepwire.settings import Count, Rank

Place = tuple[int, ...]  # of a node, in each dimension
DIMENSIONS = "x", "y"


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _moved(place: Place, dimension: int, to: int) -> Place:
    return (*place[:dimension], to, *place[dimension + 1 :])


@dataclass(frozen=True)
class RailXRouting:
    """Traffic crosses its node, then x and then y. Where that corner has failed, it crosses y first."""

    chips: int
    sizes: tuple[int, ...]
    places: Sequence[Place]  # of the working nodes
    number: dict[Place, int]
    torus: bool
    otherwise: ShortestPaths

    def _along(self, place: Place, dimension: int, to: int) -> list[Place]:
        """The nodes after this one. Half way round a ring, even places go forwards and odd ones back."""
        here = place[dimension]
        size = self.sizes[dimension]
        ways = [[to] if here != to else []]
        if self.torus:
            ways = [[(here + way * n) % size for n in range(1, way * (to - here) % size + 1)] for way in (1, -1)]
        places = [[_moved(place, dimension, n) for n in way] for way in ways]
        working = [[each for each in way if each in self.number] for way in places]
        return min(working[::-1] if here % 2 else working, key=len)

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        near, _ = divmod(src, self.chips)
        far, chip = divmod(dst, self.chips)
        start = self.places[near]
        end = self.places[far]
        order = list(range(len(self.sizes)))
        if _moved(start, 0, end[0]) not in self.number:
            order.reverse()
        if _moved(start, order[0], end[order[0]]) not in self.number:
            return self.otherwise.route(fabric, src, dst)
        nodes = [start]
        for dimension in order:
            nodes += self._along(nodes[-1], dimension, end[dimension])
        return fabric.through(*dict.fromkeys([src, *(self.number[place] * self.chips + chip for place in nodes)]))

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        return [self.route(fabric, src, dst)]


class RailXSettings(FabricSettings):
    kind: Literal["railx"]
    nodes: Annotated[
        tuple[Annotated[int, Field(ge=2, le=129)], ...], BeforeValidator(_listed), Field(min_length=1, max_length=2)
    ]
    topology: Literal["hyperx", "torus"] = "hyperx"
    rails: Count | None = None
    port: LinkSettings
    chips_per_node: Annotated[int, Field(ge=1, le=256)] = 1
    node_link: LinkSettings | None = None
    failed: tuple[Rank, ...] | None = None

    @model_validator(mode="after")
    def _can_be_wired(self) -> Self:
        if self.chips_per_node > 1 and self.node_link is None:
            raise SettingError(
                "node_link", "missing; add the link between two chips, like {rate: 1600 Gb/s, delay: 10 ns}"
            )
        if self.topology == "hyperx":
            for size in self.nodes:
                if size in WITHOUT_ONE:
                    problem = f"no {size - 1} rings through {size} nodes use each ordered pair once"
                    raise SettingError("nodes", f"{problem}; give {size - 1} or {size + 1}, or use topology: torus")
                if self.rails_of(size) % (size - 1):
                    raise SettingError(
                        "rails", f"a HyperX of {size} nodes needs {size - 1} rings; give a multiple of that"
                    )
        nodes = prod(self.nodes)
        if any(node >= nodes for node in self.failed or ()) or (nodes - len(set(self.failed or ()))) < 2:
            raise SettingError("failed", f"give nodes from 0 to {nodes - 1}, row by row, and leave two or more working")
        return self

    def rails_of(self, size: int) -> int:
        """A node's rails in a dimension of this many nodes."""
        return self.rails or size - 1

    @property
    def circuit_switches(self) -> int:
        return sum(self.rails_of(size) * prod(self.nodes) // size for size in self.nodes)

    def _rings(self, size: int) -> list[Ring]:
        return decomposition(size) if self.topology == "hyperx" else [tuple(range(size))]

    def _circuits(self, dimension: int, number: dict[Place, int]) -> Iterator[tuple[tuple[int, int], int]]:
        """Each pair of nodes, with its circuits. A switch joins a failed node's two neighbours to each other."""
        size = self.nodes[dimension]
        rings = self._rings(self.nodes[dimension])
        for first in dict.fromkeys(_moved(place, dimension, 0) for place in number):
            along = {n: _moved(first, dimension, n) for n in range(size)}
            line = {n: number[place] for n, place in along.items() if place in number}
            cycles = ([line[n] for n in ring if n in line] for ring in rings)
            pairs = Counter((min(both), max(both)) for cycle in cycles for both in pairwise([*cycle, cycle[0]]))
            yield from (
                (pair, count * self.rails_of(size) // len(rings)) for pair, count in pairs.items() if len(line) > 1
            )

    def build(self, seed: int) -> Fabric:
        chips = self.chips_per_node
        every = (place[::-1] for place in product(*map(range, reversed(self.nodes))))
        places = [place for n, place in enumerate(every) if n not in (self.failed or ())]
        gpus = chips * len(places)
        number = {place: node for node, place in enumerate(places)}
        check_gpus(gpus, "nodes")
        if gpus * (chips - 1 + sum(2 if self.topology == "torus" else size - 1 for size in self.nodes)) > 2 * MAX_LINKS:
            raise SettingError("nodes", f"this makes more than {MAX_LINKS:,} links; use fewer nodes or chips")
        links: list[Link] = []
        levels: list[Level] = []
        if self.node_link and chips > 1:
            inside = self.node_link.properties(self.efficiency)
            pairs = (pair for first in range(0, gpus, chips) for pair in combinations(range(first, first + chips), 2))
            links += [Link(a, b, inside, LinkRole.SCALE_UP) for a, b in pairs]
            node = Level(
                name="node",
                role=LinkRole.SCALE_UP,
                shape="full",
                places=[*range(chips)] * len(places),
                rate_bps=inside.rate_bps * (chips - 1),
                delay_s=inside.delay_s,
            )
            levels.append(node)
        for dimension, (name, size) in enumerate(zip(DIMENSIONS, self.nodes, strict=False)):
            for (a, b), circuits in self._circuits(dimension, number):
                share = self.port.properties(self.efficiency * circuits / chips)
                links += [Link(a * chips + n, b * chips + n, share, LinkRole.FIXED_CIRCUIT, name) for n in range(chips)]
            rings = self._rings(size)
            level = Level(
                name=name,
                role=LinkRole.FIXED_CIRCUIT,
                label=name,
                shape="full" if self.topology == "hyperx" else "ring",
                places=[place[dimension] for place in places for _ in range(chips)],
                rate_bps=2 * self.rails_of(size) * self.port.rate * self.efficiency / chips,
                delay_s=self.port.delay,
                rings=tuple(rings if len(rings) > 1 or size == 2 else [rings[0], rings[0][::-1]]),
            )
            levels.append(level)
        paths = ShortestPaths(gpus, gpus, links)
        tiers = {link.tier for link in links}
        if len(paths.costs_to(0)) < gpus:
            raise SettingError("failed", "some working nodes share no row or column with the others; name fewer")
        return Fabric(
            names=tuple(f"gpu{rank}" for rank in range(gpus)),
            gpus=gpus,
            links=tuple(links),
            routing=RailXRouting(chips, self.nodes, places, number, self.topology == "torus", paths),
            seed=seed,
            period=gpus if self.failed else gpus // self.nodes[-1],
            levels=tuple(level for level in levels if level.tier in tiers),
        )
