"""The keys of `transport` for RoCE and for best-effort delivery. The defaults are those of HPCC's authors."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from stepwire.emulator.roce.config import DcqcnConfig, EcnThresholds, RoceConfig
from stepwire.errors import SettingError
from stepwire.settings import Rate, Settings, Share, Size, Time
from stepwire.units import format_size

Period = Annotated[Time, Field(ge=1e-9)]
_MIN_MTU_BYTES = 64
_MAX_MTU_BYTES = 65_536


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


class DcqcnSettings(Settings):
    gain: Share = 1 / 256
    alpha_period: Period = 1e-6
    decrease_period: Period = 4e-6
    increase_period: Annotated[Time, Field(ge=1e-6)] = 300e-6
    fast_recovery: int = Field(default=1, ge=0, le=1000)
    additive: Rate = 20e6
    hyper: Rate = 200e6
    min_rate: Rate = 1e9
    clamp_target: bool = False
    cnp_interval: Time = 0.0

    def config(self) -> DcqcnConfig:
        return DcqcnConfig(
            gain=self.gain,
            alpha_period_s=self.alpha_period,
            decrease_period_s=self.decrease_period,
            increase_period_s=self.increase_period,
            fast_recovery=self.fast_recovery,
            additive_bps=self.additive,
            hyper_bps=self.hyper,
            min_rate_bps=self.min_rate,
            clamp_target=self.clamp_target,
            cnp_interval_s=self.cnp_interval,
        )


def _packet_size(size_bytes: int) -> int:
    if not _MIN_MTU_BYTES <= size_bytes <= _MAX_MTU_BYTES:
        raise ValueError(f"{format_size(size_bytes)} is no packet's size; give 64 B to 64 KiB, like 4096 B")
    return size_bytes


def _header_size(size_bytes: int) -> int:
    if size_bytes > 1024:
        raise ValueError(f"{format_size(size_bytes)} is no header's size; give at most 1 KiB, like 82 B")
    return size_bytes


def _word_or_number(given: Any) -> str:
    return "<word>" if isinstance(given, str) and given[:1].isalpha() else "<number>"


def _one_or_several(given: Any) -> str:
    return "<several>" if isinstance(given, list | tuple) else "<one>"


Ecn = Annotated[
    Annotated[EcnSettings, Tag("<one>")] | Annotated[tuple[EcnSettings, ...], Field(min_length=1), Tag("<several>")],
    Discriminator(_one_or_several),
]
QueuePairs = Annotated[
    Annotated[int, Field(ge=1, le=128), Tag("<number>")] | Annotated[Literal["per-flow"], Tag("<word>")],
    Discriminator(_word_or_number),
]
Window = Annotated[
    Annotated[Size, Tag("<number>")] | Annotated[Literal["bdp"], Tag("<word>")], Discriminator(_word_or_number)
]


class RoceSettings(Settings):
    kind: Literal["roce", "best-effort"]
    congestion_control: Annotated[Literal["dcqcn", "none"], BeforeValidator(lambda name: str(name).lower())] = "dcqcn"
    pfc: bool | None = None
    routing: Literal["ecmp", "spray", "adaptive"] = "ecmp"
    recovery: Literal["go-back-n", "selective"] | None = None
    mtu: Annotated[Size, AfterValidator(_packet_size)] = 4096
    header: Annotated[Size, AfterValidator(_header_size)] = 82
    switch_buffer: Size | None = None
    headroom: Size | None = None
    dynamic_threshold: Annotated[float, Field(gt=0, le=128)] | None = None
    ecn: Ecn = EcnSettings()
    dcqcn: DcqcnSettings = DcqcnSettings()
    queue_pairs: QueuePairs = 1
    ack_every: int = Field(default=16, ge=1, le=1024)
    acks_skip_pauses: bool = True
    window: Window | None = None
    window_follows_rate: bool = False
    timeout: Annotated[Time, Field(ge=1e-6)] | None = None
    nack_interval: Period | None = None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.kind == "best-effort":
            for key in ("recovery", "window"):
                if getattr(self, key):
                    raise SettingError(
                        key, "best-effort acknowledges and resends nothing; remove this, or use kind: roce"
                    )
        if self.headroom and not self._has_pfc:
            raise SettingError("headroom", "only PFC uses it; remove it, or set pfc: true")
        if self.window_follows_rate and not self.window:
            raise SettingError("window_follows_rate", "there is no window; add one, like window: bdp")
        return self

    @property
    def _has_pfc(self) -> bool:
        return self.kind == "roce" if self.pfc is None else self.pfc

    def config(self) -> RoceConfig:
        best_effort = self.kind == "best-effort"
        thresholds = self.ecn if isinstance(self.ecn, tuple) else [self.ecn]
        return RoceConfig(
            best_effort=best_effort,
            dcqcn=self.dcqcn.config() if self.congestion_control == "dcqcn" else None,
            pfc=self._has_pfc,
            routing=self.routing,
            selective=self.recovery == "selective" if self.recovery else best_effort or self.routing != "ecmp",
            mtu_bytes=self.mtu,
            header_bytes=self.header,
            switch_buffer_bytes=self.switch_buffer,
            headroom_bytes=self.headroom,
            alpha=self.dynamic_threshold or (1 / 8 if self._has_pfc else 1.0),
            ecn=tuple(EcnThresholds(each.rate, each.min, each.max, each.probability) for each in thresholds),
            queue_pairs=self.queue_pairs,
            ack_every=self.ack_every,
            acks_skip_pauses=self.acks_skip_pauses,
            window=self.window,
            window_follows_rate=self.window_follows_rate,
            timeout_s=self.timeout,
            nack_interval_s=self.nack_interval,
        )
