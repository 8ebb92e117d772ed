"""The switches and uplinks of a folded Clos, and the routes over them.

Leaves make up a pod, and each is joined to each of the pod's spines. With three tiers, the nth spines of all pods are
joined to the cores of plane n. Where a switch has ports to spare, it has several links to each neighbour.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil

from stepwire.emulator.fabrics.servers import Numbers, ServerNodes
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

    def leaf(self, gpu: Numbers) -> Numbers:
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

    @property
    def choices_in_a_pod(self) -> int:
        """Each switch on the way up picks any uplink, and each on the way down one of its parallel links."""
        return self.leaf_uplinks * (self.leaf_uplinks // self.spines)

    @property
    def choices_between_pods(self) -> int:
        return self.choices_in_a_pod * self.spine_uplinks * (self.spine_uplinks // max(self.cores, 1))

    def _share_a_pod(self, near: int, far: int) -> bool:
        return near // self.leaves_per_pod == far // self.leaves_per_pod

    def _choices(self, near: int, far: int) -> int:
        return self.choices_in_a_pod if self._share_a_pod(near, far) else self.choices_between_pods

    def _between(self, near: int, far: int, choice: int) -> Route:
        up, down = self.leaf_hops(near, far, choice)
        return (up, down) if self._share_a_pod(near, far) else (up, *self.core_hops(near, far, choice), down)

    def leaf_hops(self, near: Numbers, far: Numbers, choice: Numbers) -> tuple[Numbers, Numbers]:
        """Up from one leaf, and down to the other."""
        port = choice % self.leaf_uplinks
        lane = choice // self.leaf_uplinks % (self.leaf_uplinks // self.spines)
        up = near * self.leaf_uplinks + port
        down = far * self.leaf_uplinks + lane * self.spines + port % self.spines
        return 2 * up, 2 * down + 1

    def core_hops(self, near: Numbers, far: Numbers, choice: Numbers) -> tuple[Numbers, Numbers]:
        """Up from the spine of one leaf's pod, and down to the other's."""
        plane = choice % self.leaf_uplinks % self.spines
        port = choice // self.choices_in_a_pod % self.spine_uplinks
        lane = choice // self.choices_in_a_pod // self.spine_uplinks
        first = self.leaves * self.leaf_uplinks
        near_spine = near // self.leaves_per_pod * self.spines + plane
        far_spine = far // self.leaves_per_pod * self.spines + plane
        to_core = first + near_spine * self.spine_uplinks + port
        from_core = first + far_spine * self.spine_uplinks + lane * self.cores + port % self.cores
        return 2 * to_core, 2 * from_core + 1
