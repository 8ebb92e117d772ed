"""NSCC, Ultra Ethernet's congestion control at the sender, as in the consortium's simulator (uet-htsim).

Marks and queueing delay together move a window. After trims, *quick adapt* sets it to what actually got through.
"""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.congestion_control.control import CongestionControl

if TYPE_CHECKING:
    from stepwire.emulator.roce.feedback import Connection, Feedback

# Its gains are given for a network of 100 Gb/s and 12 us, and grow with the bandwidth-delay product.
_REFERENCE_PS = 12e6
_REFERENCE_BYTES = 150_000.0
_PROPORTIONAL_GAIN = 4.0
_FAIR_GAIN = 5.0
_FAST_GAIN = 0.25
_BONUS = 0.15

_TARGET_WITH_TRIMMING = 0.75  # of the base round trip
_LARGEST_WINDOW = 1.5  # bandwidth-delay products
_DELAY_WEIGHT = 0.0125
_UNMARKED_DELAY = 0.25  # of a round trip: what a long delay counts for if its packet was not marked
_NO_DELAY_PS = 1e6
_DECREASE = 0.8
_DEEPEST_CUT = 0.5
_ADJUSTMENT_PACKETS = 8.0
_QUICK_ADAPT_DELAY = 4.0  # targets
_QUICK_ADAPT_GATE = 0.125  # of the largest window


class Nscc(CongestionControl):
    def __init__(self, connection: "Connection") -> None:
        CongestionControl.__init__(self, connection)
        self._packet_bytes = connection.packet_bytes
        self._base_ps = connection.base_round_trip_ps
        self._target_ps = self._base_ps * (_TARGET_WITH_TRIMMING if connection.is_trimmed else 1.0)
        self._scale = self._base_ps * self.rate_bps / 8e12 / _REFERENCE_BYTES
        self._step_bytes = connection.payload_bytes * self._scale
        self._set_round_trip(self._base_ps)
        self.window_bytes = self._largest_bytes
        self._mean_delay_ps = 0.0
        self._credit = 0.0  # in bytes squared, which the window's size will divide
        self._credited_bytes = 0.0
        self._bonus_ps = 0
        self._cut_ps = 0
        self._undelayed_bytes = 0.0
        self._is_increasing_fast = False
        self._period_ends_ps = 0.0
        self._achieved_bytes = 0.0
        self._was_trimmed = False
        self._bytes_to_ignore = 0.0

    def _set_round_trip(self, round_trip_ps: float) -> None:
        self._round_trip_ps = round_trip_ps
        self._largest_bytes = _LARGEST_WINDOW * round_trip_ps * self.rate_bps / 8e12

    def _set_window(self, size_bytes: float) -> None:
        self.window_bytes = max(min(size_bytes, self._largest_bytes), self._packet_bytes)

    def _average_in(self, delay_ps: float) -> None:
        self._mean_delay_ps += _DELAY_WEIGHT * (delay_ps - self._mean_delay_ps)

    def _sample_delay_ps(self, ack: "Feedback") -> float:
        if ack.repeats > 1:  # one bit tells a repeat from the first packet, and no more
            return self._mean_delay_ps
        if ack.round_trip_ps < self._round_trip_ps:
            self._set_round_trip(ack.round_trip_ps)
        delay_ps = ack.round_trip_ps - self._round_trip_ps
        is_discounted = not ack.is_marked and delay_ps > self._target_ps
        self._average_in(_UNMARKED_DELAY * self._round_trip_ps if is_discounted else delay_ps)
        return delay_ps

    def on_ack(self, ack: "Feedback") -> None:
        self._achieved_bytes += ack.size_bytes
        self._credited_bytes += ack.size_bytes
        self._bytes_to_ignore -= ack.size_bytes
        delay_ps = self._sample_delay_ps(ack)
        if self._adapts_quickly(ack, ack.is_marked, delay_ps):
            return
        if ack.is_marked:
            if delay_ps >= self._target_ps:
                self._decrease(ack.now_ps)
        elif delay_ps >= self._target_ps:
            self._credit += _FAIR_GAIN * self._step_bytes * ack.size_bytes
        else:
            self._increase(ack.size_bytes, delay_ps)
        self._spend_credit(ack.now_ps)

    def on_nack(self, nack: "Feedback") -> None:
        if nack.round_trip_ps < self._round_trip_ps:
            self._set_round_trip(nack.round_trip_ps)
        self._bytes_to_ignore -= nack.size_bytes
        self._average_in(self._base_ps)
        self._was_trimmed = True
        if not self._adapts_quickly(nack, True, 0.0):
            self._set_window(self.window_bytes - nack.size_bytes)

    def on_timeout(self, timeout: "Feedback") -> None:
        self._set_window(self.window_bytes - timeout.size_bytes)

    def _adapts_quickly(self, feedback: "Feedback", is_congested: bool, delay_ps: float) -> bool:
        """Returns whether quick adapt has dealt with this feedback. It ignores congestion that it has answered."""
        is_dealt_with = is_congested and self._bytes_to_ignore > 0
        if not is_dealt_with and feedback.now_ps > self._period_ends_ps:
            is_severe = self._was_trimmed or delay_ps > _QUICK_ADAPT_DELAY * self._target_ps
            if self._period_ends_ps and is_severe and self._achieved_bytes < _QUICK_ADAPT_GATE * self._largest_bytes:
                self._set_window(self._achieved_bytes)
                self._bytes_to_ignore = feedback.in_flight_bytes
                self._was_trimmed = False
                is_dealt_with = True
            self._achieved_bytes = 0.0
            self._period_ends_ps = feedback.now_ps + self._round_trip_ps + self._target_ps
        if is_dealt_with:
            self._credit = 0.0
            self._credited_bytes = 0.0
        return is_dealt_with

    def _increase(self, size_bytes: float, delay_ps: float) -> None:
        """In proportion to the spare delay, or fast once a whole window has met no queue."""
        if delay_ps < _NO_DELAY_PS:
            self._undelayed_bytes += size_bytes
            self._is_increasing_fast |= self._undelayed_bytes > self.window_bytes
        else:
            self._end_fast_increase()
        if self._is_increasing_fast:
            self._set_window(self.window_bytes + _FAST_GAIN * self._scale * size_bytes)
        else:
            spare = (self._target_ps - delay_ps) / _REFERENCE_PS
            self._credit += _PROPORTIONAL_GAIN * self._step_bytes * size_bytes * spare

    def _end_fast_increase(self) -> None:
        self._is_increasing_fast = False
        self._undelayed_bytes = 0.0

    def _decrease(self, now_ps: int) -> None:
        self._end_fast_increase()
        if self._mean_delay_ps > self._target_ps and now_ps - self._cut_ps > self._round_trip_ps:
            excess = 1 - self._target_ps / self._mean_delay_ps
            self._set_window(self.window_bytes * max(1 - _DECREASE * excess, _DEEPEST_CUT))
            self._cut_ps = now_ps

    def _spend_credit(self, now_ps: int) -> None:
        is_bonus_due = now_ps - self._bonus_ps > self._base_ps
        if not is_bonus_due and self._credited_bytes <= _ADJUSTMENT_PACKETS * self._packet_bytes:
            return
        added_bytes = self._credit / self.window_bytes
        if is_bonus_due:
            added_bytes += _BONUS * self._step_bytes
            self._bonus_ps = now_ps
        self._set_window(self.window_bytes + added_bytes)
        self._credit = 0.0
        self._credited_bytes = 0.0
