"""The switches and uplinks of a folded Clos, and the routes over them.

Leaves make up a pod, and each is joined to each of the pod's spines. With three tiers, the nth spines of all pods are
joined to the cores of plane n. Where a switch has ports to spare, it has several links to each neighbour.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil

from stepwire.emulator.fabrics.servers import ServerNodes
from stepwire.emulator.graph.fabric import Fabric, Route


@dataclass(frozen=True, kw_only=True)
class ClosWiring:
    """Nodes are the GPUs, leaves, spines and cores. Links start with the leaves' uplinks, and then the spines'."""

    servers: ServerNodes
    gpus: int
    gpus_per_row: int  # a row of servers shares one leaf, or one for each rail
    rails: int  # leaves in a row
    leaves_per_pod: int
    leaf_uplinks: int
    spines: int  # of a pod
    spine_uplinks: int
    cores: int  # of a plane
    pxn: bool

    @cached_property
    def leaves(self) -> int:
        return ceil(self.gpus / self.gpus_per_row) * self.rails

    @cached_property
    def pods(self) -> int:
        return ceil(self.leaves / self.leaves_per_pod)

    def leaf(self, gpu: int) -> int:
        return gpu // self.gpus_per_row * self.rails + self.servers.nic(gpu) % self.rails

    def leaf_links(self) -> Iterator[tuple[int, int]]:
        first_spine = self.gpus + self.leaves
        for leaf, port in product(range(self.leaves), range(self.leaf_uplinks)):
            yield self.gpus + leaf, first_spine + leaf // self.leaves_per_pod * self.spines + port % self.spines

    def spine_links(self) -> Iterator[tuple[int, int]]:
        first_spine = self.gpus + self.leaves
        spines = self.pods * self.spines
        for spine, port in product(range(spines), range(self.spine_uplinks)):
            yield first_spine + spine, first_spine + spines + spine % self.spines * self.cores + port % self.cores

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        if self.servers.together(src, dst):
            return self.servers.inside(fabric, src, dst)
        out, near, far, back = self._ends(fabric, src, dst)
        if near == far:
            return out + back
        choice = fabric.ecmp(self.gpus + near, src, dst, self._choices(near, far))
        return out + self._between(near, far, choice) + back

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        if self.servers.together(src, dst):
            return [self.route(fabric, src, dst)]
        out, near, far, back = self._ends(fabric, src, dst)
        if near == far:
            return [out + back]
        return [out + self._between(near, far, choice) + back for choice in range(self._choices(near, far))]

    def _ends(self, fabric: Fabric, src: int, dst: int) -> tuple[Route, int, int, Route]:
        """The hops to the first leaf, that leaf, the last leaf, and the hops from there."""
        servers = self.servers
        relay = servers.relay(src, dst) if self.pxn else src
        near = self.leaf(relay)
        far = self.leaf(dst)
        out = servers.inside(fabric, src, relay) + fabric.through(*servers.way_out(relay), self.gpus + near)
        return out, near, far, fabric.through(self.gpus + far, *reversed(servers.way_out(dst)))

    def _choices(self, near: int, far: int) -> int:
        """Each switch on the way up picks any uplink, and each on the way down one of its parallel links."""
        in_pod = self.leaf_uplinks * (self.leaf_uplinks // self.spines)
        if near // self.leaves_per_pod == far // self.leaves_per_pod:
            return in_pod
        return in_pod * self.spine_uplinks * (self.spine_uplinks // self.cores)

    def _between(self, near: int, far: int, choice: int) -> Route:
        choice, port = divmod(choice, self.leaf_uplinks)
        choice, lane = divmod(choice, self.leaf_uplinks // self.spines)
        plane = port % self.spines
        up = near * self.leaf_uplinks + port
        down = far * self.leaf_uplinks + lane * self.spines + plane
        near_pod = near // self.leaves_per_pod
        far_pod = far // self.leaves_per_pod
        if near_pod == far_pod:
            return 2 * up, 2 * down + 1
        lane, port = divmod(choice, self.spine_uplinks)
        first = self.leaves * self.leaf_uplinks
        to_core = first + (near_pod * self.spines + plane) * self.spine_uplinks + port
        from_core = first + (far_pod * self.spines + plane) * self.spine_uplinks + lane * self.cores + port % self.cores
        return 2 * up, 2 * to_core, 2 * from_core + 1, 2 * down + 1
