"""DCQCN's rate control at a sender (Zhu et al., SIGCOMM 2015), in the form that ConnectX NICs and HPCC's ns-3 use.

Its three periodic timers are not scheduled. They are brought up to date whenever the rate is needed.
"""

from stepwire.emulator.roce.config import DcqcnConfig
from stepwire.emulator.roce.congestion_control.control import CongestionControl

_NEVER_PS = 2**62
_REFERENCE_BPS = 100e9  # the steps of increase are given at this line rate


class Dcqcn(CongestionControl):
    def __init__(self, config: DcqcnConfig, window_follows_rate: bool = False) -> None:
        self.paces = True
        self._window_follows_rate = window_follows_rate
        self._config = config
        self._gain = config.gain
        self._alpha_period_ps = round(config.alpha_period_s * 1e12)
        self._decrease_period_ps = round(config.decrease_period_s * 1e12)
        self._increase_period_ps = round(config.increase_period_s * 1e12)
        self._restart(0.0)

    def _restart(self, line_bps: float) -> None:
        self._line_bps = line_bps
        self._rate_bps = line_bps
        self._target_bps = line_bps
        self._alpha = 1.0
        self._stage = 0
        self._first_ps = -1  # of the first CNP, from which the periods count
        self._alpha_ps = _NEVER_PS
        self._decrease_ps = _NEVER_PS
        self._increase_ps = _NEVER_PS
        self._notified = False  # in this period of alpha

    def rate_bps(self, now_ps: int, line_bps: float) -> float:
        """The rate on the wire. A NIC whose link has changed its rate starts afresh."""
        if line_bps != self._line_bps:
            self._restart(line_bps)
        while min(self._decrease_ps, self._increase_ps) <= now_ps:
            if self._decrease_ps <= self._increase_ps:
                self._decrease()
            else:
                self._increase()
        return self._rate_bps

    def window_packets(self, now_ps: int, line_bps: float, set_packets: float) -> float:
        if set_packets and self._window_follows_rate:
            return self.rate_bps(now_ps, line_bps) / line_bps * set_packets
        return set_packets

    def on_ack(self, now_ps: int, line_bps: float, round_trip_ps: int, is_marked: bool, is_nack: bool) -> None:
        if not is_marked:
            return
        self.rate_bps(now_ps, line_bps)
        if self._first_ps < 0:
            self._first_ps = now_ps
            self._alpha_ps = now_ps + self._alpha_period_ps
        else:
            self._update_alpha(now_ps)
            self._notified = True
        if self._decrease_ps == _NEVER_PS:
            periods = (now_ps - self._first_ps) // self._decrease_period_ps + 1
            self._decrease_ps = self._first_ps + periods * self._decrease_period_ps

    def _update_alpha(self, now_ps: int) -> None:
        if now_ps < self._alpha_ps:
            return
        quiet_periods = (now_ps - self._alpha_ps) // self._alpha_period_ps
        self._alpha *= 1 - self._gain
        if self._notified:
            self._alpha += self._gain
        self._alpha *= (1 - self._gain) ** quiet_periods
        self._alpha_ps += (quiet_periods + 1) * self._alpha_period_ps
        self._notified = False

    def _decrease(self) -> None:
        self._update_alpha(self._decrease_ps)
        if self._stage or self._config.clamp_target:
            self._target_bps = self._rate_bps
        least_bps = min(self._config.min_rate_bps, self._line_bps)
        self._rate_bps = max(self._rate_bps * (1 - self._alpha / 2), least_bps)
        self._stage = 0
        self._increase_ps = self._decrease_ps + self._increase_period_ps
        self._decrease_ps = _NEVER_PS

    def _increase(self) -> None:
        config = self._config
        if self._stage >= config.fast_recovery:
            step_bps = config.additive_bps if self._stage == config.fast_recovery else config.hyper_bps
            self._target_bps = min(self._target_bps + step_bps * self._line_bps / _REFERENCE_BPS, self._line_bps)
        self._rate_bps = (self._rate_bps + self._target_bps) / 2
        self._stage += 1
        self._increase_ps += self._increase_period_ps
        if self._rate_bps > self._line_bps - 1:  # nothing more can change before the next CNP
            self._rate_bps = self._line_bps
            self._increase_ps = _NEVER_PS
