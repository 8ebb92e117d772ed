"""Rail fabrics: each server is a scale-up domain, and GPU g of every server is on rail switch g."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from stepwire.emulator.fabrics.common import LinkSettings, SpineSettings, check_gpus
from stepwire.emulator.fabrics.servers import ServerNodes, scale_up_domains, server_levels
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


@dataclass(frozen=True)
class RailRouting:
    servers: ServerNodes
    first_rail: int
    first_spine: int
    spines: int
    pxn: bool  # traffic changes rails inside the sender's server, as NCCL's PXN does, and not at a spine

    def to_rail(self, gpu: int) -> tuple[int, ...]:
        """The nodes from a GPU to its rail's switch."""
        return *self.servers.way_out(gpu), self.first_rail + self.servers.nic(gpu)

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        if self.servers.together(src, dst):
            return self.servers.inside(fabric, src, dst)
        if self._crosses_a_spine(src, dst):
            return self._by_spine(fabric, src, dst, fabric.ecmp(self.to_rail(src)[-1], src, dst, self.spines))
        relay = self.servers.relay(src, dst)
        on_the_rail = fabric.through(*self.to_rail(relay), *reversed(self.servers.way_out(dst)))
        return self.servers.inside(fabric, src, relay) + on_the_rail

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        if self._crosses_a_spine(src, dst):
            return [self._by_spine(fabric, src, dst, spine) for spine in range(self.spines)]
        return [self.route(fabric, src, dst)]

    def _crosses_a_spine(self, src: int, dst: int) -> bool:
        return not (self.pxn or self.servers.together(src, dst) or self.servers.nic(src) == self.servers.nic(dst))

    def _by_spine(self, fabric: Fabric, src: int, dst: int, spine: int) -> Route:
        return fabric.through(*self.to_rail(src), self.first_spine + spine, *reversed(self.to_rail(dst)))


def rail_levels(gpus: int, rails: int, scale_up: list[Link], role: LinkRole, nic: LinkProperties) -> tuple[Level, ...]:
    """The server level, if servers have several GPUs, and the rail level. Circuits make a rail a ring."""
    rail = Level(
        name="rail",
        role=role,
        shape="ring" if role is LinkRole.CIRCUIT else "switch",
        places=[rank // rails for rank in range(gpus)],
        rate_bps=nic.rate_bps,
        delay_s=2 * nic.delay_s,
    )
    return *server_levels(scale_up, rails), rail


class RailSettings(SpineSettings):
    kind: Literal["rail"]
    servers: Count
    gpus_per_server: Count
    scale_up: LinkSettings | None = None
    spines: int = Field(default=0, ge=0, le=4096)
    pxn: bool | None = None

    @property
    def server_gpus(self) -> int:
        return self.gpus_per_server

    def build(self, seed: int) -> Fabric:
        """There is a rail for each NIC of a server."""
        each = self.gpus_per_server
        gpus = self.servers * self.gpus_per_server
        check_gpus(gpus, "servers")
        if self.pxn is False and not self.spines:
            raise SettingError("pxn", "without it, only a spine could join the rails; set spines, or remove it")
        rails = min(self.nics_per_server or each, each)
        names = [f"gpu{rank}" for rank in range(gpus)] + [f"rail{rail}" for rail in range(rails)]
        servers, scale_up = scale_up_domains(self.servers, each, self.scale_up_link(self.scale_up), len(names))
        first_spine = len(names) + len(servers)
        nics_per_rail = self.servers * max(self.nics_per_gpu, 1)
        spines, uplinks = self.spine_tier(range(gpus, gpus + rails), nics_per_rail, first_spine)
        nodes = ServerNodes(
            gpus_per_server=each, nics=rails, first_server=len(names), first_nic=first_spine + len(spines)
        )
        pxn = (self.gpu is not None or not self.spines) if self.pxn is None else self.pxn
        routing = RailRouting(nodes, gpus, first_spine, len(spines), pxn)
        nic = self.nic_link(max(self.nics_in_use, 1))
        ends = dict.fromkeys(routing.to_rail(gpu)[-2:] for gpu in range(gpus))
        links = [Link(near, rail, nic, LinkRole.NIC) for near, rail in ends] + scale_up + uplinks
        nics, pcie = nodes.shared_nics(scale_up, nic)
        one_gpus_share = self.nic_link(self.nics_in_use)
        return Fabric(
            names=(*names, *servers, *spines, *nics),
            gpus=gpus,
            links=(*links, *pcie),
            routing=routing,
            seed=seed,
            period=each,
            levels=rail_levels(gpus, each, scale_up, LinkRole.NIC, one_gpus_share),
            gpu=self.gpu,
            interconnect=self.real_interconnect,
            in_network=self.reducing_switches,
        )
