cimport cython

from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.ports cimport Packet, Sender
from stepwire.emulator.roce.timers cimport Scheduler


@cython.final
cdef class Nics:
    cdef readonly Scheduler scheduler
    cdef readonly object config, make_control, make_selector
    cdef public object seeds
    cdef readonly list ended
    cdef public bint interrupt_at_ends
    cdef readonly long long arrived_packets, cnps, retransmits, timeouts
    cdef Packet _spare
    cdef Packet new_packet(self, Sender sender)
    cdef void recycle(self, Packet packet) noexcept
    cdef end(self, WorkRequest message)
