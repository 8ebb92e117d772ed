"""Arranges glibc's heap for a process that forks many ranks. With another C library, these do nothing."""

import ctypes
import mmap
import os

from stepwire.emulator.host.system import libc

_MADV_POPULATE_WRITE = 23
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", libc))


def reserve_heap(size_bytes: int) -> None:
    """Fault in this much of the C heap in one call, and keep freed memory for reuse.

    In User-mode Linux each page fault costs a round trip through ptrace. This halves the time to import PyTorch.
    """
    if not hasattr(libc, "mallopt"):
        return
    for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
        libc.mallopt(option, value)
    block = _malloc(size_bytes)
    libc.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), ctypes.c_size_t(size_bytes), _MADV_POPULATE_WRITE)
    libc.free(ctypes.c_void_p(block))


def reserve_python_heap(size_bytes: int) -> None:
    """Reserve room for Python's objects where they come from the C heap, as in User-mode Linux.

    There the host keeps a mapping for each run of adjacent pages, in each process. Pages taken together are adjacent,
    but those taken one by one, between other programs' exits, are scattered and cost every forked rank megabytes.
    """
    if os.environ.get("PYTHONMALLOC") == "malloc":
        reserve_heap(size_bytes)


def fill_heap_holes() -> None:
    """Use up the gaps between allocated blocks. A child that wrote to one would have to copy the page around it."""
    if not hasattr(libc, "mallinfo2"):
        return
    ten_counters = type("Info", (ctypes.Structure,), {"_fields_": [("counters", ctypes.c_size_t * 10)]})
    *_, free_bytes, free_top_bytes = ctypes.CFUNCTYPE(ten_counters)(("mallinfo2", libc))().counters
    top = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_ssize_t)(("sbrk", libc))(0) - free_top_bytes
    for size_bytes in (2**16, 2**13, *range(1032, 0, -16)):  # each of the small sizes has a cache of its own
        for _ in range((free_bytes - free_top_bytes) // size_bytes):
            if _malloc(size_bytes) >= top:
                break
