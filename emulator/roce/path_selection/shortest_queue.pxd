cimport cython

from stepwire.emulator.roce.path_selection.port_selector cimport PortSelector
from stepwire.emulator.roce.ports cimport Step
from stepwire.emulator.roce.random_numbers cimport RandomNumbers


cdef class ShortestQueue(PortSelector):
    @cython.locals(best=Step, other=Step, offset=Py_ssize_t)
    cpdef object choose(self, list branches, RandomNumbers random)
