cimport cython


@cython.final
cdef class Stream:
    cdef readonly object route, flow
    cdef readonly double size
    cdef readonly dict onward, passed
    cdef public object source
    cdef public double turn, shortest_turn, patience, turn_taken
    cpdef double turn_before(self, Stream other)


@cython.final
cdef class Parcel:
    cdef dict mix
    cdef public double size
    cdef readonly list last
    cdef double handed_over_s
    @cython.locals(own=Stream)
    cpdef bint gives_way_to(self, Stream other)


@cython.final
cdef class FifoQueue:
    cdef object hop
    cdef public double rate, delay_s
    cdef dict inflow, outflow
    cdef readonly object parcels
    cdef Parcel growing
    cdef double in_rate, out_rate, updated_s
    cdef readonly double delivered_s, empties_s
    cdef readonly long long version, work
    @cython.locals(first=Parcel, stream=Stream, rate=double)
    cpdef void advance(self, double now_s)
    @cython.locals(parcel=Parcel)
    cpdef void append(self, Stream stream)
    cpdef void feed(self, list changes)
    @cython.locals(rest=Parcel, later=Parcel, stream=Stream)
    cdef Py_ssize_t _after_one_turn(self, Py_ssize_t place, Stream passing)
    @cython.locals(parcel=Parcel, instant_s=double)
    cdef Parcel _tail(self)
    @cython.locals(first=Parcel)
    cdef list _drop_empty_parcels(self)
    @cython.locals(first=Parcel)
    cdef dict _new_outflow(self)
    @cython.locals(stream=Stream, rate=double, old=double, total=double)
    cpdef dict serve(self)
    cdef void _pass_on(self, dict by_hop, Stream stream, object rate)
