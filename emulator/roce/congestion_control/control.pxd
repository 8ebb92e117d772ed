from stepwire.emulator.roce.feedback cimport Feedback


cdef class CongestionControl:
    cdef readonly object connection
    cdef public double rate_bps, window_bytes, timer_ps
    cdef bint hears_only_marks
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
    cpdef on_timeout(self, Feedback timeout)
    cpdef on_timer(self, long long now_ps)
    cpdef on_sent(self, long long now_ps, long long size_bytes)
