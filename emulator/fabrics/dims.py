"""Multi-dimensional fabrics: in each dimension, the GPUs that differ only there form a ring, a switch or a mesh."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from math import prod
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from stepwire.emulator.fabrics.common import MAX_LINKS, Border, FabricSettings, LinkSettings, check_gpus
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkRole, Route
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
        for first in range(gpus):
            if not self.place(first):
                members = range(first, first + self.size * self.stride, self.stride)
                if self.shape == "switch":
                    yield from ((gpu, self.switch(gpu)) for gpu in members)
                elif self.shape == "full" or self.size == 2:
                    yield from combinations(members, 2)
                else:
                    yield from pairwise([*members, first])

    def ways(self, gpu: int, place: int) -> list[list[int]]:
        """The shortest ways to another place, each as the nodes after this GPU. The preferred way comes first."""
        here = self.place(gpu)
        base = gpu - here * self.stride
        ahead = (place - here) % self.size
        if self.shape == "switch":
            return [[self.switch(gpu), base + place * self.stride]]
        if self.shape == "full" or self.size == 2:
            return [[base + place * self.stride]]
        forwards = range(1, ahead + 1)
        backwards = range(-1, ahead - self.size - 1, -1)
        if len(forwards) != len(backwards):
            options = [min(forwards, backwards, key=len)]
        elif here % 2 == 0:  # half way round, even places go forwards and odd ones back, to load both directions alike
            options = [forwards, backwards]
        else:
            options = [backwards, forwards]
        return [[base + (here + by) % self.size * self.stride for by in moves] for moves in options]


@dataclass(frozen=True)
class DimensionOrder:
    """Dimension-order routing: traffic crosses the first dimension first, and GPUs forward it."""

    dimensions: tuple[_Dimension, ...]

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        nodes = [src]
        for dimension in self.dimensions:
            if dimension.place(src) != dimension.place(dst):
                nodes += dimension.ways(nodes[-1], dimension.place(dst))[0]
        return fabric.through(*nodes)

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        paths = [[src]]
        for dimension in self.dimensions:
            if dimension.place(src) != dimension.place(dst):
                paths = [nodes + way for nodes in paths for way in dimension.ways(nodes[-1], dimension.place(dst))]
        return [fabric.through(*nodes) for nodes in paths]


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
        names = [f"gpu{rank}" for rank in range(gpus)]
        links: list[Link] = []
        dimensions = []
        levels = []
        stride = 1
        for number, dim in enumerate(self.dims, 1):
            dimension = _Dimension(dim.shape, dim.size, stride, len(names))
            properties = dim.properties(self.efficiency)
            name = f"dim{number}"
            switched = dim.shape == "switch"
            if switched:
                names += [f"{name}_switch{n}" for n in range(gpus // dim.size)]
            links += [Link(a, b, properties, LinkRole.GENERIC, label=name) for a, b in dimension.pairs(gpus)]
            level = Level(
                name=name,
                role=LinkRole.GENERIC,
                label=name,
                shape=dim.shape,
                places=[dimension.place(gpu) for gpu in range(gpus)],
                rate_bps=properties.rate_bps * dim.links_per_gpu,
                delay_s=2 * properties.delay_s if switched else properties.delay_s,
            )
            levels.append(level)
            dimensions.append(dimension)
            stride *= dim.size
        routing = DimensionOrder(tuple(dimensions))
        period = gpus // self.dims[-1].size
        return Fabric(
            names=tuple(names),
            gpus=gpus,
            links=tuple(links),
            routing=routing,
            seed=seed,
            period=period,
            levels=tuple(levels),
        )

    def border(self, fabric: Fabric) -> Border:
        """A gateway joins the last dimension's switches.

        Where there are none, each GPU gets one more link, to the gateway.
        """
        last = self.dims[-1]
        switches = range(len(fabric.names) - fabric.gpus // last.size, len(fabric.names))
        nodes = switches if last.shape == "switch" else range(fabric.gpus)
        return Border(nodes, fabric.gpus * last.rate * self.efficiency, last.delay)
