"""Settings that several kinds of fabric share: links, servers, and a tier of spines."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from stepwire.emulator.fabrics.bundles import bundle_width, switch_names
from stepwire.emulator.fabrics.prices import FabricPrices
from stepwire.emulator.graph.fabric import Fabric, Link, LinkProperties, LinkRole
from stepwire.errors import SettingError
from stepwire.gpus import GpuProfile, InNetwork, RealGpu
from stepwire.interconnects import INTERCONNECTS, AnyInterconnect, Interconnect
from stepwire.settings import MAX_GPUS, Count, Percent, Rate, Settings, Share, Size, Time
from stepwire.units import format_rate, format_time

MAX_LINKS = 2_000_000
_NVL72_GPUS = 72


class Impairments(Settings):
    buffer: Size | None = None
    loss: Percent = 0.0
    jitter: Time = 0.0
    ecn: Size | None = None

    @model_validator(mode="after")
    def _marks_before_it_drops(self) -> Self:
        if self.ecn and self.buffer and self.ecn >= self.buffer:
            raise SettingError("ecn", "the queue would drop before it marks; make it smaller than the buffer")
        return self

    def impaired(self, rate_bps: float, delay_s: float) -> LinkProperties:
        return LinkProperties(
            rate_bps, delay_s, buffer_bytes=self.buffer, loss=self.loss, jitter_s=self.jitter, ecn_bytes=self.ecn
        )


class LinkSettings(Impairments):
    rate: Rate
    delay: Time

    @model_validator(mode="after")
    def _jitter_fits(self) -> Self:
        check_jitter(self.jitter, self.delay, ("jitter",))
        return self

    def properties(self, efficiency: float) -> LinkProperties:
        return self.impaired(self.rate * efficiency, self.delay)


class UplinkSettings(Impairments):
    rate: Rate | None = None
    delay: Time | None = None


def check_jitter(jitter_s: float, delay_s: float, key: tuple[str, ...]) -> None:
    if jitter_s > delay_s:
        raise SettingError(key, "jitter is added to and taken from the delay; make it no larger than the delay")


def check_gpus(gpus: int, key: str) -> None:
    if gpus > MAX_GPUS:
        raise SettingError(key, f"this makes {gpus:,} GPUs; the most is {MAX_GPUS:,}")


def is_a_gpus_own(link: Link, gpus: int) -> bool:
    """Whether this link of a graph or a packet network ends at a GPU, and so at a NIC."""
    return link.role in (LinkRole.GENERIC, LinkRole.PACKET) and min(link.a, link.b) < gpus


class FabricSettings(Settings):
    kind: str
    efficiency: Share = 1.0
    prices: FabricPrices | None = None

    @abstractmethod
    def build(self, seed: int) -> Fabric: ...

    @property
    def payload_share(self) -> float:
        """The share of a NIC's or an uplink's rate that carries payload."""
        return self.efficiency * (self.real_interconnect.nic_efficiency if self.real_interconnect else 1)

    @property
    def real_interconnect(self) -> Interconnect | None:
        """The NICs and their software, unless this is a textbook cluster."""
        return None

    @property
    def real_gpu(self) -> GpuProfile | None:
        """The GPU's profile, if this is a cluster of real GPUs."""
        return None

    def payload_share_of(self, role: LinkRole) -> float:
        if role is LinkRole.SCALE_UP:
            return self.efficiency * (self.real_gpu.scale_up_efficiency if self.real_gpu else 1)
        return self.payload_share

    def nics_of(self, fabric: Fabric, link: Link) -> float:
        """How many of a host's NICs this link stands for."""
        return float(is_a_gpus_own(link, fabric.gpus))

    def link_payload_bps(self, fabric: Fabric, link: Link, line_bps: float) -> float:
        """What this link would carry if the scenario gave it that rate."""
        payload_bps = line_bps * self.payload_share_of(link.role)
        nics = self.nics_of(fabric, link)
        return min(payload_bps, nics * self.nic_limit_bps) if nics else payload_bps

    @property
    def nic_limit_bps(self) -> float:
        """The most that the host's software moves through one NIC."""
        return self.real_interconnect.nic_limit if self.real_interconnect else inf

    def as_a_nic(self, properties: LinkProperties) -> LinkProperties:
        return replace(properties, rate_bps=min(properties.rate_bps, self.nic_limit_bps))

    def with_nic_limits(self, links: Iterable[Link], gpus: int) -> list[Link]:
        """For links that the user has listed."""
        if self.nic_limit_bps == inf:
            return list(links)
        return [
            replace(link, properties=self.as_a_nic(link.properties)) if is_a_gpus_own(link, gpus) else link
            for link in links
        ]

    def with_one_nic(self) -> Self | None:
        """The same fabric for software that uses one NIC of each GPU, or None if no GPU has more."""
        return None

    def at_full_rate(self) -> Self:
        """The same hardware under software that can fill its NICs."""
        return self


