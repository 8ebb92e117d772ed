cimport cython

cdef long long _NEVER_PS

cdef class Scheduler


cdef class Timer:
    cdef readonly Scheduler scheduler
    cdef bint is_set, keeps_slot
    cdef long long fires_ps, slot
    cdef fire(self)


@cython.final
cdef class Scheduler:
    cdef readonly long long now_ps, fired
    cdef bint interrupted
    cdef list _timers, _free
    cdef long long _leaves
    cdef long long[::1] _times_ps, _slots
    @cython.locals(timer=Timer)
    cdef _grow(self, long long leaves)
    cdef give_slot(self, Timer timer, bint for_good)
    cdef void set(self, Timer timer, long long at_ps) noexcept
    cdef void cancel(self, Timer timer) noexcept
    @cython.locals(timer=Timer)
    cpdef bint run(self, long long until_ps, long long most_timers)
    cdef void _withdraw(self, Timer timer) noexcept
    @cython.locals(rival_wins=cython.longlong)
    cdef inline void _replay(self, long long slot, long long time_ps) noexcept
