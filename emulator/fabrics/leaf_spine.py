"""Two-tier Clos fabrics: consecutive ranks share a leaf, and ECMP spreads connections over the spines."""

from dataclasses import dataclass
from typing import Literal

from stepwire.emulator.fabrics.common import SpineSettings, check_gpus
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


@dataclass(frozen=True)
class LeafSpineRouting:
    gpus_per_leaf: int
    first_spine: int
    spines: int

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        near, far = self._leaves(fabric, src, dst)
        if near == far:
            return fabric.through(src, near, dst)
        return fabric.through(src, near, self.first_spine + fabric.ecmp(near, src, dst, self.spines), far, dst)

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        near, far = self._leaves(fabric, src, dst)
        if near == far:
            return [self.route(fabric, src, dst)]
        return [fabric.through(src, near, self.first_spine + spine, far, dst) for spine in range(self.spines)]

    def _leaves(self, fabric: Fabric, src: int, dst: int) -> tuple[int, int]:
        return fabric.gpus + src // self.gpus_per_leaf, fabric.gpus + dst // self.gpus_per_leaf


class LeafSpineSettings(SpineSettings):
    kind: Literal["leaf-spine"]
    leaves: Count
    gpus_per_leaf: Count

    def build(self, seed: int) -> Fabric:
        gpus = self.leaves * self.gpus_per_leaf
        check_gpus(gpus, "leaves")
        if self.leaves > 1 and not self.spines:
            raise SettingError("spines", "without a spine the leaves are not connected; give 1 or more")
        first_spine = gpus + self.leaves
        names = (
            *(f"gpu{rank}" for rank in range(gpus)),
            *(f"leaf{leaf}" for leaf in range(self.leaves)),
            *(f"spine{spine}" for spine in range(self.spines)),
        )
        nic = self.nic.properties(self.payload_share * self.nics_per_gpu(1))
        links = [Link(rank, gpus + rank // self.gpus_per_leaf, nic, LinkRole.NIC) for rank in range(gpus)]
        links += self.uplinks(range(gpus, first_spine), self.gpus_per_leaf * self.nics_per_gpu(1), first_spine)
        routing = LeafSpineRouting(self.gpus_per_leaf, first_spine, self.spines)
        levels = self._levels(gpus, nic, links[-1].properties)
        return Fabric(
            names=names,
            gpus=gpus,
            links=tuple(links),
            routing=routing,
            seed=seed,
            period=self.gpus_per_leaf,
            levels=levels,
            gpu=self.gpu,
            in_network=self.reducing_switches,
        )

    def _levels(self, gpus: int, nic: LinkProperties, uplink: LinkProperties) -> tuple[Level, ...]:
        leaf = Level(
            name="leaf",
            role=LinkRole.NIC,
            shape="switch",
            places=[rank % self.gpus_per_leaf for rank in range(gpus)],
            rate_bps=nic.rate_bps,
            delay_s=2 * nic.delay_s,
        )
        if not self.spines:
            return (leaf,)
        spine = Level(
            name="spine",
            role=LinkRole.UPLINK,
            shape="switch",
            places=[rank // self.gpus_per_leaf for rank in range(gpus)],
            rate_bps=min(uplink.rate_bps * self.spines / self.gpus_per_leaf, nic.rate_bps),
            delay_s=2 * (nic.delay_s + uplink.delay_s),
            shared_port=(leaf.tier, nic.rate_bps),
        )
        return leaf, spine
