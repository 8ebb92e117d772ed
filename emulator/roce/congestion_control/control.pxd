from stepwire.emulator.roce.feedback cimport Feedback


cdef class CongestionControl:
    cdef readonly object connection
    cdef public double rate_bps, window_bytes, timer_ps
    cpdef void on_ack(self, Feedback ack)
    cpdef void on_nack(self, Feedback nack)
    cpdef void on_timeout(self, Feedback timeout)
    cpdef void on_timer(self, long long now_ps)
    cpdef void on_sent(self, long long now_ps, long long size_bytes)
