cimport cython


@cython.final
cdef class WorkRequest:
    cdef readonly object transfer
    cdef readonly long long size_bytes, packet_bytes, packets, time_limit_ps, first_psn
    cdef readonly long long started_ps, ended_ps, in_order, arrived, arrived_bytes
    cdef WorkRequest following
    cdef long long[::1] arrivals, sent_ps
    cdef allow_any_order(self)
    cdef keep_sending_times(self)
    cdef long long payload_bytes(self, long long index) noexcept
