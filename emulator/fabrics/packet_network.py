"""The packet network beside a fabric's circuits."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from stepwire.emulator.fabrics.common import Impairments, LinkSettings, check_jitter
from stepwire.emulator.fabrics.graph import GraphLinkSettings, GraphSettings, Name
from stepwire.emulator.graph.fabric import Link, LinkRole
from stepwire.errors import SettingError
from stepwire.settings import Rate, Size, Time


def _neighbours(shape: str, gpus: int) -> Iterator[tuple[int, int]]:
    if shape == "ring":
        return ((gpu, (gpu + 1) % gpus) for gpu in range(gpus if gpus > 2 else gpus - 1))
    if gpus.bit_count() != 1:
        raise SettingError("shape", f"a hypercube needs a power of two of GPUs, not {gpus}; use ring, or list links")
    return ((gpu, gpu | 1 << bit) for gpu in range(gpus) for bit in range(gpus.bit_length() - 1) if not gpu >> bit & 1)


class PacketSettings(Impairments):
    """Each GPU has a link to one switch, or to its neighbours in a shape; or else the links are listed."""

    kind: Literal["graph"] | None = None
    rate: Rate | None = None
    delay: Time | None = None
    below: Size | None = None
    shape: Literal["switch", "ring", "hypercube"] | None = None
    gpus: tuple[Name, ...] | None = None
    switches: tuple[Name, ...] | None = None
    links: tuple[GraphLinkSettings, ...] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        alike = ("rate", "delay", "shape", "buffer", "ecn", "loss", "jitter")
        listed = ("kind", "gpus", "switches")
        for key in alike if self.links else listed:
            if getattr(self, key):
                raise SettingError(key, "give either rate, delay and a shape, or links that each have their own")
        if not self.links:
            for key, example in (("rate", "100 Gb/s"), ("delay", "1 us")):
                if getattr(self, key) is None:
                    raise SettingError(key, f"missing; add it, like {key}: {example}")
        check_jitter(self.jitter, self.delay or 0.0, ("jitter",))
        return self

    @property
    def is_one_switch(self) -> bool:
        return not self.links and self.shape in (None, "switch")

    @property
    def link(self) -> LinkSettings:
        """Of a network whose links are alike."""
        return LinkSettings.model_construct(**{key: getattr(self, key) for key in LinkSettings.model_fields})

    def build(self, gpus: int, first_switch: int, payload_share: float) -> tuple[tuple[str, ...], list[Link]]:
        """The switches' names and the links, for any network but one switch."""
        if not self.links:
            properties = self.link.properties(payload_share)
            return (), [Link(a, b, properties, LinkRole.PACKET) for a, b in _neighbours(self.shape or "", gpus)]
        names = self.gpus or tuple(f"gpu{rank}" for rank in range(gpus))
        if len(names) != gpus:
            raise SettingError("gpus", f"it names {len(names)} of the fabric's {gpus} GPUs; name each, in rank order")
        given = {"gpus": names, "switches": self.switches or (), "links": self.links, "efficiency": payload_share}
        node = [*range(gpus), *range(first_switch, first_switch + len(self.switches or ()))]
        graph = GraphSettings.model_construct(kind="graph", **given).build(0)  # type: ignore[arg-type]
        ends = ((node[link.a], node[link.b], link.properties) for link in graph.links)
        return self.switches or (), [Link(min(a, b), max(a, b), each, LinkRole.PACKET) for a, b, each in ends]
