cimport cython


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Hop:
    cdef readonly long long port, time_ps, sent_bytes, queue_bytes
    cdef readonly double rate_bps


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Feedback:
    cdef public long long now_ps, sent_ps, round_trip_ps, repeats, entropy, size_bytes, in_flight_bytes
    cdef public list hops
    cdef public bint is_marked, is_last_hop, is_from_gateway
