"""Interconnects: what a kind of NIC and its software achieve. docs/nccl.md gives each figure's source."""

from dataclasses import dataclass, replace
from math import inf
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stepwire.errors import SettingError
from stepwire.settings import Rate, Settings, Share, Size, Time, suggest

InterconnectName = Literal["infiniband", "roce", "efa", "slingshot", "sockets"]
Factor = Annotated[float, Field(ge=0, le=1000)]


@dataclass(frozen=True, kw_only=True)
class Interconnect:
    name: InterconnectName
    nic_efficiency: float  # payload, as a share of the line rate
    all_to_all_efficiency: float  # of the payload rate, when NCCL serves many peers at once
    sharp_efficiency: float  # of a server's NICs, when its GPUs feed them to reducing switches
    nccl_network_latency: float  # of a hop between servers, over the 5 µs that NCCL's tuner gives its quickest
    nccl_message_time: float  # that the host takes to post one message, in seconds
    nccl_network_ramp: float  # times the GPU's ramp, for calls between servers
    nic_limit: float = inf  # the most that the host's software moves through one NIC, in bits a second
    # Only sockets have these.
    tcp_window: float = inf  # bytes that one connection has in flight
    connection_rate: float = inf  # the most that one connection moves, in bits a second
    nccl_socket_window: float = inf  # bytes that NCCL's many connections to one peer have in flight

    @property
    def is_tcp(self) -> bool:
        return self.name == "sockets"

    @property
    def has_ib_timers(self) -> bool:
        """Whether NCCL drives it through InfiniBand's verbs, whose time-out and retries NCCL sets."""
        return self.name in ("infiniband", "roce")


_INFINIBAND = Interconnect(
    name="infiniband",
    nic_efficiency=0.97,
    all_to_all_efficiency=0.94,
    sharp_efficiency=0.58,
    nccl_network_latency=2.06,
    nccl_message_time=1.6e-6,
    nccl_network_ramp=1.19,
)
INTERCONNECTS: dict[str, Interconnect] = {
    "infiniband": _INFINIBAND,
    "roce": replace(_INFINIBAND, name="roce"),
    "efa": replace(
        _INFINIBAND,
        name="efa",
        nic_efficiency=0.93,
        nccl_network_latency=5.1,
        nccl_message_time=4e-6,
        nccl_network_ramp=1.26,
    ),
    "slingshot": replace(
        _INFINIBAND,
        name="slingshot",
        nic_efficiency=0.8,
        all_to_all_efficiency=0.52,
        nccl_network_latency=4.15,
        nccl_message_time=8.1e-6,
        nccl_network_ramp=1.02,
    ),
    "sockets": replace(
        _INFINIBAND,
        name="sockets",
        nic_efficiency=0.962,
        nccl_network_latency=10.0,
        nccl_message_time=15e-6,
        nccl_network_ramp=1.0,
        nic_limit=25.5e9,
        tcp_window=2_500_000,
        connection_rate=5e9,
        nccl_socket_window=12_500_000,
    ),
}


class NetworkConstants(Settings):
    """Changes to an interconnect's constants."""

    nic_efficiency: Share | None = None
    all_to_all_efficiency: Share | None = None
    sharp_efficiency: Share | None = None
    nccl_network_latency: Factor | None = None
    nccl_message_time: Time | None = None
    nccl_network_ramp: Factor | None = None
    nic_limit: Rate | None = None
    tcp_window: Annotated[Size, Field(ge=2**16)] | None = None
    connection_rate: Rate | None = None
    nccl_socket_window: Annotated[Size, Field(ge=2**16)] | None = None

    def applied_to(self, interconnect: Interconnect) -> Interconnect:
        given = {key: getattr(self, key) for key in NetworkConstants.model_fields}
        return replace(interconnect, **{key: value for key, value in given.items() if value is not None})


def _known_name(given: Any) -> Any:
    name = str(given).lower()
    if name not in INTERCONNECTS:
        raise ValueError(f'"{given}" is not an interconnect; {suggest(name, INTERCONNECTS)}')
    return name


KnownInterconnect = Annotated[InterconnectName, BeforeValidator(_known_name)]


class InterconnectSettings(NetworkConstants):
    preset: KnownInterconnect

    @model_validator(mode="after")
    def _only_sockets_have_connections(self) -> Self:
        if self.preset != "sockets":
            for key in ("tcp_window", "connection_rate", "nccl_socket_window"):
                if getattr(self, key):
                    raise SettingError(key, "only sockets have this; remove it, or use preset: sockets")
        return self


def _name_or_mapping(given: Any) -> Any:
    return {"preset": _known_name(given)} if isinstance(given, str) else given


AnyInterconnect = Annotated[InterconnectSettings, BeforeValidator(_name_or_mapping)]
