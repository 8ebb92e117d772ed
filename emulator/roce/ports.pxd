cimport cython

from stepwire.emulator.roce.buffers cimport EgressBuffer, IngressBuffer
from stepwire.emulator.roce.feedback cimport Hop
from stepwire.emulator.roce.messages cimport WorkRequest
from stepwire.emulator.roce.path_selection.port_selector cimport PortSelector
from stepwire.emulator.roce.random_numbers cimport RandomNumbers
from stepwire.emulator.roce.timers cimport Scheduler, Timer

cdef long long _PAUSE_BYTES

cdef class Sender(Timer)
cdef class Step
cdef class Port(Timer)
cdef class Wire(Timer)
cdef class PauseFrames(Timer)


@cython.final
@cython.trashcan(True)  # a long queue is freed without deep recursion
cdef class Packet:
    cdef Packet behind
    cdef Sender sender
    cdef Step step, way_back
    cdef readonly Wire ingress
    cdef WorkRequest message
    cdef list hops
    cdef long long psn, wire_bytes, payload_bytes, sent_ps, arrives_ps, received_bytes, latest_sent_ps
    cdef int entropy, repeats
    cdef bint is_ack, is_nack, wants_ack, marked, before_nic, is_trimmed, is_last_hop, is_from_gateway


@cython.final
cdef class PacketQueue:
    cdef Packet _oldest, _newest
    cdef readonly Py_ssize_t count
    cdef inline void push(self, Packet packet) noexcept
    cdef inline Packet peek(self)
    cdef inline Packet pop(self)
    cdef inline long long next_arrival_ps(self) noexcept
    cdef Packet newest(self)
    cdef void replace_newest(self, Packet ahead, Packet packet) noexcept
    @cython.locals(packet=Packet)
    cpdef list listed(self)


@cython.final
cdef class Step:
    cdef readonly Port port
    cdef readonly list branches
    cdef bint is_last
    cdef Step only_branch
    cdef PortSelector _selector
    cdef Step choose(self, RandomNumbers random)
    @cython.locals(step=Step)
    cdef bint is_last_switch(self) noexcept


cdef class Sender(Timer):
    cdef bint ready, served
    cdef long long due_ps
    cdef Packet take(self)
    cdef receive(self, Packet packet)
    cdef offer(self)
    cdef passed_nic(self, Packet packet)
    cdef notify_from(self, Port gateway, Packet packet)


cdef class Port(Timer):
    cdef readonly Py_ssize_t hop
    cdef readonly bint ethernet, passive
    cdef readonly Wire wire
    cdef readonly RandomNumbers random
    cdef readonly double rate_bps
    cdef double _byte_ps
    cdef public EgressBuffer buffer
    cdef public double ecn_min_bytes, ecn_max_bytes, ecn_probability
    cdef public bint answers_marks, acks_skip_pauses
    cdef readonly PacketQueue queue
    cdef PacketQueue _acks
    cdef list _senders
    cdef Py_ssize_t _sender_count, _turn
    cdef bint _queue_is_next
    cdef readonly long long idle_ps, paused_since_ps, queued_bytes, sent_bytes, marks, trims, pauses
    cdef public long long peak_bytes
    cdef readonly Port origin
    cdef readonly dict paused_ps
    @cython.final
    cdef long long sending_ps(self, long long size_bytes) noexcept
    @cython.final
    cdef serve(self, Sender sender)
    @cython.final
    cdef dismiss(self, Sender sender)
    @cython.final
    cdef send_ack(self, Packet packet)
    @cython.final
    cdef bint admits(self, Packet packet) noexcept
    cdef enqueue(self, Packet packet)
    @cython.final
    cdef set_paused(self, Port origin)
    @cython.final
    cdef _wake(self)
    cdef fire(self)
    @cython.final
    cdef void _sleep_until_due(self, Sender sender) noexcept
    @cython.final
    cdef Packet _next_packet(self)
    @cython.locals(sender=Sender, soonest_ps=cython.longlong)
    @cython.final
    cdef Sender _next_sender(self)
    @cython.final
    cdef Packet _dequeue(self)
    @cython.locals(hop=Hop)
    @cython.final
    cdef _stamp(self, Packet packet)
    cdef _signal_congestion(self, Packet packet)
    @cython.final
    cdef void _mark_if_congested(self, Packet packet) noexcept
    @cython.final
    cdef bint _should_mark(self) noexcept


cdef class Wire(Timer):
    cdef readonly Port port
    cdef public Port opposite
    cdef public long long delay_ps, jitter_ps
    cdef public double loss
    cdef public bint cut, switched
    cdef public Port joined
    cdef public IngressBuffer buffer
    cdef readonly Wire upstream
    cdef readonly PacketQueue in_flight
    cdef readonly PauseFrames pause_frames
    cdef readonly bint pausing
    cdef Port _deepest
    cdef long long _last_ps
    cdef readonly long long delivered_bytes, data_packets, drops, dark_drops
    @cython.final
    cdef void carry(self, Packet packet, long long sent_ps) noexcept
    cdef fire(self)
    @cython.final
    cdef void _count(self, Packet packet) noexcept
    @cython.final
    cdef drop(self, Packet packet)
    @cython.final
    cdef _forward(self, Packet packet)
    @cython.final
    cdef _pause_if_full(self, IngressBuffer buffer, Port egress)
    @cython.final
    cdef release(self, Packet packet)
    @cython.final
    cdef _signal(self, Port origin)


cdef class PauseFrames(Timer):
    cdef readonly object frames
    @cython.final
    cdef add(self, long long arrives_ps, Port target, Port origin)
    @cython.locals(target=Port, origin=Port)
    cdef fire(self)
