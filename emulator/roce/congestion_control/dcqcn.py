"""DCQCN's rate control at a sender (Zhu et al., SIGCOMM 2015), in the form that ConnectX NICs and HPCC's ns-3 use.

The timer for alpha is not scheduled. Alpha is brought up to date whenever it is needed.
"""

from math import inf
from typing import TYPE_CHECKING

from stepwire.emulator.roce.congestion_control.control import CongestionControl

if TYPE_CHECKING:
    from stepwire.emulator.roce.config import DcqcnConfig
    from stepwire.emulator.roce.feedback import Connection, Feedback

_NEVER_PS = 2**62


class Dcqcn(CongestionControl):
    acts_at_once = False  # as in ns-3

    def __init__(self, connection: "Connection", config: "DcqcnConfig") -> None:
        CongestionControl.__init__(self, connection)
        self.hears_only_marks = True
        self._config = config
        self._gain = config.gain
        self._alpha_period_ps = round(config.alpha_period_s * 1e12)
        self._decrease_period_ps = round(config.decrease_period_s * 1e12)
        self._increase_period_ps = round(config.increase_period_s * 1e12)
        self._increase_bytes = config.increase_bytes
        self._line_bps = connection.line_bps
        self._target_bps = connection.line_bps
        self._alpha = 1.0
        # Since the last cut: the increases by the timer and by the byte counter, and the bytes towards the next.
        self._timer_stage = 0
        self._byte_stage = 0
        self._counted_bytes = 0
        self._first_ps = -1  # of the first CNP, from which the periods count
        self._alpha_ps = _NEVER_PS
        self._decrease_ps = _NEVER_PS
        self._increase_ps = _NEVER_PS
        self._notified = False  # in this period of alpha

    def on_ack(self, ack: "Feedback") -> None:
        if not ack.is_marked:
            return
        if self._first_ps < 0:
            self._first_ps = ack.now_ps
            self._alpha_ps = ack.now_ps + self._alpha_period_ps
        else:
            self._update_alpha(ack.now_ps)
            self._notified = True
        if self._decrease_ps == _NEVER_PS:
            periods = (ack.now_ps - self._first_ps) // self._decrease_period_ps + 1
            self._decrease_ps = self._first_ps + periods * self._decrease_period_ps
            self._set_timer()

    def on_nack(self, nack: "Feedback") -> None:
        self.on_ack(nack)

    def on_timer(self, now_ps: int) -> None:
        if self._decrease_ps <= self._increase_ps:
            self._decrease()
        else:
            self._timer_stage += 1
            self._increase_ps += self._increase_period_ps
            self._increase()
        self._set_timer()

    def on_sent(self, now_ps: int, size_bytes: int) -> None:
        if not self._increase_bytes or self._increase_ps == _NEVER_PS:
            return
        self._counted_bytes += size_bytes
        if self._counted_bytes >= self._increase_bytes:
            self._counted_bytes = 0
            self._byte_stage += 1
            self._increase()
            self._set_timer()

    def _set_timer(self) -> None:
        next_ps = min(self._decrease_ps, self._increase_ps)
        self.timer_ps = inf if next_ps == _NEVER_PS else next_ps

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
        if self._timer_stage or self._byte_stage or self._config.clamp_target:
            self._target_bps = self.rate_bps
        least_bps = min(self._config.min_rate_bps, self._line_bps)
        self.rate_bps = max(self.rate_bps * (1 - self._alpha / 2), least_bps)
        self._timer_stage = 0
        self._byte_stage = 0
        self._counted_bytes = 0
        self._increase_ps = self._decrease_ps + self._increase_period_ps
        self._decrease_ps = _NEVER_PS

    def _step_bps(self) -> float:
        """Nothing during fast recovery, then the additive step, and the hyper step once both counters are past it."""
        config = self._config
        stages = (self._timer_stage, self._byte_stage if self._increase_bytes else self._timer_stage - 1)
        if max(stages) <= config.fast_recovery:
            return 0.0
        step_bps = config.hyper_bps if min(stages) > config.fast_recovery else config.additive_bps
        return config.at_line_rate(step_bps, self._line_bps)

    def _increase(self) -> None:
        self._target_bps = min(self._target_bps + self._step_bps(), self._line_bps)
        self.rate_bps = (self.rate_bps + self._target_bps) / 2
        if self.rate_bps > self._line_bps - 1:  # nothing more can change before the next CNP
            self.rate_bps = self._line_bps
            self._increase_ps = _NEVER_PS


class ConnectX(Dcqcn):
    """Its least rate leaves 33 ms between packets, so a packet must not wait out a rate that has since recovered."""

    acts_at_once = True
