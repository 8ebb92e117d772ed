cimport cython

from stepwire.emulator.roce.congestion_control.control cimport CongestionControl
from stepwire.emulator.roce.feedback cimport Feedback, Hop

cdef double _LEAST_LOAD


cdef class Hpcc(CongestionControl):
    cdef double _target, _step_bps, _least_bps, _line_bps, _base_ps, _packet_bytes, _wire_ratio, _reference_bps, _load
    cdef long long _additive_rounds, _added_rounds, _round_began_ps
    cdef dict _stamps
    cdef void _set_rate(self, double rate_bps) noexcept
    @cython.locals(hop=Hop, before=Hop)
    cdef bint _measure(self, list hops)
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
