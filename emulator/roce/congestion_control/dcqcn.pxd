from stepwire.emulator.roce.congestion_control.control cimport CongestionControl
from stepwire.emulator.roce.feedback cimport Feedback

cdef long long _NEVER_PS


cdef class Dcqcn(CongestionControl):
    cdef object _config
    cdef double _gain, _line_bps, _target_bps, _alpha
    cdef long long _alpha_period_ps, _decrease_period_ps, _increase_period_ps, _increase_bytes
    cdef long long _timer_stage, _byte_stage, _counted_bytes, _first_ps, _alpha_ps, _decrease_ps, _increase_ps
    cdef bint _notified
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
    cpdef on_timer(self, long long now_ps)
    cpdef on_sent(self, long long now_ps, long long size_bytes)
    cdef _set_timer(self)
    cdef void _update_alpha(self, long long now_ps) noexcept
    cdef _decrease(self)
    cdef double _step_bps(self)
    cdef _increase(self)


cdef class ConnectX(Dcqcn):
    pass
