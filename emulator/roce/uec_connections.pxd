from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.ports cimport Packet
from stepwire.emulator.roce.selective_repeat cimport SelectiveRepeat

cdef long long _ACK_AFTER_BYTES, _GIVEN_UP


cdef class UecConnection(SelectiveRepeat):
    cdef long long _sent_bytes, _unanswered_bytes, _highest_psn
    cdef bint _owes_ack
    cdef _posted(self, WorkRequest message)
    cdef long long _in_flight_bytes(self) noexcept
    cdef bint _fits_the_window(self, double window_bytes) noexcept
    cdef bint _awaits_ack(self) noexcept
    cdef long long _next_deadline_ps(self) noexcept
    cdef _sent(self, Packet packet)
    cdef _pick(self, Packet packet)
    cdef _receive_data(self, Packet packet)
    cdef _receive_new(self, Packet packet)
    cdef _acknowledge(self, Packet packet)
    cdef bint _is_in_flight(self, Packet note) noexcept
    cdef bint _is_stale(self, Packet packet) noexcept
    cdef _give_up_on(self, Packet packet)
    cdef bint _receive_ack(self, Packet packet)
    cdef _forget_what_arrived(self)
    cdef _time_out(self)
