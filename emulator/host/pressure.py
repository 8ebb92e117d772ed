"""Samples the machine's load while an iteration runs: late timers, busy cores and tasks that wait for a core."""

import threading
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Self

import psutil

_MIN_SAMPLE_S = 0.095  # ten of the kernel's ticks; fewer say little about how busy a core was
_STALL_S = 0.002  # a timer later than this means that the machine stood still, and is not mere wake-up time
_KEPT_STALLS = 100


@dataclass(frozen=True, kw_only=True)
class Pressure:
    timer_late_s: float  # mean
    stalled_s: float  # total
    longest_stalls_s: list[float]  # longest first
    busiest_core: float  # share of the time that it was not idle
    waiting_share: float | None  # share of the time that some task waited for a core, where the kernel says


def _core_times_s() -> list[tuple[float, float]]:
    """Each core's idle time and total time. Linux counts a guest's time as user time too."""
    return [
        (core.idle + core.iowait, sum(core) - core.guest - core.guest_nice) for core in psutil.cpu_times(percpu=True)
    ]


def _waiting_s() -> float | None:
    try:
        return int(Path("/proc/pressure/cpu").read_text().split()[4].removeprefix("total=")) / 1e6
    except OSError:
        return None


class PressureSampler:
    """Measures a `with` block by sleeping for `period_s` repeatedly and recording how late each sleep ends."""

    reading: Pressure

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._stop = threading.Event()
        self._late_s: list[float] = []
        self._thread = threading.Thread(target=self._sleep, daemon=True)

    def _sleep(self) -> None:
        due_s = monotonic() + self._period_s
        while not self._stop.wait(self._period_s):
            now_s = monotonic()
            self._late_s.append(max(now_s - due_s, 0))
            due_s = now_s + self._period_s

    def __enter__(self) -> Self:
        self._before = monotonic(), _core_times_s(), _waiting_s()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        start_s, cores_s, waited_s = self._before
        spans = [(idle - i, total - t) for (idle, total), (i, t) in zip(_core_times_s(), cores_s, strict=False)]
        waiting_s = _waiting_s()
        stalls_s = sorted((each for each in self._late_s if each > _STALL_S), reverse=True)
        self.reading = Pressure(
            timer_late_s=sum(self._late_s) / max(len(self._late_s), 1),
            stalled_s=sum(stalls_s),
            longest_stalls_s=stalls_s[:_KEPT_STALLS],
            busiest_core=max((1 - idle / total for idle, total in spans if total >= _MIN_SAMPLE_S), default=0.0),
            waiting_share=None
            if waiting_s is None or waited_s is None
            else (waiting_s - waited_s) / (monotonic() - start_s),
        )
