from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.ports cimport Packet
from stepwire.emulator.roce.queue_pairs cimport QueuePair


cdef class GoBackN(QueuePair):
    cdef WorkRequest _oldest
    cdef long long _acked_psn, _requested_psn, _expected_psn, _nacked_psn, _next_nack_ps
    cdef _posted(self, WorkRequest message)
    cdef bint _has_data(self) noexcept
    cdef long long _unacknowledged(self) noexcept
    cdef bint _awaits_ack(self) noexcept
    cdef _pick(self, Packet packet)
    cdef _sent(self, Packet packet)
    cdef _receive_data(self, Packet packet)
    cdef bint _receive_ack(self, Packet packet)
    cdef _time_out(self)
    cdef void _go_back(self) noexcept
