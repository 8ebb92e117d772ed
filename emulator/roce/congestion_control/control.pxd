cdef class CongestionControl:
    cdef public bint paces
    cpdef double rate_bps(self, long long now_ps, double line_bps)
    cpdef double window_packets(self, long long now_ps, double line_bps, double set_packets)
    cpdef void on_ack(self, long long now_ps, double line_bps, long long round_trip_ps, bint is_marked, bint is_nack)
    cpdef void on_timeout(self, long long now_ps, double line_bps)
