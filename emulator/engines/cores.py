"""Reserves a core for each virtual guest, and the whole machine for a sweep's live run."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserve_core() -> Iterator[int]:
    """Reserve a free core, or share one.

    A reservation is an abstract socket, so the kernel frees it if its owner dies.
    """
    cores = sorted(os.sched_getaffinity(0), reverse=True)
    with socket.socket(socket.AF_UNIX) as claim:
        for core in cores:
            try:
                claim.bind(f"\0stepwire-core-{core}")
            except OSError:
                continue
            yield core
            return
    yield cores[os.getpid() % len(cores)]  # sharing costs wall time, and no accuracy


@contextmanager
def reserve_machine() -> Iterator[None]:
    """Reserve the machine, waiting until any other holder releases it."""
    with socket.socket(socket.AF_UNIX) as claim:
        while True:
            try:
                claim.bind("\0stepwire-machine")
            except OSError:
                time.sleep(0.2)
            else:
                yield
                return
