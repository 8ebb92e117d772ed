from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.ports cimport Packet, PacketQueue
from stepwire.emulator.roce.queue_pairs cimport QueuePair
from stepwire.emulator.roce.timers cimport Scheduler, Timer


cdef class SelectiveRepeat(QueuePair):
    cdef PacketQueue _outstanding, _lost
    cdef WorkRequest _receiving
    cdef bint _multipath
    cdef long long _round_trip_ps, _reported, _reported_sent_ps, _asked_ps, _arrivals, _latest_sent_ps, _reordering_ps
    cdef _adopt(self, object paths)
    cdef _posted(self, WorkRequest message)
    cdef bint _has_data(self) noexcept
    cdef long long _unacknowledged(self) noexcept
    cdef bint _awaits_ack(self) noexcept
    cdef _pick(self, Packet packet)
    cdef Packet _note_of(self, Packet packet)
    cdef Packet _oldest_in_flight(self)
    cdef _sent(self, Packet packet)
    cdef _receive_data(self, Packet packet)
    cdef _place(self, Packet packet)
    cdef _end_what_was_passed(self, WorkRequest message, long long index)
    cdef give_up(self, WorkRequest message)
    cdef bint _is_reported(self, Packet note) noexcept
    cdef bint _receive_ack(self, Packet packet)
    cdef _time_out(self)
    cdef _sort_notes(self, long long lost_before_ps)


cdef class TimeLimit(Timer):
    cdef SelectiveRepeat _queue_pair
    cdef WorkRequest _message
    cdef fire(self)
