"""The keys of `transport` that tune each congestion control. Defaults are those of HPCC's authors, unless named."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stepwire.emulator.roce.config import DcqcnConfig, HpccConfig, TimelyConfig
from stepwire.errors import SettingError
from stepwire.settings import Rate, Settings, Share, Size, Time, suggest
from stepwire.units import format_time

Period = Annotated[Time, Field(ge=1e-9)]

_NS3 = DcqcnConfig(
    like="ns-3",
    gain=1 / 256,
    alpha_period_s=1e-6,
    decrease_period_s=4e-6,
    increase_period_s=300e-6,
    increase_bytes=0,
    fast_recovery=1,
    additive_bps=20e6,
    hyper_bps=200e6,
    min_rate_bps=1e9,
    clamp_target=False,
    cnp_interval_s=0.0,
)
# From NVIDIA's "DCQCN CC Parameters", and what `mlxconfig` reports of ConnectX NICs as they are shipped.
_CONNECTX = replace(
    _NS3,
    like="connectx",
    gain=5 / 1024,
    increase_bytes=32_767 * 64,
    additive_bps=5e6,
    hyper_bps=50e6,
    min_rate_bps=1e6,
    cnp_interval_s=4e-6,
)
_DCQCN_SETS = {"ns-3": _NS3, "connectx": _CONNECTX}


class DcqcnSettings(Settings):
    """A key that is left out has its value in the set that `like` names."""

    like: Literal["ns-3", "connectx"] = "ns-3"
    gain: Share | None = None
    alpha_period: Period | None = None
    decrease_period: Period | None = None
    increase_period: Annotated[Time, Field(ge=1e-6)] | None = None
    increase_bytes: Size | None = None
    fast_recovery: Annotated[int, Field(ge=0, le=1000)] | None = None
    additive: Rate | None = None
    hyper: Rate | None = None
    min_rate: Rate | None = None
    clamp_target: bool | None = None
    cnp_interval: Time | None = None

    def config(self) -> DcqcnConfig:
        given: dict[str, Any] = {
            "gain": self.gain,
            "alpha_period_s": self.alpha_period,
            "decrease_period_s": self.decrease_period,
            "increase_period_s": self.increase_period,
            "increase_bytes": self.increase_bytes,
            "fast_recovery": self.fast_recovery,
            "additive_bps": self.additive,
            "hyper_bps": self.hyper,
            "min_rate_bps": self.min_rate,
            "clamp_target": self.clamp_target,
            "cnp_interval_s": self.cnp_interval,
        }
        return replace(_DCQCN_SETS[self.like], **{key: value for key, value in given.items() if value is not None})


def named_dcqcn(given: Any) -> Any:
    """A set's name stands for a mapping."""
    if not isinstance(given, str):
        return given
    if given.lower() not in _DCQCN_SETS:
        raise ValueError(f'"{given}" is not a set of DCQCN\'s constants; {suggest(given, _DCQCN_SETS)}')
    return {"like": given.lower()}


AnyDcqcn = Annotated[
    DcqcnSettings, BeforeValidator(named_dcqcn, json_schema_input_type=DcqcnSettings | Literal["ns-3", "connectx"])
]


class HpccSettings(Settings):
    target: Share = 0.95
    additive: Rate = 40e6
    additive_rounds: int = Field(default=0, ge=0, le=1000)
    min_rate: Rate = 1e9

    def config(self) -> HpccConfig:
        return HpccConfig(
            target=self.target,
            additive_bps=self.additive,
            additive_rounds=self.additive_rounds,
            min_rate_bps=self.min_rate,
        )


class TimelySettings(Settings):
    low: Time = 50e-6
    high: Period = 500e-6
    additive: Rate = 100e6
    hyper: Rate = 500e6
    min_rate: Rate = 1e9

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low > self.high:
            problem = f"{format_time(self.low)} is above high, which is {format_time(self.high)}"
            raise SettingError("low", f"{problem}; lower low, or raise high")
        return self

    def config(self) -> TimelyConfig:
        return TimelyConfig(
            low_s=self.low,
            high_s=self.high,
            additive_bps=self.additive,
            hyper_bps=self.hyper,
            min_rate_bps=self.min_rate,
        )
