"""Rail fabrics: each server is a scale-up domain, and GPU g of every server is on rail switch g."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from stepwire.emulator.fabrics.common import LinkSettings, SpineSettings, check_gpus
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkRole, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


@dataclass(frozen=True)
class RailRouting:
    gpus_per_server: int
    first_rail: int
    first_server: int
    first_spine: int
    spines: int

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        src_server, src_rail = divmod(src, self.gpus_per_server)
        dst_server, dst_rail = divmod(dst, self.gpus_per_server)
        near, far = self.first_rail + src_rail, self.first_rail + dst_rail
        if src_server == dst_server:
            return fabric.through(src, self.first_server + src_server, dst)
        if near == far:
            return fabric.through(src, near, dst)
        if self.spines:
            spine = self.first_spine + fabric.ecmp(near, src, dst, self.spines)
            return fabric.through(src, near, spine, far, dst)
        # Rail-only: change rails inside the sender's server, as NCCL's PXN does.
        relay = src - src_rail + dst_rail
        return fabric.through(src, self.first_server + src_server, relay, far, dst)

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        near, far = (self.first_rail + gpu % self.gpus_per_server for gpu in (src, dst))
        same_server = src // self.gpus_per_server == dst // self.gpus_per_server
        if same_server or near == far or not self.spines:
            return [self.route(fabric, src, dst)]
        return [fabric.through(src, near, self.first_spine + spine, far, dst) for spine in range(self.spines)]


def scale_up_domains(
    servers: int, gpus_per_server: int, link: LinkSettings | None, efficiency: float, first_node: int
) -> tuple[list[str], list[Link]]:
    """The names of the servers' switches, and the scale-up links."""
    if gpus_per_server == 1:
        return [], []
    if link is None:
        fix = "add scale_up: {rate: 3600 Gb/s, delay: 500 ns}"
        raise SettingError("gpus_per_server", f"several GPUs a server need a scale-up link; {fix}")
    properties, gpus = link.properties(efficiency), range(servers * gpus_per_server)
    links = [Link(gpu, first_node + gpu // gpus_per_server, properties, LinkRole.SCALE_UP) for gpu in gpus]
    return [f"server{server}" for server in range(servers)], links


def rail_levels(gpus: int, rails: int, scale_up: list[Link], nic: Link) -> tuple[Level, ...]:
    """The server level, if servers have several GPUs, and the rail level. Circuits make a rail a ring."""

    def level(name: str, link: Link, places: list[int]) -> Level:
        return Level(
            name=name,
            role=link.role,
            shape="ring" if link.role is LinkRole.CIRCUIT else "switch",
            places=places,
            rate_bps=link.properties.rate_bps,
            delay_s=2 * link.properties.delay_s,
        )

    rail = level("rail", nic, [rank // rails for rank in range(gpus)])
    if not scale_up:
        return (rail,)
    return level("server", scale_up[0], [rank % rails for rank in range(gpus)]), rail


class RailSettings(SpineSettings):
    kind: Literal["rail"]
    servers: Count
    gpus_per_server: Count
    scale_up: LinkSettings | None = None
    spines: int = Field(default=0, ge=0, le=4096)

    def build(self, seed: int) -> Fabric:
        rails, gpus = self.gpus_per_server, self.servers * self.gpus_per_server
        check_gpus(gpus, "servers")
        names = [f"gpu{rank}" for rank in range(gpus)] + [f"rail{rail}" for rail in range(rails)]
        nic = self.nic.properties(self.efficiency)
        links = [Link(rank, gpus + rank % rails, nic, LinkRole.NIC) for rank in range(gpus)]

        first_server = len(names)
        servers, scale_up = scale_up_domains(self.servers, rails, self.scale_up, self.efficiency, first_server)
        names, links = names + servers, links + scale_up

        first_spine = len(names)
        names += [f"spine{spine}" for spine in range(self.spines)]
        links += self.uplinks(range(gpus, gpus + rails), self.servers, first_spine)
        routing = RailRouting(rails, gpus, first_server, first_spine, self.spines)
        levels = rail_levels(gpus, rails, scale_up, links[0])
        return Fabric(
            names=tuple(names), gpus=gpus, links=tuple(links), routing=routing, seed=seed, period=rails, levels=levels
        )
