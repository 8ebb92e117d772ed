"""Two-tier Clos fabrics: consecutive ranks share a leaf, and ECMP spreads connections over the spines."""

from dataclasses import dataclass
from typing import Literal

from stepwire.emulator.fabrics.common import SpineSettings, check_gpus
from stepwire.emulator.graph.fabric import Fabric, Level, Link, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


@dataclass(frozen=True)
class LeafSpineRouting:
    gpus_per_leaf: int
    first_spine: int
    spines: int

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        near, far = (fabric.gpus + rank // self.gpus_per_leaf for rank in (src, dst))
        if near == far:
            return fabric.through(src, near, dst)
        return fabric.through(src, near, self.first_spine + fabric.ecmp(near, src, dst, self.spines), far, dst)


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
        nic = self.nic.properties(self.efficiency)
        links = [Link(rank, gpus + rank // self.gpus_per_leaf, nic, "nic") for rank in range(gpus)]
        links += self.uplinks(range(gpus, first_spine), self.gpus_per_leaf, first_spine)
        routing = LeafSpineRouting(self.gpus_per_leaf, first_spine, self.spines)
        each = self.gpus_per_leaf
        levels = [Level("leaf", "nic", "switch", [r % each for r in range(gpus)], nic.rate_bps, 2 * nic.delay_s)]
        if self.spines:
            up = links[-1].properties
            rate_bps, delay_s = min(up.rate_bps * self.spines / each, nic.rate_bps), 2 * (nic.delay_s + up.delay_s)
            places = [rank // each for rank in range(gpus)]
            levels.append(Level("spine", "uplink", "switch", places, rate_bps, delay_s, ("nic", nic.rate_bps)))
        return Fabric(names, gpus, tuple(links), routing, seed, period=each, levels=tuple(levels))
