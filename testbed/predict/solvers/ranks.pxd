cimport cython

from stepwire.testbed.predict.solvers.clock cimport Clock


@cython.final
cdef class Progress:
    cdef Py_ssize_t node, waits, unmet, awaited
    cdef object action, task
    cdef bint is_in_gloo
    cdef tuple span_key
    cdef list span_s, sends, receives, followers


@cython.final
cdef class Ranks:
    cdef Py_ssize_t _ranks
    cdef Clock _clock
    cdef list _actions
    cdef public list flows
    cdef readonly dict numbers, spans_s
    cdef readonly Py_ssize_t ended, actions_left
    cdef object _on_begin, _on_one_less, _surroundings
    cdef double _origin_s
    cdef dict _meeting
    @cython.locals(progress=Progress, earlier=Progress)
    cdef void _add_program(self, object node, object program, object tasks, list native, object paths)
    @cython.locals(progress=Progress)
    cdef void _match_receives(self)
    @cython.locals(progress=Progress, delay_s=double)
    cpdef void start(self, object starts_s, object surroundings)
    @cython.locals(end_s=double)
    cpdef void _begin(self, Progress progress)
    cdef void _open_span(self, Progress progress)
    cdef void _meet(self, Progress progress)
    cdef void _call_gloo(self, Progress progress)
    cdef void _send(self, object flow)
    cdef void _permit(self, object flow)
    cpdef void arrive(self, object flow)
    @cython.locals(follower=Progress)
    cpdef void _one_less(self, Progress progress)
