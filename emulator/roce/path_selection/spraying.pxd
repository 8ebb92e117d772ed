from stepwire.emulator.roce.path_selection.selector cimport PathSelector
from stepwire.emulator.roce.random_numbers cimport RandomNumbers


cdef class Spraying(PathSelector):
    cdef Py_ssize_t _unused
    cpdef object choose(self, list branches, RandomNumbers random)
