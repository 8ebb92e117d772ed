"""The keys of `transport` for Ultra Ethernet. The defaults are those of the consortium's simulator."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from stepwire.emulator.roce.config import RoceConfig
from stepwire.emulator.transports.packet_settings import Control, Header, PacketSettings, Routing
from stepwire.errors import SettingError
from stepwire.settings import Size


class UecSettings(PacketSettings):
    kind: Literal["uec"]
    congestion_control: Control = "nscc"
    header: Header = 64
    trimming: bool = True
    entropy: Literal["mixed", "oblivious", "bitmap", "reps"] | None = None
    routing: Routing | None = None
    queue: Size | None = None

    @model_validator(mode="after")
    def _one_way_to_choose_paths(self) -> Self:
        if self.entropy and self.routing:
            raise SettingError("routing", "`entropy` chooses the paths too; remove one of the two")
        return self

    def config(self, has_real_nics: bool) -> RoceConfig:
        shared = self._shared_config(has_real_nics, self.routing or self.entropy or "mixed", ack_every=0)
        return replace(shared, selective=True, trimming=self.trimming, queue_bytes=self.queue)