class GpuFabricSettings(FabricSettings):
    """Naming a fabric's GPU makes it a real cluster, whose rates are line rates."""

    gpu: RealGpu | None = None
    interconnect: AnyInterconnect | None = None
    in_network: InNetwork | None = None

    @model_validator(mode="after")
    def _can_reduce(self) -> Self:
        if self.in_network == "scale-up" and self.gpu and not self.gpu.nvls_efficiency:
            raise SettingError(
                "in_network", f"the scale-up switch of an {self.gpu.preset} cannot reduce; use none or all"
            )
        return self

    @property
    def real_gpu(self) -> GpuProfile | None:
        return self.gpu

    @property
    def real_interconnect(self) -> Interconnect | None:
        if not (self.gpu or self.interconnect):
            return None
        found = INTERCONNECTS[self.interconnect.preset if self.interconnect else "infiniband"]
        if self.gpu and self.gpu.interconnect in (None, found.name):
            found = self.gpu.applied_to(found)
        return self.interconnect.applied_to(found) if self.interconnect else found

    def at_full_rate(self) -> Self:
        if self.nic_limit_bps < inf:
            return self.model_copy(update={"interconnect": None})
        return self

    @property
    def reducing_switches(self) -> InNetwork:
        return self.in_network or ("scale-up" if self.gpu and self.gpu.nvls_efficiency else "none")


class ServerSettings(GpuFabricSettings):
    """A fabric of servers with NICs."""

    nic: LinkSettings
    nics_per_server: Count | None = None
    _one_nic_in_use: bool = PrivateAttr(default=False)

    @field_validator("scale_up", mode="before", check_fields=False)
    @classmethod
    def _rest_from_the_gpu(cls, given: Any, info: ValidationInfo) -> Any:
        gpu = info.data.get("gpu")
        return _own_scale_up(gpu) | given if gpu and isinstance(given, dict) else given

    @model_validator(mode="after")
    def _fits_a_rack(self) -> Self:
        if self.gpu and self.gpu.preset == "gb200" and self.server_gpus > _NVL72_GPUS:
            problem = f"a gb200's NVLink domain has at most {_NVL72_GPUS} GPUs"
            raise SettingError("gpus_per_server", f"{problem}; make each rack a server")
        return self

    @property
    @abstractmethod
    def server_gpus(self) -> int: ...

    @property
    def nics_per_gpu(self) -> float:
        return (self.nics_per_server or self.server_gpus) / self.server_gpus

    @property
    def nics_in_use(self) -> float:
        """Of one GPU. Several act as one link with the rate of them all."""
        return min(self.nics_per_gpu, 1) if self._one_nic_in_use else self.nics_per_gpu

    def nic_link(self, nics: float = 1) -> LinkProperties:
        """So many NICs as one link."""
        share = min(self.payload_share, self.nic_limit_bps / self.nic.rate)
        return self.nic.properties(share * nics)

    def nics_of(self, fabric: Fabric, link: Link) -> float:
        if link.role in (LinkRole.NIC, LinkRole.CIRCUIT):
            return max(self.nics_in_use, 1)
        return super().nics_of(fabric, link)

    def with_one_nic(self) -> Self | None:
        if self.nics_per_gpu <= 1:
            return None
        copy = self.model_copy()
        copy._one_nic_in_use = True
        return copy

    def uplink_link(self, given: UplinkSettings | None, usual_bps: float) -> LinkProperties:
        given = given or UplinkSettings()
        delay_s = self.nic.delay if given.delay is None else given.delay
        check_jitter(given.jitter, delay_s, ("uplink", "jitter"))
        return given.impaired((given.rate or usual_bps) * self.payload_share, delay_s)

    def scale_up_link(self, given: LinkSettings | None) -> LinkProperties | None:
        link = given or (self.gpu and LinkSettings.model_validate(_own_scale_up(self.gpu)))
        return link.properties(self.payload_share_of(LinkRole.SCALE_UP)) if link else None


