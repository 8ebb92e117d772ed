cimport cython

from stepwire.emulator.roce.congestion_control.control cimport CongestionControl
from stepwire.emulator.roce.feedback cimport Feedback
from stepwire.emulator.roce.ports cimport Sender
from stepwire.emulator.roce.timers cimport Timer

cdef double _UNSET
cdef long long _LONGEST_STOP_PS, _STOP_WITHOUT_A_TIMER_PS


cdef class Pacer(Timer):
    cdef readonly CongestionControl control
    cdef bint acts_at_once, is_stopped
    cdef Sender _sender
    cdef object _name
    cdef long long _sent_ps, _sent_bytes, _stopped_ps
    @cython.locals(due_ps=cython.longlong)
    cpdef catch_up(self)
    cdef feed_back(self, Feedback feedback, bint is_nack)
    cdef note_sent(self, long long size_bytes)
    @cython.locals(gap_ps=cython.longlong)
    cdef void _pace(self) noexcept
    cdef review(self, bint has_data)
    @cython.locals(at_ps=cython.longlong)
    cdef void _wake_by(self, double wake_ps) noexcept
    cdef long long _stalled_ps(self)
    cdef fire(self)
