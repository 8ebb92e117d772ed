from stepwire.emulator.roce.path_selection.port_selector cimport PortSelector
from stepwire.emulator.roce.random_numbers cimport RandomNumbers


cdef class Spraying(PortSelector):
    cdef Py_ssize_t _unused
    cpdef object choose(self, list branches, RandomNumbers random)
