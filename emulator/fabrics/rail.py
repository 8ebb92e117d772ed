"""Rail fabrics: each server is a scale-up domain, and GPU g of every server is on rail switch g."""

from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from stepwire.emulator.fabrics.common import LinkSettings, SpineSettings, check_gpus
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole, Route
from stepwire.errors import SettingError
from stepwire.settings import Count


@dataclass(frozen=True)
class RailRouting:
    gpus_per_server: int
    rails: int
    first_rail: int
    first_server: int
    first_spine: int
    spines: int
    first_nic: int  # NICs are nodes only where GPUs share them
    pxn: bool  # traffic changes rails inside the sender's server, as NCCL's PXN does, and not at a spine

    def rail(self, gpu: int) -> int:
        return gpu % self.gpus_per_server * self.rails // self.gpus_per_server

    def to_rail(self, gpu: int) -> tuple[int, ...]:
        """The nodes from a GPU to its rail's switch."""
        if self.rails == self.gpus_per_server:
            return gpu, self.first_rail + self.rail(gpu)
        nic = self.first_nic + gpu // self.gpus_per_server * self.rails + self.rail(gpu)
        return gpu, nic, self.first_rail + self.rail(gpu)

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        if self._crosses_a_spine(src, dst):
            return self._by_spine(
                fabric, src, dst, fabric.ecmp(self.first_rail + self.rail(src), src, dst, self.spines)
            )
        server = src // self.gpus_per_server
        if server == dst // self.gpus_per_server:
            return fabric.through(src, self.first_server + server, dst)
        down = self.to_rail(dst)[-2::-1]
        if self.rail(src) == self.rail(dst):
            return fabric.through(*self.to_rail(src), *down)
        relay = server * self.gpus_per_server + dst % self.gpus_per_server
        return fabric.through(src, self.first_server + server, *self.to_rail(relay), *down)

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        if self._crosses_a_spine(src, dst):
            return [self._by_spine(fabric, src, dst, spine) for spine in range(self.spines)]
        return [self.route(fabric, src, dst)]

    def _crosses_a_spine(self, src: int, dst: int) -> bool:
        same_server = src // self.gpus_per_server == dst // self.gpus_per_server
        return not (self.pxn or same_server or self.rail(src) == self.rail(dst))

    def _by_spine(self, fabric: Fabric, src: int, dst: int, spine: int) -> Route:
        return fabric.through(*self.to_rail(src), self.first_spine + spine, *reversed(self.to_rail(dst)))


def scale_up_domains(
    servers: int, gpus_per_server: int, properties: LinkProperties | None, first_node: int
) -> tuple[list[str], list[Link]]:
    """The names of the servers' switches, and the scale-up links."""
    if gpus_per_server == 1:
        return [], []
    if properties is None:
        fix = "add scale_up: {rate: 3600 Gb/s, delay: 500 ns}, or name their gpu"
        raise SettingError("gpus_per_server", f"several GPUs a server need a scale-up link; {fix}")
    gpus = range(servers * gpus_per_server)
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
    pxn: bool | None = None

    def build(self, seed: int) -> Fabric:
        """There is a rail for each NIC of a server. Several NICs of one GPU are one link with the rate of them all."""
        each, gpus = self.gpus_per_server, self.servers * self.gpus_per_server
        check_gpus(gpus, "servers")
        if self.pxn is False and not self.spines:
            raise SettingError("pxn", "without it, only a spine could join the rails; set spines, or remove it")
        rails, nics_per_gpu = min(self.nics_per_server or each, each), self.nics_per_gpu(each)
        names = [f"gpu{rank}" for rank in range(gpus)] + [f"rail{rail}" for rail in range(rails)]
        servers, scale_up = scale_up_domains(self.servers, each, self.scale_up_link(self.scale_up), len(names))
        routing = RailRouting(
            gpus_per_server=each,
            rails=rails,
            first_rail=gpus,
            first_server=len(names),
            first_spine=len(names) + len(servers),
            spines=self.spines,
            first_nic=len(names) + len(servers) + self.spines,
            pxn=(self.gpu is not None or not self.spines) if self.pxn is None else self.pxn,
        )
        names += servers + [f"spine{spine}" for spine in range(self.spines)]
        nic = self.nic.properties(self.payload_share * max(nics_per_gpu, 1))
        ends = dict.fromkeys(routing.to_rail(gpu)[-2:] for gpu in range(gpus))
        links = [Link(near, rail, nic, LinkRole.NIC) for near, rail in ends] + scale_up
        links += self.uplinks(range(gpus, gpus + rails), self.servers * max(nics_per_gpu, 1), routing.first_spine)
        if rails < each:
            names += [f"nic{number}" for number in range(self.servers * rails)]
            pcie = LinkProperties(max(scale_up[0].properties.rate_bps, nic.rate_bps), 0.0)  # never the bottleneck
            links += [Link(gpu, routing.to_rail(gpu)[1], pcie, LinkRole.PCIE) for gpu in range(gpus)]
        one_gpus_share = replace(links[0], properties=self.nic.properties(self.payload_share * nics_per_gpu))
        return Fabric(
            names=tuple(names),
            gpus=gpus,
            links=tuple(links),
            routing=routing,
            seed=seed,
            period=each,
            levels=rail_levels(gpus, each, scale_up, one_gpus_share),
            gpu=self.gpu,
            in_network=self.reducing_switches,
        )
