from stepwire.emulator.roce.congestion_control.control cimport CongestionControl
from stepwire.emulator.roce.feedback cimport Feedback

cdef double _REFERENCE_PS, _REFERENCE_BYTES, _PROPORTIONAL_GAIN, _FAIR_GAIN, _FAST_GAIN, _BONUS
cdef double _TARGET_WITH_TRIMMING, _LARGEST_WINDOW, _DELAY_WEIGHT, _UNMARKED_DELAY, _NO_DELAY_PS, _DECREASE
cdef double _DEEPEST_CUT, _ADJUSTMENT_PACKETS, _QUICK_ADAPT_DELAY, _QUICK_ADAPT_GATE


cdef class Nscc(CongestionControl):
    cdef double _packet_bytes, _base_ps, _target_ps, _scale, _step_bytes, _round_trip_ps, _largest_bytes
    cdef double _mean_delay_ps, _credit, _credited_bytes, _undelayed_bytes
    cdef double _period_ends_ps, _achieved_bytes, _bytes_to_ignore
    cdef long long _bonus_ps, _cut_ps
    cdef bint _is_increasing_fast, _was_trimmed
    cdef void _set_round_trip(self, double round_trip_ps) noexcept
    cdef void _set_window(self, double size_bytes) noexcept
    cdef void _average_in(self, double delay_ps) noexcept
    cdef double _sample_delay_ps(self, Feedback ack) noexcept
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
    cpdef on_timeout(self, Feedback timeout)
    cdef bint _adapts_quickly(self, Feedback feedback, bint is_congested, double delay_ps) noexcept
    cdef void _increase(self, double size_bytes, double delay_ps) noexcept
    cdef void _end_fast_increase(self) noexcept
    cdef void _decrease(self, long long now_ps) noexcept
    cdef void _spend_credit(self, long long now_ps) noexcept
