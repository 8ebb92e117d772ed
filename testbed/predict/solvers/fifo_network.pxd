cimport cython

from stepwire.testbed.predict.solvers.clock cimport Clock
from stepwire.testbed.predict.solvers.fifo_queue cimport FifoQueue, Stream


@cython.final
cdef class FifoNetwork:
    cdef readonly list queues
    cdef readonly dict under_way
    cdef Clock _clock
    cdef object _arrive, _on_feed, _on_emptied
    cdef dict _dirty
    cpdef void send(self, Stream stream)
    @cython.locals(queue=FifoQueue)
    cpdef FifoQueue advance(self, object hop)
    cpdef void feed(self, object hop, list changes)
    @cython.locals(queue=FifoQueue)
    cpdef void _emptied(self, object hop, long long version)
    @cython.locals(queue=FifoQueue, stream=Stream, by_hop=dict)
    cpdef void settle(self)
    cdef void _deliver(self, Stream stream, double at_s)
