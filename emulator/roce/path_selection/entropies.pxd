cimport cython

from stepwire.emulator.roce.feedback cimport Feedback
from stepwire.emulator.roce.path_selection.selector cimport PathSelector
from stepwire.emulator.roce.random_numbers cimport RandomNumbers

cdef long long _ENTROPIES, _HASHES, _MARK_PENALTY, _TRIM_PENALTY, _MOST_PENALTY, _FROZEN_PS, _EXPLORED_PACKETS


cdef class Oblivious(PathSelector):
    cdef RandomNumbers _random
    cdef long long[::1] _hashes
    cdef long long _place, _order
    cpdef long long path_of(self, long long entropy)
    cpdef long long choose(self, long long now_ps)
    cdef long long _next_in_the_round(self) noexcept


cdef class Bitmap(Oblivious):
    cdef long long[::1] _penalties
    cpdef long long choose(self, long long now_ps)
    cdef void _penalise(self, long long entropy, long long penalty) noexcept
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
    cpdef on_timeout(self, Feedback timeout)


cdef class Mixed(Bitmap):
    cdef object _good
    cpdef long long choose(self, long long now_ps)
    cpdef on_ack(self, Feedback ack)


cdef class Reps(Oblivious):
    cdef object _fresh, _known
    cdef long long _frozen_until_ps, _to_explore
    cpdef long long choose(self, long long now_ps)
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
    cpdef on_timeout(self, Feedback timeout)
