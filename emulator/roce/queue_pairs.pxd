cimport cython

from stepwire.emulator.roce.congestion_control.control cimport CongestionControl
from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.ports cimport Packet, PacketQueue, Port, Sender, Step
from stepwire.emulator.roce.timers cimport Scheduler


@cython.final
cdef class Nics:
    cdef readonly Scheduler scheduler
    cdef readonly object config
    cdef readonly list ended
    cdef public bint interrupt_at_ends
    cdef readonly long long arrived_packets, cnps, retransmits, timeouts
    cdef PacketQueue _spare
    cdef Packet new_packet(self, Sender sender)
    cdef void recycle(self, Packet packet) noexcept
    cdef void end(self, WorkRequest message)


cdef class QueuePair(Sender):
    cdef readonly object paths
    cdef Nics _nics
    cdef CongestionControl _control
    cdef Step _out, _back
    cdef Port _nic
    cdef WorkRequest _sending, _newest
    cdef double _window_packets
    cdef long long _header_bytes, _ack_bytes, _ack_every, _timeout_ps, _cnp_gap_ps, _before_nic_limit
    cdef long long _next_psn, _posted_psn, _unsent_psn, _unrequested, _requested_ps
    cdef long long _before_nic_bytes, _deadline_ps, _next_cnp_ps
    cdef void _adopt(self, object paths)
    cpdef void post(self, WorkRequest message)
    cpdef double rate_bps(self)
    cpdef long long unsent_packets(self, WorkRequest message, long long count)
    cdef Packet take(self)
    cdef void passed_nic(self, Packet packet)
    cdef void receive(self, Packet packet)
    cdef void fire(self)
    cdef void _restart_timer(self) noexcept
    cdef bint _may_send(self)
    cdef void _offer(self)
    cdef void _pick_next(self, Packet packet)
    cdef void _accept(self, Packet packet)
    cdef void _answer(self, Packet packet, long long psn, bint needed)
    cdef void _posted(self, WorkRequest message)
    cdef bint _has_data(self) noexcept
    cdef long long _unacknowledged(self) noexcept
    cdef bint _awaits_ack(self) noexcept
    cdef void _pick(self, Packet packet)
    cdef void _sent(self, Packet packet)
    cdef void _receive_data(self, Packet packet)
    cdef bint _receive_ack(self, Packet packet)
    cdef void _time_out(self)