def _own_scale_up(gpu: GpuProfile) -> dict[str, Any]:
    return {"rate": format_rate(gpu.scale_up_rate, exact=True), "delay": format_time(gpu.scale_up_delay, exact=True)}


class Border(NamedTuple):
    """Where a gateway to other sites joins a fabric."""

    nodes: Sequence[int]
    rate_bps: float  # of all the GPUs' NICs together
    delay_s: float  # of one


def top_border(fabric: Fabric, tier: str, delay_s: float) -> Border:
    """The switches at the upper end of a tier's links."""
    nics = [link.properties for link in fabric.links if link.role is LinkRole.NIC]
    return Border(sorted({link.b for link in fabric.links if link.tier == tier}), len(nics) * nics[0].rate_bps, delay_s)


def _ratio(value: object) -> object:
    return str(value).replace(" ", "").removesuffix(":1")


Ratio = Annotated[float, BeforeValidator(_ratio), Field(gt=0)]


class SpineSettings(ServerSettings):
    """A fabric whose NICs are on leaf switches, with every leaf joined to every spine."""

    spines: int = Field(ge=0, le=4096)
    oversubscription: Ratio | None = None
    uplink: UplinkSettings | None = None

    @model_validator(mode="after")
    def _uplinks_make_sense(self) -> Self:
        for key in ("oversubscription", "uplink"):
            if not self.spines and getattr(self, key) is not None:
                raise SettingError(key, "there are no spines for it to apply to; set spines, or remove it")
        if self.uplink and self.uplink.rate and self.oversubscription:
            raise SettingError("oversubscription", "it and uplink.rate both set the uplinks' rate; keep one")
        return self

    def border(self, fabric: Fabric) -> Border:
        """A gateway joins the spines, or the leaves where there are no spines."""
        return top_border(fabric, LinkRole.UPLINK if self.spines else LinkRole.NIC, self.nic.delay)

    def spine_tier(self, leaves: Sequence[int], nics_per_leaf: float, first_spine: int) -> tuple[list[str], list[Link]]:
        """The spines' names, and the uplinks."""
        if not self.spines:
            return [], []
        if len(leaves) * self.spines > MAX_LINKS:
            raise SettingError("spines", f"this makes more than {MAX_LINKS:,} links; use fewer spines")
        usual_bps = self.nic.rate * nics_per_leaf / (self.spines * (self.oversubscription or 1))
        uplink = self.uplink_link(self.uplink, usual_bps)
        nics_per_uplink = max(uplink.rate_bps / (self.nic.rate * self.payload_share), 1)
        width = bundle_width(self.spines, self.nics_in_use / nics_per_uplink)
        names = switch_names("spine", self.spines // width, width)
        bundle = uplink.times(width)
        spines = range(first_spine, first_spine + len(names))
        return names, [
            Link(leaf, spine, bundle, LinkRole.UPLINK, switches=width) for leaf in leaves for spine in spines
        ]
