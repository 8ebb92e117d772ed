"""Finds a group's servers, and the switches that can reduce for it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import inf

import numpy as np

from stepwire.emulator.fabrics.bulk_routes import routes_between
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.gpus import GpuProfile
from stepwire.interconnects import INTERCONNECTS
from stepwire.workloads.plan.grid import ReductionTree, Servers
from stepwire.workloads.plan.nccl_settings import NcclSettings

_MIN_NVLS_GPUS = 3  # NCCL does not use NVLS on fewer
_PROFILE_LINK_DELAY_S = 1e-6  # of each network link, in the clusters that a profile's latencies stand for
Placed = tuple[Servers, tuple[int, ...]]  # a group's servers, and the node of each switch that they name


def first_rank_of_server(fabric: Fabric) -> list[int]:
    """For each rank. Where the fabric has no scale-up links, each GPU is a server."""
    if places := next((level.places for level in fabric.levels if level.role is LinkRole.SCALE_UP), None):
        return [rank - place for rank, place in enumerate(places)]
    switch_of = _scale_up_switches(fabric)
    first_on: dict[int, int] = {}
    return [first_on.setdefault(switch_of.get(rank, rank), rank) for rank in range(fabric.gpus)]


def _scale_up_switches(fabric: Fabric) -> dict[int, int]:
    """By GPU."""
    ends = (sorted((link.a, link.b)) for link in fabric.links if link.role is LinkRole.SCALE_UP)
    return {gpu: switch for gpu, switch in ends if switch >= fabric.gpus}


class ServerFinder:
    def __init__(self, fabric: Fabric, nccl: NcclSettings) -> None:
        self._fabric = fabric
        self._nccl = nccl
        self._server_of = first_rank_of_server(fabric)
        self._shared: dict[Servers, Servers] = {}  # equal groups share one object, and its caches
        self._by_shape: dict[object, Placed] = {}

    @cached_property
    def _links(self) -> Servers:
        """What all groups share. On a textbook fabric, `algorithm: nccl` has an H100's software on InfiniBand."""
        fabric = self._fabric
        gpu = fabric.gpu or GpuProfile.named("h100")
        # A graph has no levels, so there the GPUs' own links stand for them.
        tiers = [(level.role, level.rate_bps) for level in fabric.levels]
        tiers += [(link.role, link.properties.rate_bps) for link in fabric.links if min(link.a, link.b) < fabric.gpus]
        scale_up_bps = next((rate_bps for role, rate_bps in tiers if role is LinkRole.SCALE_UP), inf)
        return Servers(
            members=(),
            gpu=gpu,
            interconnect=fabric.interconnect or INTERCONNECTS["infiniband"],
            nccl=self._nccl,
            nics_per_gpu=len(self._nics) / fabric.gpus or 1.0,
            scale_up_bps=scale_up_bps,
            scale_up_delay_s=2 * gpu.scale_up_delay if scale_up_bps < inf else 0.0,
            nic_bps=next((rate_bps for role, rate_bps in tiers if role is not LinkRole.SCALE_UP), scale_up_bps),
            nic_delay_s=2 * _PROFILE_LINK_DELAY_S,
            farthest_s=0.0,
            circuits=fabric.switches is not None,
        )

    @cached_property
    def _scale_up_switch(self) -> dict[int, int]:
        return _scale_up_switches(self._fabric)

    @cached_property
    def _nics(self) -> set[int]:
        return {link.b for link in self._fabric.links if link.role is LinkRole.PCIE}

    def of(self, group: Sequence[int], switches: str | None) -> Placed:
        return self.of_each([group], switches)[0]

    def of_each(self, groups: Sequence[Sequence[int]], switches: str | None) -> list[Placed]:
        """`switches` is `AlgorithmSpec`'s."""
        if switches or not self._fabric.levels:
            return [self._find(group, switches) for group in groups]
        # Groups have the same `Servers` if they lie alike in their servers, and reach equally far.
        lowest, highest = (np.array(list(map(end, groups))) for end in (min, max))
        delays_s = self._fabric.arrays.delay_s[routes_between(self._fabric, lowest, highest)].sum(axis=1)
        found = []
        for group, delay_s in zip(groups, delays_s.tolist(), strict=True):
            first = self._server_of[group[0]]
            shape = delay_s, *[(rank - first, self._server_of[rank] - first) for rank in group]
            if shape not in self._by_shape:
                self._by_shape[shape] = self._find(group, None)
            found.append(self._by_shape[shape])
        return found

    def _find(self, group: Sequence[int], switches: str | None) -> Placed:
        fabric = self._fabric
        by_server: defaultdict[int, list[int]] = defaultdict(list)
        for rank in sorted(group):
            by_server[self._server_of[rank]].append(rank)
        servers = list(by_server.values())
        positions = {rank: position for position, rank in enumerate(group)}

        def position(node: int) -> int:
            return positions.setdefault(node, len(positions))

        def placed(edges: Sequence[tuple[int, int]]) -> ReductionTree:
            return tuple((position(child), position(parent)) for child, parent in edges)

        found = replace(
            self._links,
            members=tuple(tuple(map(position, ranks)) for ranks in servers),
            farthest_s=sum(fabric.properties(hop).delay_s for hop in fabric.route(servers[0][0], servers[-1][-1])),
        )
        if switches == "one tree":
            found = replace(found, whole_tree=placed(self._tree(group)))
        elif switches and fabric.in_network != "none":
            if found.gpu.nvls_efficiency and self._nccl.nvls_enable and found.rails >= _MIN_NVLS_GPUS:
                found = replace(found, scale_up_switches=tuple(position(self._root(ranks)[0]) for ranks in servers))
            if fabric.in_network == "all" and len(servers) > 1:
                trees = [self._tree(rail) for rail in zip(*servers, strict=False)]
                found = replace(found, rail_trees=tuple(map(placed, trees)) if all(trees) else ())
        return self._shared.setdefault(found, found), tuple(positions)[len(group) :]

    def _root(self, gpus: Sequence[int]) -> list[int]:
        """The switch that all these GPUs are on, or else the one half-way between the outermost two, if any."""
        fabric = self._fabric
        first = min(gpus)
        last = max(gpus)
        if fabric.switches and self._server_of[first] != self._server_of[last]:
            return []
        if self._server_of[first] == self._server_of[last] and first in self._scale_up_switch:
            return [self._scale_up_switch[first]]
        common = set.intersection(*(set(fabric.neighbours[gpu]) for gpu in gpus)) - self._nics
        if nearest := [node for node in sorted(common) if node >= fabric.gpus and not fabric.is_circuit_switch(node)]:
            return nearest[:1]
        toward = fabric.next_toward(last)
        path = [first]
        while path[-1] != last and path[-1] in toward:
            path.append(toward[path[-1]])
        return [path[len(path) // 2]] if len(path) > 2 else []

    def _tree(self, gpus: Sequence[int]) -> list[tuple[int, int]]:
        """Edges from the GPUs to a root switch. Every switch where branches meet reduces."""
        root = self._root(gpus)
        if not root or not all(gpu in self._fabric.next_toward(root[0]) for gpu in gpus):
            return []
        toward = self._fabric.next_toward(root[0])
        used = set(root)
        for node in gpus:
            while node not in used:
                used.add(node)
                node = toward[node]
        branches = Counter(toward[node] for node in used - set(root))
        reducing = {node for node, count in branches.items() if count > 1 and node not in self._nics} | set(root)

        def parent(node: int) -> int:
            return toward[node] if toward[node] in reducing else parent(toward[node])

        switches = [node for node in reversed(toward) if node in reducing and node not in root]
        return [(node, parent(node)) for node in (*gpus, *switches)]
