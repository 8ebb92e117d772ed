"""Applies timed effects to a running network, from its own thread."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import NamedTuple

from stepwire.emulator.faults.effects import Conditions, Effect, EffectSchedule
from stepwire.emulator.network.background_flows import BackgroundResult
from stepwire.emulator.network.kernel_faults import KernelFaults
from stepwire.emulator.network.network import Network
from stepwire.emulator.network.roce_network import RoceFaults, RoceNetwork


class Change(NamedTuple):
    effect: Effect
    began: bool  # or ended
    at_s: float
    late_s: float


class FaultInjector:
    """Between iterations the effects' clock is paused, no frames are dropped and no background flows are sent."""

    def __init__(
        self, net: Network, effects: Sequence[Effect], pairs: Iterable[tuple[int, int]], stack: ExitStack
    ) -> None:
        self._schedule = EffectSchedule(effects)
        roce = RoceFaults(net, effects) if isinstance(net, RoceNetwork) else None
        self._faults = roce or KernelFaults(net, effects, pairs, stack)
        self._conditions = Conditions()
        self._clock_s = 0.0
        self._offset_s = 0.0
        self._noted: tuple[Effect, ...] = ()
        self._error: Exception | None = None

    def ready(self, number: int) -> None:
        """Apply the effects that hold from an iteration's first moment. Call it before the start time is fixed."""
        self._schedule.begin(number, self._clock_s)
        self._apply(self._schedule.at(self._clock_s))

    @contextmanager
    def iteration(self, start_s: float, on_change: Callable[[Change], None]) -> Iterator[None]:
        self._offset_s = start_s - self._clock_s
        self._on_change = on_change
        over = threading.Event()
        self._note(start_s, 0.0)
        thread = threading.Thread(target=self._serve, args=(over,), daemon=True)
        thread.start()
        try:
            with self._faults.flowing(self._schedule, start_s, self._offset_s):
                yield
        finally:
            over.set()
            thread.join()
        self.check()
        self._faults.impose(Conditions(tuple(effect for effect in self._conditions.effects if not effect.drops)))

    @property
    def conditions(self) -> Conditions:
        return self._conditions

    def slowdowns(self) -> dict[int, list[tuple[float, float, float]]]:
        """Each slow rank's slowdowns, on the real clock of the current iteration."""
        ranks = {effect.slow_rank for *_, effect in self._schedule.windows if effect.slow_rank is not None}
        return {rank: self._schedule.slowdowns(rank, self._offset_s) for rank in ranks}

    def ended(self, end_s: float) -> list[BackgroundResult]:
        """Pause the clock at the last rank's end, or at a later change. Returns what the background flows carried."""
        self._clock_s = max(end_s - self._offset_s, self._clock_s)
        return self._faults.take(end_s)

    def check(self) -> None:
        if error := self._error or self._faults.error:
            raise error

    def _serve(self, over: threading.Event) -> None:
        try:
            for due_s in self._schedule.changes(self._clock_s):
                if over.wait(max(due_s + self._offset_s - monotonic(), 0)):
                    return
                self._clock_s = due_s
                self._apply(self._schedule.at(due_s))
                self._note(due_s + self._offset_s, monotonic() - due_s - self._offset_s)
        except Exception as error:
            self._error = error

    def _apply(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._faults.impose(conditions)

    def _note(self, at_s: float, late_s: float) -> None:
        now = self._conditions.effects
        then = self._noted
        self._noted = self._conditions.effects
        for effect in (*then, *now):
            if (effect in now) != (effect in then):
                self._on_change(Change(effect, effect in now, at_s, late_s if effect.links else 0.0))
