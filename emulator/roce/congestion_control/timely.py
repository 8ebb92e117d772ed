"""TIMELY (Mittal et al., SIGCOMM 2015), as in HPCC's simulator: once a round, the rate follows the round trip."""

from stepwire.emulator.roce.config import TimelyConfig
from stepwire.emulator.roce.congestion_control.control import CongestionControl
from stepwire.emulator.roce.feedback import Connection, Feedback

_NEWEST_WEIGHT = 0.875
_DECREASE = 0.8
_GRADIENT_UNIT_PS = 20e6
_RISES_BEFORE_HYPER = 5


class Timely(CongestionControl):
    uses_marks = False
    acks_every_packet = True
    header_bytes = 8  # a time stamp

    def __init__(self, connection: Connection, config: TimelyConfig) -> None:
        super().__init__(connection)
        self._config = config
        self._round_began_ps = 0
        self._round_trip_ps = 0  # in the round before
        self._change_ps = 0.0
        self._rises = 0

    def on_ack(self, ack: Feedback) -> None:
        if ack.sent_ps < self._round_began_ps:
            return
        if self._round_trip_ps:
            self._change_ps += _NEWEST_WEIGHT * (ack.round_trip_ps - self._round_trip_ps - self._change_ps)
            self._adjust(ack.round_trip_ps / 1e12)
        self._round_began_ps = ack.now_ps
        self._round_trip_ps = ack.round_trip_ps

    def _adjust(self, round_trip_s: float) -> None:
        if round_trip_s > self._config.high_s:
            self._cut(1 - self._config.high_s / round_trip_s)
        elif round_trip_s >= self._config.low_s and self._change_ps > 0:
            self._cut(self._change_ps / _GRADIENT_UNIT_PS)
        else:
            self._rise()

    def _cut(self, severity: float) -> None:
        least_bps = min(self._config.min_rate_bps, self.connection.line_bps)
        self.rate_bps = max(self.rate_bps * (1 - _DECREASE * severity), least_bps)
        self._rises = 0

    def _rise(self) -> None:
        line_bps = self.connection.line_bps
        step_bps = self._config.step_bps(line_bps, is_hyper=self._rises >= _RISES_BEFORE_HYPER)
        self.rate_bps = min(self.rate_bps + step_bps, line_bps)
        self._rises += 1
