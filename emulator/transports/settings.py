"""The scenario's `transport` settings, and the transport that they choose."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.tcp import TcpTransport
from stepwire.emulator.transports.transport import Transport
from stepwire.errors import SettingError
from stepwire.settings import Settings, Time


def named_transport(given: Any) -> Any:
    return {"congestion_control": given.lower()} if isinstance(given, str) else given


class TransportSettings(Settings):
    congestion_control: Literal["lossless", "reno", "cubic", "bbr", "dctcp"] | None = None
    rto_min: Annotated[Time, Field(gt=0)] | None = None


def choose_transport(given: TransportSettings | None, fabric: Fabric, effects: Sequence[Effect]) -> Transport:
    given, ecn = given or TransportSettings(), any(link.properties.ecn_bytes for link in fabric.links)
    name = given.congestion_control or ("dctcp" if ecn else "lossless" if fabric.lossless else "cubic")
    if name == "lossless" and (ecn or not fabric.lossless):
        problem = "an open window cannot react to a link's buffer, loss or ecn"
        raise SettingError((), f"{problem}; remove those, or use reno, cubic, bbr or dctcp")
    if name == "dctcp" and not ecn:
        raise SettingError((), "dctcp slows down only for marks; give the congested links ecn, like ecn: 4 MB")
    outages_s = tuple(_outage_s(effect, effects) for effect in effects if effect.cut)
    random_loss = not fabric.lossless or any(effect.loss for effect in effects)
    return TcpTransport(
        name=name,
        rto_min_s=given.rto_min,
        ecn=ecn,
        on_circuits=fabric.switches is not None,
        random_loss=random_loss,
        outages_s=outages_s,
    )


def _outage_s(cut: Effect, effects: Sequence[Effect]) -> float:
    """How long a cut lasts: until it is repaired, or until routes avoid it."""
    rerouted = (
        e for e in effects if e.avoided and (e.links, e.iteration, e.end_s) == (cut.links, cut.iteration, cut.end_s)
    )
    return min([cut.end_s, *(effect.start_s for effect in rerouted)]) - cut.start_s
