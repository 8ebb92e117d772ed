"""Runs one queue pair's congestion control: it fires the control's timer, and turns its rate into due times."""

from math import inf

from stepwire.emulator.roce.congestion_control.control import CongestionControl
from stepwire.emulator.roce.feedback import Feedback
from stepwire.emulator.roce.plug_ins import SchemeError
from stepwire.emulator.roce.ports import Sender
from stepwire.emulator.roce.timers import Timer
from stepwire.units import format_time

_UNSET = inf
_LONGEST_STOP_PS = 10**12  # a longer gap between packets counts as a stop, and a longer stop as a stall
_STOP_WITHOUT_A_TIMER_PS = 10**10  # in which feedback may yet end it, with so many round trips besides
_ROUND_TRIPS_WITHOUT_A_TIMER = 10


class Pacer(Timer):
    """The control's timer is in the scheduler only while it can change when a waiting packet leaves.

    Otherwise it is fired late, before the control is next used. So an idle queue pair never keeps the clock running.
    """

    def __init__(self, sender: Sender, control: CongestionControl, name: str) -> None:
        Timer.__init__(self, sender.scheduler)
        self.control = control
        self.acts_at_once = control.acts_at_once
        self.is_stopped = False
        self._sender = sender
        self._name = name
        self._sent_ps = 0  # of the last packet
        self._sent_bytes = 0
        self._stopped_ps = -1  # since when it has had data that it may not send

    def catch_up(self) -> None:
        while self.control.timer_ps <= self.scheduler.now_ps:
            due_ps = int(self.control.timer_ps)
            self.control.timer_ps = _UNSET
            self.control.on_timer(due_ps)

    def feed_back(self, feedback: Feedback, is_nack: bool) -> None:
        self.catch_up()
        if is_nack:
            self.control.on_nack(feedback)
        else:
            self.control.on_ack(feedback)

    def note_sent(self, size_bytes: int) -> None:
        self.catch_up()
        self.control.on_sent(self.scheduler.now_ps, size_bytes)
        self._sent_ps = self.scheduler.now_ps
        self._sent_bytes = size_bytes
        self._pace()

    def _pace(self) -> None:
        """It saves no credit."""
        self.is_stopped = self._sent_bytes * 8e12 >= self.control.rate_bps * _LONGEST_STOP_PS
        if not self.is_stopped:
            gap_ps = int(self._sent_bytes * 8e12 / self.control.rate_bps)
            self._sender.due_ps = self._sent_ps + gap_ps

    def review(self, has_data: bool) -> None:
        """Take up whatever the control has set since the last packet."""
        self.catch_up()
        if self.acts_at_once or self.is_stopped:
            self._pace()
        if not (has_data and self.is_stopped):
            self._stopped_ps = -1
        elif self._stopped_ps < 0:
            self._stopped_ps = self.scheduler.now_ps
        wake_ps = self.control.timer_ps if has_data and (self.acts_at_once or self.is_stopped) else _UNSET
        if self._stopped_ps >= 0:
            wake_ps = min(wake_ps, self._stalled_ps())
        if wake_ps == _UNSET:
            self.scheduler.cancel(self)
        else:
            self._wake_by(wake_ps)

    def _wake_by(self, wake_ps: float) -> None:
        at_ps = int(min(wake_ps, self.scheduler.now_ps + _LONGEST_STOP_PS) + 0.999)
        if not self.is_set or at_ps < self.fires_ps:
            self.scheduler.set(self, max(at_ps, self.scheduler.now_ps))

    def _stalled_ps(self) -> int:
        if self.control.timer_ps != _UNSET:
            return self._stopped_ps + _LONGEST_STOP_PS
        round_trips_ps = _ROUND_TRIPS_WITHOUT_A_TIMER * self.control.connection.round_trip_ps
        return self._stopped_ps + _STOP_WITHOUT_A_TIMER_PS + round_trips_ps

    def fire(self) -> None:
        self._sender.offer()
        if self._stopped_ps >= 0 and self._stalled_ps() <= self.scheduler.now_ps:
            raise SchemeError("congestion_control", self._stall())

    def _stall(self) -> str:
        connection = self.control.connection
        stopped = format_time((self.scheduler.now_ps - self._stopped_ps) / 1e12)
        return (
            f"{self._name} has stalled: rank {connection.src} has sent nothing to rank {connection.dst} for {stopped}, "
            f"at a rate_bps of {self.control.rate_bps:g}; give it a least rate, or raise the rate from a timer"
        )
