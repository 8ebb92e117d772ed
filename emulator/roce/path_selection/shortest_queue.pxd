cimport cython

from stepwire.emulator.roce.path_selection.selector cimport PathSelector
from stepwire.emulator.roce.ports cimport Step
from stepwire.emulator.roce.random_numbers cimport RandomNumbers


cdef class ShortestQueue(PathSelector):
    @cython.locals(best=Step, other=Step, offset=Py_ssize_t)
    cpdef object choose(self, list branches, RandomNumbers random)
