"""The graph that every kind of fabric builds: nodes, two-way links and the routes over them.

Nodes are numbered with the GPUs first, so a GPU's node is its rank. A *hop* is one direction of a link:
hop 2i runs from link i's `a` to its `b`, and hop 2i + 1 runs back.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise
from typing import Protocol

Route = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Wire:
    """How a link treats frames, the same in each direction."""

    rate_bps: float  # payload only
    delay_s: float  # one way
    buffer_bytes: int | None = None  # None is deep enough never to drop
    loss: float = 0.0
    jitter_s: float = 0.0

    @property
    def lossless(self) -> bool:
        return self.buffer_bytes is None and not self.loss

    def scaled(self, byte_factor: int, time_factor: float) -> "Wire":
        return Wire(
            rate_bps=self.rate_bps / (byte_factor * time_factor),
            delay_s=self.delay_s * time_factor,
            buffer_bytes=None if self.buffer_bytes is None else self.buffer_bytes // byte_factor,
            loss=self.loss,
            jitter_s=self.jitter_s * time_factor,
        )


@dataclass(frozen=True, slots=True)
class Link:
    a: int
    b: int
    wire: Wire
    tier: str  # its role in the fabric, such as "scale-up" or "nic"


class Routing(Protocol):
    def route(self, fabric: "Fabric", src: int, dst: int) -> Route:
        """The hops from one GPU to another."""


@dataclass(frozen=True)
class RouteTable:
    """Routes worked out beforehand."""

    routes: dict[tuple[int, int], Route]

    def route(self, fabric: "Fabric", src: int, dst: int) -> Route:
        return self.routes[src, dst]


@dataclass(frozen=True)
class Fabric:
    names: tuple[str, ...]
    gpus: int
    links: tuple[Link, ...]
    routing: Routing
    seed: int
    # Adding this to every rank changes no route's rates or delays. It lets models skip repeated work.
    period: int

    def route(self, src: int, dst: int) -> Route:
        return self.routing.route(self, src, dst)

    @property
    def hops(self) -> range:
        return range(2 * len(self.links))

    @property
    def lossless(self) -> bool:
        return all(link.wire.lossless for link in self.links)

    def ends(self, hop: int) -> tuple[int, int]:
        link = self.links[hop >> 1]
        return (link.b, link.a) if hop & 1 else (link.a, link.b)

    def wire(self, hop: int) -> Wire:
        return self.links[hop >> 1].wire

    def hop_name(self, hop: int) -> str:
        return " -> ".join(self.names[node] for node in self.ends(hop))

    def through(self, *nodes: int) -> Route:
        """The route that visits these neighbouring nodes in order."""
        return tuple(map(self._hop_between.__getitem__, pairwise(nodes)))

    def ecmp(self, node: int, src: int, dst: int, choices: int) -> int:
        """Which of its equal next hops a node gives to the connection from `src` to `dst`."""
        digest = blake2b(f"{self.seed} {node} {src} {dst}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) % choices

    def scaled(self, byte_factor: int, time_factor: float) -> "Fabric":
        links = (replace(link, wire=link.wire.scaled(byte_factor, time_factor)) for link in self.links)
        return replace(self, links=tuple(links))

    def routed(self, pairs: Iterable[tuple[int, int]]) -> "Fabric":
        """As plain data, with only the routes between these pairs, in both directions."""
        routes = {pair: self.route(*pair) for a, b in pairs for pair in ((a, b), (b, a))}
        return replace(self, routing=RouteTable(routes))

    @cached_property
    def _hop_between(self) -> dict[tuple[int, int], int]:
        return {self.ends(hop): hop for hop in self.hops}
