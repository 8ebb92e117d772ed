from stepwire.emulator.roce.congestion_control.control cimport CongestionControl

cdef long long _NEVER_PS


cdef class Dcqcn(CongestionControl):
    cdef object _config
    cdef double _gain, _line_bps, _rate_bps, _target_bps, _alpha
    cdef long long _alpha_period_ps, _decrease_period_ps, _increase_period_ps
    cdef long long _stage, _first_ps, _alpha_ps, _decrease_ps, _increase_ps
    cdef bint _notified, _window_follows_rate
    cdef void _restart(self, double line_bps) noexcept
    cpdef double rate_bps(self, long long now_ps, double line_bps)
    cpdef double window_packets(self, long long now_ps, double line_bps, double set_packets)
    cpdef void on_ack(self, long long now_ps, double line_bps, long long round_trip_ps, bint is_marked, bint is_nack)
    cdef void _update_alpha(self, long long now_ps) noexcept
    cdef void _decrease(self)
    cdef void _increase(self)
