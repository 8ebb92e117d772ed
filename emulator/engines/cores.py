"""Gives each guest a core to itself, where one is free, and a sweep's live run the whole machine."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserve_core() -> Iterator[int]:
    """A claim is an abstract socket's name, so the kernel gives it up however its owner ends."""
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
    """Waits for whoever has it."""
    with socket.socket(socket.AF_UNIX) as claim:
        while True:
            try:
                claim.bind("\0stepwire-machine")
            except OSError:
                time.sleep(0.2)
            else:
                yield
                return
