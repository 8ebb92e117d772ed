"""Routes on a fabric with circuits."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwire.emulator.graph.fabric import Fabric, Route, Routing
from stepwire.emulator.graph.trunk import Trunk


@dataclass(frozen=True)
class CircuitRouting:
    """A pair's traffic takes the rail of its higher rank both ways, so that ACKs need no second circuit."""

    gpus_per_server: int
    first_server: int
    gpus_per_site: int
    first_packet_switch: int | None  # each site has one
    between_sites: Routing | None = None
    packet_paths: Routing | None = None  # where the packet network is not one switch

    def remote(self, src: int, dst: int) -> bool:
        return src // self.gpus_per_site != dst // self.gpus_per_site

    def rails(self, gpus: int) -> list[range]:
        sites = range(0, gpus, self.gpus_per_site)
        rails = self.gpus_per_server
        return [range(first + rail, first + self.gpus_per_site, rails) for first in sites for rail in range(rails)]

    def by_packet(self, fabric: Fabric, src: int, dst: int) -> Route:
        if self.between_sites and self.remote(src, dst):
            return self.between_sites.route(fabric, src, dst)
        if self.packet_paths:
            return self.packet_paths.route(fabric, src, dst)
        assert self.first_packet_switch is not None
        return fabric.through(src, self.first_packet_switch + src // self.gpus_per_site, dst)

    def crossing(self, src: int, dst: int) -> tuple[int, int] | None:
        """The GPUs between which the traffic needs circuits, if it leaves its server but not its site."""
        rail = max(src, dst) % self.gpus_per_server
        near = src - src % self.gpus_per_server + rail
        far = dst - dst % self.gpus_per_server + rail
        return None if near == far or self.remote(src, dst) else (near, far)

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        """A nominal route, as if every GPU's first port led to every other GPU. `over` gives the real ones."""
        if self.remote(src, dst):
            return self.by_packet(fabric, src, dst)
        ends = self.crossing(src, dst)
        return self.over(fabric, src, dst, [Trunk(*ends, (0,), (0,))] if ends else [])

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        if self.between_sites and self.remote(src, dst):
            return self.between_sites.routes(fabric, src, dst)
        return [self.route(fabric, src, dst)]

    def over(self, fabric: Fabric, src: int, dst: int, legs: Sequence[Trunk | Route]) -> Route:
        """The route across these trunks and these stretches of the packet network, each in the direction of travel."""
        if not legs:
            return self._inside(fabric, src, dst)
        hops = [hop for leg in legs for hop in (fabric.trunk_hops(leg, dst) if isinstance(leg, Trunk) else leg)]
        near = fabric.ends(hops[0])[0]
        far = fabric.ends(hops[-1])[1]
        return (*self._inside(fabric, src, near), *hops, *self._inside(fabric, far, dst))

    def _inside(self, fabric: Fabric, src: int, dst: int) -> Route:
        return () if src == dst else fabric.through(src, self.first_server + src // self.gpus_per_server, dst)
