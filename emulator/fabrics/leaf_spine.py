"""Leaf-spine fabrics: consecutive ranks share a leaf, and ECMP spreads connections over the spines."""

from dataclasses import dataclass
from typing import Literal

from stepwire.emulator.fabrics.common import LinkSettings, SpineSettings, check_gpus
from stepwire.emulator.fabrics.servers import ServerNodes, scale_up_domains, server_levels
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


@dataclass(frozen=True)
class LeafSpineRouting:
    servers: ServerNodes
    gpus_per_leaf: int
    first_spine: int
    spines: int

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        if self.servers.together(src, dst):
            return self.servers.inside(fabric, src, dst)
        near, far = self._leaves(fabric, src, dst)
        if near == far:
            return self._by(fabric, src, dst, near)
        return self._by(fabric, src, dst, near, self.first_spine + fabric.ecmp(near, src, dst, self.spines), far)

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        near, far = self._leaves(fabric, src, dst)
        if near == far:
            return [self.route(fabric, src, dst)]
        return [self._by(fabric, src, dst, near, self.first_spine + spine, far) for spine in range(self.spines)]

    def _by(self, fabric: Fabric, src: int, dst: int, *switches: int) -> Route:
        return fabric.through(*self.servers.way_out(src), *switches, *reversed(self.servers.way_out(dst)))

    def _leaves(self, fabric: Fabric, src: int, dst: int) -> tuple[int, int]:
        return fabric.gpus + src // self.gpus_per_leaf, fabric.gpus + dst // self.gpus_per_leaf


class LeafSpineSettings(SpineSettings):
    kind: Literal["leaf-spine"]
    leaves: Count
    gpus_per_leaf: Count
    gpus_per_server: Count | None = None
    scale_up: LinkSettings | None = None

    @property
    def server_gpus(self) -> int:
        return self.gpus_per_server or 1

    def build(self, seed: int) -> Fabric:
        gpus = self.leaves * self.gpus_per_leaf
        each = self.gpus_per_server or 1
        check_gpus(gpus, "leaves")
        if self.leaves > 1 and not self.spines:
            raise SettingError("spines", "without a spine the leaves are not connected; give 1 or more")
        if self.gpus_per_leaf % each:
            raise SettingError("gpus_per_leaf", f"a leaf holds whole servers; give a multiple of {each}")
        first_spine = gpus + self.leaves
        spines, uplinks = self.spine_tier(range(gpus, first_spine), self.gpus_per_leaf * self.nics_per_gpu, first_spine)
        names = (
            *(f"gpu{rank}" for rank in range(gpus)),
            *(f"leaf{leaf}" for leaf in range(self.leaves)),
            *spines,
        )
        servers, scale_up = scale_up_domains(gpus // each, each, self.scale_up_link(self.scale_up), len(names))
        nodes = ServerNodes(
            gpus_per_server=each,
            nics=min(self.nics_per_server or each, each),
            first_server=len(names),
            first_nic=len(names) + len(servers),
        )
        nic = self.nic_link(max(self.nics_in_use, 1))
        leaf_of = {nodes.way_out(rank)[-1]: gpus + rank // self.gpus_per_leaf for rank in range(gpus)}
        links = [Link(near, leaf, nic, LinkRole.NIC) for near, leaf in leaf_of.items()] + uplinks
        nics, pcie = nodes.shared_nics(scale_up, nic)
        one_gpus_share = self.nic_link(self.nics_in_use)
        return Fabric(
            names=(*names, *servers, *nics),
            gpus=gpus,
            links=(*links, *scale_up, *pcie),
            routing=LeafSpineRouting(nodes, self.gpus_per_leaf, first_spine, len(spines)),
            seed=seed,
            period=self.gpus_per_leaf,
            levels=server_levels(scale_up, each) + self._levels(gpus, one_gpus_share, uplinks),
            gpu=self.gpu,
            interconnect=self.real_interconnect,
            in_network=self.reducing_switches,
        )

    def _levels(self, gpus: int, nic: LinkProperties, uplinks: list[Link]) -> tuple[Level, ...]:
        leaf = Level(
            name="leaf",
            role=LinkRole.NIC,
            shape="switch",
            places=[rank % self.gpus_per_leaf // (self.gpus_per_server or 1) for rank in range(gpus)],
            rate_bps=nic.rate_bps,
            delay_s=2 * nic.delay_s,
        )
        if not self.spines:
            return (leaf,)
        uplink = uplinks[0].properties
        spine = Level(
            name="spine",
            role=LinkRole.UPLINK,
            shape="switch",
            places=[rank // self.gpus_per_leaf for rank in range(gpus)],
            rate_bps=min(uplink.rate_bps * len(uplinks) / gpus, nic.rate_bps),
            delay_s=2 * (nic.delay_s + uplink.delay_s),
            shared_port=(leaf.tier, nic.rate_bps),
        )
        return leaf, spine
