"""Writes one pipeline stage's tasks: a main stream that computes and waits, and side streams that communicate."""

from typing import NamedTuple

import numpy as np

from stepwire.workloads.plan.tasks import Collective, Compute, Groups, Task, changed

TimedTasks = list[tuple[float, Task]]  # each with when it would start if communication took no time


def in_time_order(timed: TimedTasks) -> tuple[Task, ...]:
    """Sort tasks by their nominal start. Circuits are assigned in the plan's order, which should match their use."""
    order = np.argsort([start_s for start_s, _ in timed], kind="stable")
    moved = np.argsort(order).tolist()
    tasks = (timed[index][1] for index in order.tolist())
    return tuple(changed(task, after=tuple([moved[i] for i in task.after])) if task.after else task for task in tasks)


class Progress(NamedTuple):
    """How far a stage's main stream has come."""

    tasks: tuple[int, ...]  # that whatever comes next must wait for
    clock_s: float


class Streams:
    """Consecutive compute is merged into one task, until a collective or a wait must follow it."""

    def __init__(self, timed: TimedTasks, everyone: Groups) -> None:
        self._timed = timed
        self._everyone = everyone
        self._compute = Compute(name="", groups=everyone, duration_s=0.0)
        self.name = ""
        self.phase = ""  # of the compute that is gathering
        self._clock_s = 0.0
        self._gathered_s = 0.0
        self._last: tuple[int, ...] = ()  # on the main stream
        self._awaited: tuple[int, ...] = ()  # by whatever comes next there

    def compute(self, duration_s: float) -> None:
        self._gathered_s += duration_s

    def flush(self, name: str = "") -> None:
        if self._gathered_s:
            self._last = (self._add_compute(name, self._everyone, self._gathered_s),)
            self._clock_s += self._gathered_s
            self._gathered_s = 0.0
            self._awaited = ()

    def uneven(self, durations_s: dict[Groups, float]) -> None:
        """Compute that differs between ranks."""
        self.flush()
        self._last = tuple(self._add_compute("", *each) for each in durations_s.items())
        self._clock_s += max(durations_s.values())
        self._awaited = ()

    def progress(self) -> Progress:
        self.flush()
        return Progress(self._awaited + self._last, self._clock_s)

    def collective(self, stream: int, name: str, like: Collective, other_stage: Progress | None = None) -> int:
        """Add a collective that starts after everything on the main stream so far, and on any other stage's.

        On stream 0, later compute waits for it.
        """
        self.flush()
        after = self._awaited + self._last if stream else self._awaited
        if other_stage:
            after += other_stage.tasks
            self._clock_s = max(self._clock_s, other_stage.clock_s)
        index = self._add(changed(like, name=name, phase=self.phase, stream=stream, after=after))
        if not stream:
            self._last = (index,)
            self._awaited = ()
        return index

    def after(self, task: Collective, *stages: Progress) -> int:
        """Add a task that starts once some stages have come so far, which may be well before now."""
        after = tuple(index for stage in stages for index in stage.tasks)
        self._timed.append((max(stage.clock_s for stage in stages), changed(task, after=after)))
        return len(self._timed) - 1

    def wait(self, *tasks: int) -> None:
        if tasks:
            self.flush()
            self._awaited += tasks
            self._clock_s = max(self._clock_s, *(self._timed[index][0] for index in tasks))

    def _add_compute(self, name: str, groups: Groups, duration_s: float) -> int:
        like = self._compute
        name = name or self.name
        return self._add(
            changed(like, name=name, groups=groups, phase=self.phase, after=self._awaited, duration_s=duration_s)
        )

    def _add(self, task: Task) -> int:
        self._timed.append((self._clock_s, task))
        return len(self._timed) - 1
