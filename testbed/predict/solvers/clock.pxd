cimport cython

cdef long long _EVENT_WORK


@cython.final
cdef class Clock:
    cdef public double now_s
    cdef readonly double next_s
    cdef public long long work
    cdef list _events
    cdef long long _order
