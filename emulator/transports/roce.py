"""The RoCE transport. Each rank's TCP reaches only its own NIC, with an open window, and must never time out."""

from dataclasses import dataclass
from math import inf
from typing import Any

from stepwire.emulator.graph.fabric import RouteTable
from stepwire.emulator.links.roce_links import Pacing
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.transports.tcp_stack import MAX_RTO_S, TcpStack
from stepwire.emulator.transports.transport import RunSizing

_MAX_WAIT_S = MAX_RTO_S / 2  # emulated: how long a connection may be planned to go without progress
_LIVE_SLEEP_S = 5e-4
_VIRTUAL_SLEEP_S = 1.0


@dataclass(frozen=True, kw_only=True)
class RoceStack(TcpStack):
    design: RoceDesign
    pacing: Pacing

    def describe(self, time_factor: float) -> dict[str, Any]:
        config = self.design.config
        return {
            "kind": "best-effort" if config.best_effort else "roce",
            "congestion_control": "dcqcn" if config.dcqcn else "none",
            "pfc": config.pfc,
            "routing": config.routing,
            "recovery": "none" if config.best_effort else "selective" if config.selective else "go-back-n",
            "may_drop": self.design.may_drop,
            "tick_s": self.pacing.tick_ps / 1e12,
        }

    def notes(self, byte_factor: int, time_factor: float, long_haul: bool) -> list[str]:
        return ["The NICs and switches are software, checked against closed forms and ns-3, and not against hardware."]


@dataclass(frozen=True)
class RoceTransport:
    design: RoceDesign
    outages_s: tuple[float, ...]  # how long each cut lasts

    kernel_congestion_control = None

    @property
    def name(self) -> str:
        return "best-effort" if self.design.config.best_effort else "roce"

    @property
    def has_congestion_control(self) -> bool:
        return self.design.config.dcqcn is not None

    @property
    def may_drop(self) -> bool:
        return self.design.may_drop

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
