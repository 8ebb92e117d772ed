"""Everything that a data plane is built from."""

from dataclasses import dataclass, replace
from functools import cached_property

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric, Route, Routing
from stepwire.emulator.roce.buffer_plan import BufferPlan
from stepwire.emulator.roce.config import RoceConfig
from stepwire.emulator.roce.round_trips import RoundTrips

_LEAST_NACK_INTERVAL_S = 500e-6
_UEC_SLACK_S = 15e-6
_UEC_FULL_QUEUES = 6


@dataclass(frozen=True, kw_only=True)
class RoceDesign:
    config: RoceConfig
    fabric: Fabric  # never scaled
    buffers: BufferPlan
    round_trips: RoundTrips
    effects: tuple[Effect, ...]

    def with_routing(self, routing: Routing) -> "RoceDesign":
        return replace(self, fabric=replace(self.fabric, routing=routing))

    @cached_property
    def lossy_links(self) -> set[int]:
        """The links that lose packets by themselves, at some time."""
        by_events = {link for effect in self.effects if effect.drops for link in effect.links}
        return by_events | {index for index, link in enumerate(self.fabric.links) if link.properties.loss}

    @property
    def may_drop(self) -> bool:
        return self.buffers.may_overflow or bool(self.lossy_links)

    def timeout_s(self, round_trip_s: float, slowest_bps: float) -> float:
        """The retransmission timer. By default it outlasts a full switch buffer in front of the slowest link."""
        return self.config.timeout_s or 3 * round_trip_s + 8 * self.buffers.switch_bytes / slowest_bps

    def uec_timeout_s(self, round_trip_s: float, route: Route) -> float:
        """The consortium's simulator leaves out the round trip, so on a long link it resends needlessly."""
        ports = filter(None, (self.buffers.ports[hop >> 1] for hop in route))
        draining_s = max(8 * (port.own_bytes or 0) / port.line_bps for port in ports)
        return self.config.timeout_s or round_trip_s + _UEC_SLACK_S + _UEC_FULL_QUEUES * draining_s

    def nack_interval_s(self, round_trip_s: float) -> float:
        return self.config.nack_interval_s or max(_LEAST_NACK_INTERVAL_S, 2 * round_trip_s)
