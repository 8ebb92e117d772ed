"""RoCE and Ultra Ethernet. Each rank's TCP reaches only its own NIC, with an open window, and must never time out."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from stepwire.emulator.graph.fabric import RouteTable
from stepwire.emulator.links.roce_links import Pacing
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.transports.packet_choices import packet_choices
from stepwire.emulator.transports.packet_settings import PacketSettings
from stepwire.emulator.transports.tcp_stack import MAX_RTO_S, TcpStack
from stepwire.emulator.transports.transport import RunSizing, Transport
from stepwire.notices import Notice, note
from stepwire.results.network import TransportFacts

_MAX_WAIT_S = MAX_RTO_S / 2  # emulated: how long a connection may be planned to go without progress
_LIVE_SLEEP_S = 5e-4
_VIRTUAL_SLEEP_S = 1.0


@dataclass(frozen=True, kw_only=True)
class RoceStack(TcpStack):
    design: RoceDesign
    pacing: Pacing

    def describe(self, time_factor: float) -> TransportFacts:
        config = self.design.config
        recovery = "selective" if config.selective else "go-back-n"
        return {
            "kind": config.kind,
            "congestion_control": config.congestion_control,
            "pfc": config.pfc,
            "routing": config.routing,
            "recovery": "none" if config.best_effort else recovery,
            "may_drop": self.design.may_drop,
            "tick_s": self.pacing.tick_ps / 1e12,
        }

    def notices(self, byte_factor: int, time_factor: float, long_haul: bool) -> Iterator[Notice]:
        simulator = "Ultra Ethernet's simulator" if self.design.config.is_uec else "ns-3"
        checks = f"checked against closed forms and {simulator}, and not against hardware"
        text = f"The NICs and switches are software, {checks}."
        yield note("software-nics", text, "transport")


@dataclass(frozen=True)
class RoceTransport:
    design: RoceDesign
    outages_s: tuple[float, ...]  # how long each cut lasts
    settings: PacketSettings

    kernel_congestion_control = None
    uses_kernel_frames = False

    @property
    def name(self) -> str:
        return self.design.config.kind

    @property
    def has_congestion_control(self) -> bool:
        return self.design.config.has_congestion_control

    @property
    def may_drop(self) -> bool:
        return self.design.may_drop

    @property
    def spreads_over_paths(self) -> bool:
        """Between circuits, each pair has one path."""
        return self.design.config.spreads_over_paths and self.design.fabric.switches is None

    @property
    def has_a_connection_for_each_message(self) -> bool:
        return self.design.config.queue_pairs == "per-flow"

    @property
    def loses_frames_anywhere(self) -> bool:
        return bool(self.design.lossy_links)

    def choices(self) -> Iterator[Notice]:
        return packet_choices(self.design, self.settings)

    def _longest_wait_s(self, round_trip_s: float) -> float:
        """`round_trip_s` is twice the longest FCT. Loss adds a few time-outs to that."""
        if not self.may_drop:
            return round_trip_s
        ports = [port for port in self.design.buffers.ports if port]
        slowest_bps = min((port.line_bps for port in ports), default=inf)
        timeout_s = self.design.timeout_s(2 * max((port.round_trip_s for port in ports), default=0.0), slowest_bps)
        return round_trip_s + 2 * timeout_s + sum(each for each in self.outages_s if each < inf)

    def time_factors(self, round_trip_s: float) -> tuple[float, float]:
        wait_s = self._longest_wait_s(round_trip_s)
        return 0.0, _MAX_WAIT_S / wait_s if wait_s else inf

    def host_stack(self, sizing: RunSizing) -> RoceStack:
        pacing = Pacing(
            byte_factor=sizing.byte_factor,
            time_factor=sizing.time_factor,
            tick_ps=max(round(sizing.tick_s * 1e12), 1),
            longest_sleep_s=_LIVE_SLEEP_S if sizing.real_time else _VIRTUAL_SLEEP_S,
        )
        return RoceStack(
            open_window=True,
            window_bytes=sizing.window_bytes,
            rto_min_s=MAX_RTO_S,
            quick_acks=True,
            max_silence_s=10 + 4 * self._longest_wait_s(sizing.round_trip_s) * sizing.time_factor,
            design=self.design.with_routing(RouteTable({})),  # the run brings the routes that it needs
            pacing=pacing,
        )


def data_plane_of(transport: Transport) -> RoceDesign | None:
    """The software NICs and switches, if this transport has them."""
    return transport.design if isinstance(transport, RoceTransport) else None
