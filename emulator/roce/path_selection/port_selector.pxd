from stepwire.emulator.roce.random_numbers cimport RandomNumbers


cdef class PortSelector:
    cpdef object choose(self, list branches, RandomNumbers random)
