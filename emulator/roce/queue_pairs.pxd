cimport cython

from stepwire.emulator.roce.feedback cimport Feedback
from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.nics cimport Nics
from stepwire.emulator.roce.pacer cimport Pacer
from stepwire.emulator.roce.path_selection.selector cimport PathSelector
from stepwire.emulator.roce.ports cimport Packet, Port, Sender, Step


cdef class QueuePair(Sender):
    cdef readonly object paths
    cdef readonly Pacer pacer
    cdef Nics _nics
    cdef PathSelector _selector
    cdef Step _out, _back
    cdef list _each_path
    cdef Port _nic
    cdef WorkRequest _sending, _newest
    cdef double _window_packets
    cdef bint _asks_for_stamps, _window_follows_rate
    cdef long long _header_bytes, _packet_bytes, _ack_bytes, _ack_every, _timeout_ps, _cnp_gap_ps, _before_nic_limit
    cdef long long _next_psn, _posted_psn, _unsent_psn, _unrequested, _requested_ps, _acked_bytes
    cdef long long _before_nic_bytes, _deadline_ps, _received_bytes, _next_cnp_ps, _next_gateway_cnp_ps
    cdef _adopt(self, object paths)
    cdef _start_schemes(self)
    cpdef post(self, WorkRequest message)
    cpdef long long unsent_packets(self, WorkRequest message, long long count)
    cdef Packet take(self)
    cdef bint _fills(self, double window_bytes) noexcept
    @cython.locals(path=Py_ssize_t, steps=tuple)
    cdef _route(self, Packet packet)
    cdef void _ask_for_ack_if_due(self, Packet packet, bint is_needed) noexcept
    cdef passed_nic(self, Packet packet)
    cdef notify_from(self, Port gateway, Packet packet)
    cdef receive(self, Packet packet)
    @cython.locals(feedback=Feedback)
    cdef Feedback _feedback(self, Packet packet, long long size_bytes)
    @cython.locals(size_bytes=cython.longlong)
    cdef _feed_back(self, Packet packet)
    cdef fire(self)
    cdef void _restart_timer(self) noexcept
    cdef bint _may_send(self)
    cdef offer(self)
    cdef _pick_next(self, Packet packet)
    cdef _accept(self, Packet packet)
    cdef _answer(self, Packet packet, long long psn, bint needed)
    cdef long long _in_flight_bytes(self) noexcept
    cdef bint _fits_the_window(self, double window_bytes) noexcept
    cdef long long _next_deadline_ps(self) noexcept
    cdef bint _is_stale(self, Packet packet) noexcept
    cdef Packet _oldest_in_flight(self)
    cdef _posted(self, WorkRequest message)
    cdef bint _has_data(self) noexcept
    cdef long long _unacknowledged(self) noexcept
    cdef bint _awaits_ack(self) noexcept
    cdef _pick(self, Packet packet)
    cdef _sent(self, Packet packet)
    cdef _receive_data(self, Packet packet)
    cdef bint _receive_ack(self, Packet packet)
    cdef _time_out(self)
