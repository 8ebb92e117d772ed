"""The TCP transport: how its timers follow the time factor."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.emulator.transports.tcp_stack import MAX_RTO_S, TcpStack
from stepwire.emulator.transports.transport import RunSizing
from stepwire.notices import Notice, routine

_LINUX_MIN_RTO_S = 0.2
_MIN_RTO_S = 0.05  # emulated: five ticks of the slowest kernel clock
# Emulated. Linux's longest timer must hold two round trips, and more where it backs off.
_MAX_ROUND_TRIP_S = 30.0
_MAX_LOSSLESS_ROUND_TRIP_S = 58.0


@dataclass(frozen=True, kw_only=True)
class TcpTransport:
    name: str  # "lossless", or a congestion control
    is_named: bool  # by the scenario
    rto_min_s: float | None  # as the scenario gives it
    ecn: bool
    on_circuits: bool
    random_loss: bool  # includes loss at a full buffer
    outages_s: tuple[float, ...]  # how long each cut lasts

    uses_kernel_frames = True
    spreads_over_paths = False
    has_a_connection_for_each_message = False

    @property
    def has_congestion_control(self) -> bool:
        return self.name != "lossless"

    @property
    def kernel_congestion_control(self) -> str | None:
        return self.name if self.has_congestion_control else None

    @property
    def may_drop(self) -> bool:
        return self.random_loss or bool(self.outages_s)

    @property
    def loses_frames_anywhere(self) -> bool:
        return self.may_drop

    def choices(self) -> Iterator[Notice]:
        if self.has_congestion_control and not self.is_named:
            text = f"A link has `buffer`, `loss` or `ecn`, so `transport` was chosen as {self.name}."
            yield routine("congestion-control-chosen", text, "transport")

    @property
    def _outage_s(self) -> float:
        return sum(each for each in self.outages_s if each < inf)

    def time_factors(self, round_trip_s: float) -> tuple[float, float]:
        longest_s = max(round_trip_s, self.rto_min_s or 0, self._outage_s / 2)
        limit_s = _MAX_ROUND_TRIP_S if self.may_drop or self.has_congestion_control else _MAX_LOSSLESS_ROUND_TRIP_S
        return _MIN_RTO_S / (self.rto_min_s or inf), limit_s / longest_s if longest_s else inf

    def host_stack(self, sizing: RunSizing) -> TcpStack:
        rto_s = self._rto_s(sizing.round_trip_s, sizing.time_factor)
        has_window = bool(sizing.tcp_window_bytes)
        return TcpStack(
            open_window=not self.has_congestion_control,
            window_bytes=sizing.window_bytes,
            most_frames=round(sizing.tcp_window_bytes / PAYLOAD_BYTES) if sizing.tcp_window_bytes else None,
            largest_frame_bytes=sizing.largest_frame_bytes,
            rto_min_s=rto_s,
            quick_acks=self.on_circuits or self.may_drop or self.has_congestion_control or has_window,
            congestion_control=self.name,
            ecn=self.ecn,
            may_drop=self.may_drop,
            max_silence_s=self._max_silence_s(rto_s, sizing.time_factor),
        )

    def _rto_s(self, round_trip_s: float, time_factor: float) -> float:
        if self.rto_min_s:
            return self.rto_min_s * time_factor
        if self.has_congestion_control:
            return max(min(round_trip_s, _LINUX_MIN_RTO_S) * time_factor, _MIN_RTO_S)
        if self.may_drop:
            return max(round_trip_s * time_factor, _MIN_RTO_S)
        return max(2 * round_trip_s * time_factor, 2.0)

    def _max_silence_s(self, rto_s: float, time_factor: float) -> float:
        backs_off = self.random_loss or self.has_congestion_control
        silence_s = max(2 * rto_s, MAX_RTO_S + 10 if backs_off else 10.0)
        if self.may_drop:  # TCP doubles its timer for as long as a link is out
            silence_s += 2 * self._outage_s * time_factor + 4 * rto_s
        return silence_s
