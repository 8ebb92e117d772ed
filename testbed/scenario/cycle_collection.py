"""Pauses Python's cycle collector, which would otherwise go through a large plan's tasks again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 50_000  # between collections; Python's 700 take a tenth of a command's time


def collect_cycles_rarely() -> None:
    gc.set_threshold(_ALLOCATIONS)


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
