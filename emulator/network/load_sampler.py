"""Samples each hop's queue and delivered bytes while an iteration runs."""

import threading
from time import monotonic
from typing import Self

from stepwire.emulator.links.backend import Load
from stepwire.emulator.network.network import Network

_MAX_SAMPLES = 400  # beyond this, every other one is let go and the period doubles


class LoadSampler:
    """Measures a `with` block. Each sample is a time, and each hop's load then."""

    def __init__(self, net: Network, start_s: float, period_s: float) -> None:
        self._net = net
        self._start_s = start_s
        self._period_s = period_s
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._error: Exception | None = None
        self.samples: list[tuple[float, list[Load]]] = []

    def _sample(self) -> None:
        due_s = self._start_s + self._period_s / 2
        try:
            while not self._stop.wait(max(due_s - monotonic(), 0)):
                self.samples.append((monotonic(), self._net.loads()))
                if len(self.samples) == _MAX_SAMPLES:
                    self.samples = self.samples[1::2]
                    self._period_s = 2 * self._period_s
                due_s = self.samples[-1][0] + self._period_s
        except Exception as error:
            self._error = error

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._error and not kind:
            raise self._error
