"""Multi-dimensional fabrics: in each dimension, the GPUs that differ only there form a ring, a switch or a mesh."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from math import prod
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from stepwire.emulator.fabrics.common import MAX_LINKS, Border, FabricSettings, LinkSettings, check_gpus
from stepwire.emulator.graph.fabric import Fabric, Level, Link, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


class _Dimension(NamedTuple):
    shape: str
    size: int
    stride: int
    first_switch: int

    def place(self, gpu: int) -> int:
        return gpu // self.stride % self.size

    def switch(self, gpu: int) -> int:
        return self.first_switch + gpu // (self.stride * self.size) * self.stride + gpu % self.stride

    def pairs(self, gpus: int) -> Iterator[tuple[int, int]]:
        for first in (gpu for gpu in range(gpus) if not self.place(gpu)):
            members = range(first, first + self.size * self.stride, self.stride)
            if self.shape == "switch":
                yield from ((gpu, self.switch(gpu)) for gpu in members)
            elif self.shape == "full" or self.size == 2:
                yield from combinations(members, 2)
            else:
                yield from pairwise([*members, first])

    def way(self, gpu: int, place: int) -> list[int]:
        """The nodes after this GPU, as far as the one with another place."""
        here = self.place(gpu)
        base, ahead = gpu - here * self.stride, (place - here) % self.size
        if self.shape != "ring":
            return [self.switch(gpu)] * (self.shape == "switch") + [base + place * self.stride]
        # Exactly half way round, even places go forwards and odd ones back, so that both directions carry alike.
        forwards = 2 * ahead < self.size + (here % 2 == 0)
        moves = range(1, ahead + 1) if forwards else range(-1, ahead - self.size - 1, -1)
        return [base + (here + by) % self.size * self.stride for by in moves]


@dataclass(frozen=True)
class DimensionOrder:
    """Traffic crosses the first dimension first, and GPUs forward it."""

    dimensions: tuple[_Dimension, ...]

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        nodes = [src]
        for dimension in self.dimensions:
            if dimension.place(src) != dimension.place(dst):
                nodes += dimension.way(nodes[-1], dimension.place(dst))
        return fabric.through(*nodes)


class DimSettings(LinkSettings):
    shape: Literal["ring", "switch", "full"]
    size: Annotated[Count, Field(ge=2)]

    @property
    def links_per_gpu(self) -> int:
        return {"switch": 1, "ring": min(self.size - 1, 2), "full": self.size - 1}[self.shape]


class DimsSettings(FabricSettings):
    kind: Literal["dims"]
    dims: tuple[DimSettings, ...] = Field(min_length=1)

    def build(self, seed: int) -> Fabric:
        gpus = prod(dim.size for dim in self.dims)
        check_gpus(gpus, "dims")
        if gpus * sum(dim.links_per_gpu for dim in self.dims) > 2 * MAX_LINKS:
            raise SettingError("dims", f"this makes more than {MAX_LINKS:,} links; use smaller meshes")
        names, links, dimensions, levels, stride = [f"gpu{rank}" for rank in range(gpus)], list[Link](), [], [], 1
        for number, dim in enumerate(self.dims, 1):
            dimension, properties = _Dimension(dim.shape, dim.size, stride, len(names)), dim.properties(self.efficiency)
            name, switched = f"dim{number}", dim.shape == "switch"
            names += [f"{name}_switch{n}" for n in range(gpus // dim.size * switched)]
            links += [Link(a, b, properties, name) for a, b in dimension.pairs(gpus)]
            places, rate_bps = [dimension.place(gpu) for gpu in range(gpus)], properties.rate_bps * dim.links_per_gpu
            levels.append(Level(name, name, dim.shape, places, rate_bps, properties.delay_s * (1 + switched)))
            dimensions.append(dimension)
            stride *= dim.size
        routing, period = DimensionOrder(tuple(dimensions)), gpus // self.dims[-1].size
        return Fabric(tuple(names), gpus, tuple(links), routing, seed, period, levels=tuple(levels))

    def border(self, fabric: Fabric) -> Border:
        """At the last dimension's switches. Where it has none, each GPU gets one more link like its others there."""
        last = self.dims[-1]
        switches = range(len(fabric.names) - fabric.gpus // last.size, len(fabric.names))
        nodes = switches if last.shape == "switch" else range(fabric.gpus)
        return Border(nodes, fabric.gpus * last.rate * self.efficiency, last.delay)
