from stepwire.emulator.roce.feedback cimport Feedback


cdef class PathSelector:
    cdef readonly object connection
    cpdef long long choose(self, long long now_ps)
    cpdef long long path_of(self, long long entropy)
    cpdef void on_ack(self, Feedback ack)
    cpdef void on_nack(self, Feedback nack)
    cpdef void on_timeout(self, Feedback timeout)
