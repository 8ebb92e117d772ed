"""The scenario's `transport` settings, and the transport that they choose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from stepwire.emulator.faults.effects import Effect, outage_s
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.roce.buffer_plan import plan_buffers
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.round_trips import longest_round_trips
from stepwire.emulator.roce.uec_buffers import plan_uec_buffers
from stepwire.emulator.transports.packet_settings import PacketSettings
from stepwire.emulator.transports.roce import RoceTransport
from stepwire.emulator.transports.roce_settings import RoceSettings
from stepwire.emulator.transports.tcp import TcpTransport
from stepwire.emulator.transports.transport import Transport
from stepwire.emulator.transports.uec_settings import UecSettings
from stepwire.errors import SettingError
from stepwire.settings import Settings, Time, suggest

_FAMILIES = {"roce": "<roce>", "best-effort": "<roce>", "uec": "<uec>", "tcp": "<tcp>"}
_TCP_NAMES = ("lossless", "reno", "cubic", "bbr", "dctcp")


def named_transport(given: Any) -> Any:
    """A transport's name stands for a mapping."""
    if not isinstance(given, str):
        return given
    return {"congestion_control" if given.lower() in _TCP_NAMES else "kind": given.lower()}


def _known_kind(given: Any) -> Any:
    named = isinstance(given, str)
    choices = tuple(_FAMILIES)
    given = named_transport(given)
    if not isinstance(given, dict):
        return given
    kind = given.get("kind")
    if kind not in (None, *choices):
        advice = suggest(kind, (*choices, *_TCP_NAMES) if named else choices)
        raise SettingError(() if named else "kind", f'"{kind}" is not a choice here; {advice}')
    _check_keys_suit(kind, given)
    return given


def _check_keys_suit(kind: str | None, given: dict[str, Any]) -> None:
    """Name the kind that a stray key belongs to."""
    keys_of = {
        "tcp": TransportSettings.model_fields,
        "roce": RoceSettings.model_fields,
        "uec": UecSettings.model_fields,
    }
    own_keys = keys_of["roce" if kind == "best-effort" else kind or "tcp"]
    for key in given:
        owner = next((each for each in ("roce", "uec") if key in keys_of[each]), None)
        if key in own_keys or owner is None:
            continue
        if kind is None:
            raise SettingError(key, f"TCP has no such key, and without a kind the transport is TCP; add kind: {owner}")
        raise SettingError(key, f"{kind} has no such key; remove it, or use kind: {owner}")


def _family(given: Any) -> str:
    kind = given.get("kind") if isinstance(given, dict) else getattr(given, "kind", None)
    return _FAMILIES.get(str(kind), "<tcp>")


class TransportSettings(Settings):
    kind: Literal["tcp"] | None = None
    congestion_control: Literal["lossless", "reno", "cubic", "bbr", "dctcp"] | None = None
    rto_min: Annotated[Time, Field(gt=0)] | None = None


AnyTransport = Annotated[
    Annotated[TransportSettings, Tag("<tcp>")]
    | Annotated[RoceSettings, Tag("<roce>")]
    | Annotated[UecSettings, Tag("<uec>")],
    Discriminator(_family),
    BeforeValidator(_known_kind),
]


def has_rdma_timers(given: AnyTransport | None, fabric: Fabric) -> bool:
    """Whether the transport is RoCE, or is the open window that stands in for an RDMA NIC."""
    if isinstance(given, PacketSettings):
        return given.kind == "roce"
    given = given or TransportSettings()
    return _tcp_name(given, fabric) == "lossless" and not given.rto_min


def own_timeout_s(given: AnyTransport | None) -> float | None:
    return given.timeout if isinstance(given, PacketSettings) else None


def _has_ecn(fabric: Fabric) -> bool:
    return any(link.properties.ecn_bytes for link in fabric.links)


def _tcp_name(given: TransportSettings, fabric: Fabric) -> str:
    if given.congestion_control:
        return given.congestion_control
    if _has_ecn(fabric):
        return "dctcp"
    return "lossless" if fabric.lossless else "cubic"


def _design(given: PacketSettings, fabric: Fabric, effects: Sequence[Effect], timeout_s: float | None) -> RoceDesign:
    if fabric.interconnect and fabric.interconnect.is_tcp:
        raise SettingError((), f"`interconnect: sockets` is TCP, and this is {given.kind}; remove one of the two")
    config = given.config(has_real_nics=fabric.gpu is not None)
    round_trips = longest_round_trips(config, fabric)
    if config.is_uec:
        buffers = plan_uec_buffers(config, fabric, effects, round_trips)
    else:
        buffers = plan_buffers(config, fabric, effects)
    design = RoceDesign(config=config, fabric=fabric, buffers=buffers, round_trips=round_trips, effects=(*effects,))
    if timeout_s and design.may_drop:
        return replace(design, config=replace(config, timeout_s=timeout_s))
    return design


def choose_transport(
    given: AnyTransport | None, fabric: Fabric, effects: Sequence[Effect], timeout_s: float | None = None
) -> Transport:
    """`timeout_s` is the retransmission timer that the job's own library sets, if it sets one."""
    outages_s = tuple(outage_s(effect, effects) for effect in effects if effect.cut)
    if isinstance(given, PacketSettings):
        return RoceTransport(_design(given, fabric, effects, timeout_s), outages_s, given)
    given = given or TransportSettings()
    ecn = _has_ecn(fabric)
    name = _tcp_name(given, fabric)
    if name == "lossless" and (ecn or not fabric.lossless):
        problem = "an open window cannot react to a link's buffer, loss or ecn"
        raise SettingError((), f"{problem}; remove those, or use reno, cubic, bbr or dctcp")
    if name == "dctcp" and not ecn:
        raise SettingError((), "dctcp slows down only for marks; give the congested links ecn, like ecn: 4 MB")
    random_loss = not fabric.lossless or any(effect.loss for effect in effects)
    return TcpTransport(
        name=name,
        is_named=given.congestion_control is not None,
        rto_min_s=given.rto_min or (timeout_s if random_loss or outages_s else None),
        ecn=ecn,
        on_circuits=fabric.switches is not None,
        random_loss=random_loss,
        outages_s=outages_s,
    )
