"""Servers: their scale-up domains, and the NICs by which their GPUs reach a switch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole, Route
from stepwire.errors import SettingError

if TYPE_CHECKING:
    from stepwire.emulator.graph.hop_arrays import Indices

Numbers = TypeVar("Numbers", int, "Indices")  # for arithmetic that serves one route or many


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


def server_levels(scale_up: list[Link], gpus_per_server: int) -> tuple[Level, ...]:
    """The server level, if servers have several GPUs."""
    if not scale_up:
        return ()
    level = Level(
        name="server",
        role=LinkRole.SCALE_UP,
        shape="switch",
        places=[*range(gpus_per_server)] * (len(scale_up) // gpus_per_server),
        rate_bps=scale_up[0].properties.rate_bps,
        delay_s=2 * scale_up[0].properties.delay_s,
    )
    return (level,)


@dataclass(frozen=True, kw_only=True)
class ServerNodes:
    """Which nodes make up each server. Several NICs of one GPU are one link with the rate of them all."""

    gpus_per_server: int
    nics: int  # of a server, and no more than its GPUs
    first_server: int
    first_nic: int  # NICs are nodes only where GPUs share them

    def nic(self, gpu: Numbers) -> Numbers:
        """Which of its server's NICs a GPU uses."""
        return gpu % self.gpus_per_server * self.nics // self.gpus_per_server

    def way_out(self, gpu: int) -> tuple[int, ...]:
        """The nodes from a GPU to the one that is linked to a switch."""
        if self.nics == self.gpus_per_server:
            return (gpu,)
        return gpu, self.first_nic + gpu // self.gpus_per_server * self.nics + self.nic(gpu)

    def together(self, src: int, dst: int) -> bool:
        return src // self.gpus_per_server == dst // self.gpus_per_server

    def inside(self, fabric: Fabric, src: int, dst: int) -> Route:
        return () if src == dst else fabric.through(src, self.first_server + src // self.gpus_per_server, dst)

    def relay(self, src: int, dst: int) -> int:
        """The GPU of the sender's server that sends on the receiver's rail, as NCCL's PXN chooses it."""
        if self.nic(src) == self.nic(dst):
            return src
        return src - src % self.gpus_per_server + dst % self.gpus_per_server

    def shared_nics(self, scale_up: list[Link], nic: LinkProperties) -> tuple[list[str], list[Link]]:
        """The names of the NICs that GPUs share, and the links to them, which are never the bottleneck."""
        if self.nics == self.gpus_per_server:
            return [], []
        gpus = len(scale_up)
        pcie = LinkProperties(max(scale_up[0].properties.rate_bps, nic.rate_bps), 0.0)
        names = [f"nic{number}" for number in range(gpus // self.gpus_per_server * self.nics)]
        return names, [Link(gpu, self.way_out(gpu)[1], pcie, LinkRole.PCIE) for gpu in range(gpus)]
