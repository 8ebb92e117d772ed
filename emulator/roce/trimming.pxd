from stepwire.emulator.roce.ports cimport Packet, Port

cdef long long _CONTROL_QUEUE


cdef class TrimmingPort(Port):
    cdef long long _queue_bytes, _header_bytes
    cdef bint _may_trim
    cdef Packet _leaving, _before_newest
    cdef enqueue(self, Packet packet)
    cdef long long _held_bytes(self) noexcept
    cdef _enqueue_control(self, Packet packet)
    cdef _trim(self, Packet packet)
    cdef _signal_congestion(self, Packet packet)
    cdef fire(self)
