cimport cython

cdef long long _EVENT_WORK
cdef double _SAME_MOMENT


@cython.final
@cython.freelist(64)
cdef class Event:
    cdef double time_s
    cdef long long order
    cdef object handler
    cdef tuple arguments
    cdef inline bint precedes(self, Event other) noexcept


@cython.final
cdef class Clock:
    cdef public double now_s
    cdef readonly double next_s
    cdef public long long work
    cdef public bint is_stopped
    cdef list _heap
    cdef long long _order
    @cython.locals(event=Event)
    cdef void call(self, double time_s, object handler, tuple arguments)
    @cython.locals(event=Event)
    cpdef void step(self)
    cpdef bint is_now(self, double time_s)
    @cython.locals(parent=Event, first=Event)
    cdef void _sift_up(self, Event event, Py_ssize_t place)
    @cython.locals(last=Event, first=Event, child=Event, sibling=Event, place=Py_ssize_t, below=Py_ssize_t)
    cdef Event _pop(self)
