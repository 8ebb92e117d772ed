cimport cython


@cython.final
cdef class RandomNumbers:
    cdef long long _state
    cpdef double uniform(self) noexcept
    cpdef Py_ssize_t below(self, Py_ssize_t count) noexcept
