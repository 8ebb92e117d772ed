"""The keys of `transport` that RoCE and Ultra Ethernet share."""

from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, ValidationInfo, model_validator

from stepwire.emulator.roce.config import RoceConfig
from stepwire.emulator.roce.congestion_control.catalogue import CONTROLS, signalling_of
from stepwire.emulator.roce.path_selection.catalogue import IN_SWITCHES, selector_maker
from stepwire.emulator.roce.plug_ins import SchemeError
from stepwire.emulator.transports.control_settings import AnyDcqcn, DcqcnSettings, HpccSettings, TimelySettings
from stepwire.errors import SettingError
from stepwire.settings import Settings, Size, Time
from stepwire.units import format_size
from stepwire.users_code import file_of, function_or

_MIN_MTU_BYTES = 64
_MAX_MTU_BYTES = 65_536


def _packet_size(size_bytes: int) -> int:
    if not _MIN_MTU_BYTES <= size_bytes <= _MAX_MTU_BYTES:
        raise ValueError(f"{format_size(size_bytes)} is no packet's size; give 64 B to 64 KiB, like 4096 B")
    return size_bytes


def _header_size(size_bytes: int) -> int:
    if size_bytes > 1024:
        raise ValueError(f"{format_size(size_bytes)} is no header's size; give at most 1 KiB, like 82 B")
    return size_bytes


def word_or_number(given: Any) -> str:
    return "<word>" if isinstance(given, str) and given[:1].isalpha() else "<number>"


def _built_in_or_own(choices: Collection[str], what: str, named: str) -> BeforeValidator:
    def read(given: object, info: ValidationInfo) -> str:
        text = str(given)
        return function_or(choices, what, text if file_of(text) else text.lower(), info, named)

    return BeforeValidator(read)


Header = Annotated[Size, AfterValidator(_header_size)]
Control = Annotated[str, _built_in_or_own(CONTROLS, "a congestion control", "CLASS")]
Routing = Annotated[str, _built_in_or_own(IN_SWITCHES, "a way of routing", "NAME")]
QueuePairs = Annotated[
    Annotated[int, Field(ge=1, le=128), Tag("<number>")] | Annotated[Literal["per-flow"], Tag("<word>")],
    Discriminator(word_or_number),
]


def _typed(given: Any) -> Any:
    """A scenario's values arrive as text, and no schema says what a user's parameters are.

    >>> _typed({"low": "10", "gains": [".5", "1e-3"], "adapts": "true", "mode": "fast", "scale": 2.0})
    {'low': 10, 'gains': [0.5, 0.001], 'adapts': True, 'mode': 'fast', 'scale': 2.0}
    """
    if isinstance(given, dict):
        return {key: _typed(value) for key, value in given.items()}
    if isinstance(given, list):
        return list(map(_typed, given))
    if not isinstance(given, str):
        return given
    for number in (int, float):
        with suppress(ValueError):
            return number(given)
    return {"true": True, "false": False}.get(given.lower(), given)


class PacketSettings(Settings):
    kind: Literal["roce", "best-effort", "uec"]
    congestion_control: Control
    dcqcn: AnyDcqcn | None = None
    hpcc: HpccSettings | None = None
    timely: TimelySettings | None = None
    parameters: Annotated[dict[str, Any], AfterValidator(_typed)] | None = None
    base_round_trip: Literal["site", "network", "path"] = "site"
    mtu: Annotated[Size, AfterValidator(_packet_size)] = 4096
    header: Header
    queue_pairs: QueuePairs = 1
    timeout: Annotated[Time, Field(ge=1e-6)] | None = None

    @model_validator(mode="after")
    def _parameters_have_a_class(self) -> Self:
        if self.parameters and self.congestion_control in CONTROLS:
            problem = f"they are for your own class, and congestion_control is {self.congestion_control}"
            raise SettingError("parameters", f"{problem}; remove them, or name FILE.py:CLASS")
        return self

    def config(self, has_real_nics: bool) -> RoceConfig:
        """Raises `SettingError` if a user's file cannot be used."""
        raise NotImplementedError

    def _shared_config(self, has_real_nics: bool, routing: str, ack_every: int) -> RoceConfig:
        """`ack_every` holds unless the congestion control wants an ACK for each packet."""
        name = self.congestion_control
        try:
            signalling = signalling_of(name)
            selector_maker(routing)
        except SchemeError as error:
            raise SettingError(error.key, str(error)) from None
        dcqcn = self.dcqcn or DcqcnSettings(like="connectx" if has_real_nics else "ns-3")
        return RoceConfig(
            kind=self.kind,
            congestion_control=name,
            signalling=signalling,
            dcqcn=dcqcn.config() if name == "dcqcn" else None,
            hpcc=(self.hpcc or HpccSettings()).config() if name == "hpcc" else None,
            timely=(self.timely or TimelySettings()).config() if name == "timely" else None,
            parameters=self.parameters or {},
            base_round_trip=self.base_round_trip,
            routing=routing,
            selective=routing != "ecmp",
            mtu_bytes=self.mtu,
            header_bytes=self.header,
            queue_pairs=self.queue_pairs,
            ack_every=1 if signalling.acks_every_packet else ack_every,
            timeout_s=self.timeout,
        )
