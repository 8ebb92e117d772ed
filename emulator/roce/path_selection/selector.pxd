from stepwire.emulator.roce.feedback cimport Feedback


cdef class PathSelector:
    cdef readonly object connection
    cpdef long long choose(self, long long now_ps)
    cpdef long long path_of(self, long long entropy)
    cpdef on_ack(self, Feedback ack)
    cpdef on_nack(self, Feedback nack)
    cpdef on_timeout(self, Feedback timeout)
