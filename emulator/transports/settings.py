"""The scenario's `transport` settings, and the transport that they choose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from stepwire.emulator.faults.effects import Effect, outage_s
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.roce.buffer_plan import plan_buffers
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.transports.roce import RoceTransport
from stepwire.emulator.transports.roce_settings import RoceSettings
from stepwire.emulator.transports.tcp import TcpTransport
from stepwire.emulator.transports.transport import Transport
from stepwire.errors import SettingError
from stepwire.settings import Settings, Time, suggest

_ROCE_KINDS = ("roce", "best-effort")
_TCP_NAMES = ("lossless", "reno", "cubic", "bbr", "dctcp")


def named_transport(given: Any) -> Any:
    """A transport's name stands for a mapping."""
    if not isinstance(given, str):
        return given
    return {"congestion_control" if given.lower() in _TCP_NAMES else "kind": given.lower()}


def _known_kind(given: Any) -> Any:
    named = isinstance(given, str)
    choices = (*_ROCE_KINDS, "tcp")
    given = named_transport(given)
    if not isinstance(given, dict):
        return given
    kind = given.get("kind")
    if kind not in (None, *choices):
        advice = suggest(kind, (*choices, *_TCP_NAMES) if named else choices)
        raise SettingError(() if named else "kind", f'"{kind}" is not a choice here; {advice}')
    if kind is None:
        for key in given.keys() - TransportSettings.model_fields.keys():
            if key in RoceSettings.model_fields:
                raise SettingError(
                    key, "only RoCE has this key, and without a kind the transport is TCP; add kind: roce"
                )
    return given


def _family(given: Any) -> str:
    kind = given.get("kind") if isinstance(given, dict) else getattr(given, "kind", None)
    return "<roce>" if kind in _ROCE_KINDS else "<tcp>"


class TransportSettings(Settings):
    kind: Literal["tcp"] | None = None
    congestion_control: Literal["lossless", "reno", "cubic", "bbr", "dctcp"] | None = None
    rto_min: Annotated[Time, Field(gt=0)] | None = None


AnyTransport = Annotated[
    Annotated[TransportSettings, Tag("<tcp>")] | Annotated[RoceSettings, Tag("<roce>")],
    Discriminator(_family),
    BeforeValidator(_known_kind),
]


def has_rdma_timers(given: AnyTransport | None, fabric: Fabric) -> bool:
    """Whether the transport is RoCE, or is the open window that stands in for an RDMA NIC."""
    if isinstance(given, RoceSettings):
        return given.kind == "roce"
    given = given or TransportSettings()
    return _tcp_name(given, fabric) == "lossless" and not given.rto_min


def own_timeout_s(given: AnyTransport | None) -> float | None:
    return given.timeout if isinstance(given, RoceSettings) else None


def _has_ecn(fabric: Fabric) -> bool:
    return any(link.properties.ecn_bytes for link in fabric.links)


def _tcp_name(given: TransportSettings, fabric: Fabric) -> str:
    if given.congestion_control:
        return given.congestion_control
    if _has_ecn(fabric):
        return "dctcp"
    return "lossless" if fabric.lossless else "cubic"


def choose_transport(
    given: AnyTransport | None, fabric: Fabric, effects: Sequence[Effect], timeout_s: float | None = None
) -> Transport:
    """`timeout_s` is the retransmission timer that the job's own library sets, if it sets one."""
    outages_s = tuple(outage_s(effect, effects) for effect in effects if effect.cut)
    if isinstance(given, RoceSettings):
        if fabric.interconnect and fabric.interconnect.is_tcp:
            raise SettingError((), f"`interconnect: sockets` is TCP, and this is {given.kind}; remove one of the two")
        config = given.config()
        buffers = plan_buffers(config, fabric, effects)
        design = RoceDesign(config=config, fabric=fabric, buffers=buffers, effects=(*effects,))
        if timeout_s and design.may_drop:
            design = replace(design, config=replace(config, timeout_s=timeout_s))
        return RoceTransport(design, outages_s, is_recovery_named=given.recovery is not None)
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
