"""The keys of `transport` for RoCE and for best-effort delivery. The defaults are those of HPCC's authors."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from stepwire.emulator.roce.config import EcnThresholds, RoceConfig
from stepwire.emulator.transports.control_settings import Period
from stepwire.emulator.transports.packet_settings import Control, Header, PacketSettings, Routing, word_or_number
from stepwire.errors import SettingError
from stepwire.settings import Rate, Settings, Share, Size
from stepwire.units import format_size


class EcnSettings(Settings):
    min: Size = 400_000
    max: Size = 1_600_000
    probability: Share = 0.2
    rate: Rate = 100e9

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            problem = f"{format_size(self.min)} is above max, which is {format_size(self.max)}"
            raise SettingError("min", f"{problem}; lower min, or raise max")
        return self


def _one_or_several(given: Any) -> str:
    return "<several>" if isinstance(given, list | tuple) else "<one>"


Ecn = Annotated[
    Annotated[EcnSettings, Tag("<one>")] | Annotated[tuple[EcnSettings, ...], Field(min_length=1), Tag("<several>")],
    Discriminator(_one_or_several),
]
Window = Annotated[
    Annotated[Size, Tag("<number>")] | Annotated[Literal["bdp"], Tag("<word>")], Discriminator(word_or_number)
]


class RoceSettings(PacketSettings):
    kind: Literal["roce", "best-effort"]
    congestion_control: Control = "dcqcn"
    header: Header = 82
    pfc: bool | None = None
    routing: Routing = "ecmp"
    recovery: Literal["go-back-n", "selective"] | None = None
    switch_buffer: Size | None = None
    headroom: Size | None = None
    dynamic_threshold: Annotated[float, Field(gt=0, le=128)] | None = None
    ecn: Ecn = EcnSettings()
    near_source_feedback: bool = False
    ack_every: int = Field(default=16, ge=1, le=1024)
    acks_skip_pauses: bool = True
    window: Window | None = None
    window_follows_rate: bool = False
    nack_interval: Period | None = None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.kind == "best-effort":
            needs_acks = {
                "recovery": self.recovery,
                "window": self.window,
                "congestion_control": self.congestion_control in ("hpcc", "timely", "nscc"),
            }
            if key := next(filter(needs_acks.get, needs_acks), None):
                raise SettingError(key, "best-effort acknowledges and resends nothing; remove this, or use kind: roce")
        if self.headroom and not self._has_pfc:
            raise SettingError("headroom", "only PFC uses it; remove it, or set pfc: true")
        if self.window_follows_rate and not self.window:
            raise SettingError("window_follows_rate", "there is no window; add one, like window: bdp")
        return self

    @property
    def _has_pfc(self) -> bool:
        return self.kind == "roce" if self.pfc is None else self.pfc

    def config(self, has_real_nics: bool) -> RoceConfig:
        shared = self._shared_config(has_real_nics, self.routing, self.ack_every)
        if self.near_source_feedback and not shared.signalling.marks:
            problem = f"the gateway answers marks, and {self.congestion_control} uses none"
            raise SettingError("near_source_feedback", f"{problem}; remove this, or use dcqcn")
        thresholds = self.ecn if isinstance(self.ecn, tuple) else [self.ecn]
        return replace(
            shared,
            pfc=self._has_pfc,
            selective=self.recovery == "selective" if self.recovery else shared.best_effort or shared.selective,
            switch_buffer_bytes=self.switch_buffer,
            headroom_bytes=self.headroom,
            alpha=self.dynamic_threshold or (1 / 8 if self._has_pfc else 1.0),
            ecn=tuple(EcnThresholds(each.rate, each.min, each.max, each.probability) for each in thresholds),
            near_source_feedback=self.near_source_feedback,
            acks_skip_pauses=self.acks_skip_pauses,
            window=self.window,
            window_follows_rate=self.window_follows_rate,
            nack_interval_s=self.nack_interval,
        )
