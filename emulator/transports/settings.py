"""Which TCP the hosts use, and how its timers follow the scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Annotated, Any, Literal

from pydantic import Field

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.tcp import MAX_ROUND_TRIP_S, Tcp
from stepwire.errors import SettingError
from stepwire.settings import Settings, Time

_LINUX_RTO_S = 0.2
_LEAST_RTO_S = 0.05  # emulated: five ticks of the slowest kernel clock
_LONGEST_RTO_S = 120


def named_transport(given: Any) -> Any:
    return {"congestion_control": given.lower()} if isinstance(given, str) else given


class TransportSettings(Settings):
    congestion_control: Literal["lossless", "reno", "cubic", "bbr", "dctcp"] | None = None
    rto_min: Annotated[Time, Field(gt=0)] | None = None


@dataclass(frozen=True)
class Transport:
    """Times are in the scenario's units, unless they say otherwise."""

    name: str
    rto_min_s: float | None  # as asked
    ecn: bool
    on_circuits: bool
    random_loss: bool  # or a full buffer's
    outages_s: tuple[float, ...]  # how long each cut lasts

    @property
    def open_window(self) -> bool:
        return self.name == "lossless"

    @property
    def drops(self) -> bool:
        return self.random_loss or bool(self.outages_s)

    @property
    def _outage_s(self) -> float:
        return sum(each for each in self.outages_s if each < inf)

    def time_factors(self, round_trip_s: float) -> tuple[float, float]:
        """The least and the most that TCP's own limits allow."""
        longest_s = max(round_trip_s, self.rto_min_s or 0, self._outage_s / 2)
        return _LEAST_RTO_S / (self.rto_min_s or inf), MAX_ROUND_TRIP_S / longest_s if longest_s else inf

    def tcp(self, round_trip_s: float, window_bytes: int, time_factor: float) -> Tcp:
        """`round_trip_s` is the longest that the plan should meet, with its queues."""
        if self.rto_min_s:
            rto_s = self.rto_min_s * time_factor
        elif self.open_window and not self.drops:
            rto_s = max(2 * round_trip_s * time_factor, 2.0)
        else:
            rto_s = max(min(round_trip_s, inf if self.open_window else _LINUX_RTO_S) * time_factor, _LEAST_RTO_S)
        quick_acks = self.on_circuits or self.drops or not self.open_window
        return Tcp(self.open_window, window_bytes, rto_s, quick_acks, self.name, self.ecn)

    def patience_s(self, tcp: Tcp, time_factor: float) -> float:
        """Emulated: how long a sound run can be silent. TCP doubles its timer for as long as a link is out."""
        silent_s = _LONGEST_RTO_S + 10 if self.random_loss or not self.open_window else 10.0
        return max(2 * tcp.rto_min_s, silent_s) + (2 * self._outage_s * time_factor + 4 * tcp.rto_min_s) * self.drops


def choose_transport(given: TransportSettings | None, fabric: Fabric, effects: Sequence[Effect]) -> Transport:
    given, ecn = given or TransportSettings(), any(link.properties.ecn_bytes for link in fabric.links)
    name = given.congestion_control or ("dctcp" if ecn else "lossless" if fabric.lossless else "cubic")
    if name == "lossless" and (ecn or not fabric.lossless):
        problem = "an open window cannot heed a link's buffer, loss or ecn"
        raise SettingError((), f"{problem}; remove those, or use reno, cubic, bbr or dctcp")
    if name == "dctcp" and not ecn:
        raise SettingError((), "dctcp slows down only for marks; give the congested links ecn, like ecn: 4 MB")
    outages_s = tuple(_outage_s(effect, effects) for effect in effects if effect.cut)
    random_loss = not fabric.lossless or any(effect.loss for effect in effects)
    return Transport(name, given.rto_min, ecn, fabric.switches is not None, random_loss, outages_s)


def _outage_s(cut: Effect, effects: Sequence[Effect]) -> float:
    """Until it is mended, or routes go round it."""
    rerouted = (
        e for e in effects if e.avoided and (e.links, e.iteration, e.end_s) == (cut.links, cut.iteration, cut.end_s)
    )
    return min([cut.end_s, *(effect.start_s for effect in rerouted)]) - cut.start_s
