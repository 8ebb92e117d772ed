"""A rank that runs a real program. Its recorded plan says when each of the program's calls may start."""

import gc
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from queue import SimpleQueue
from time import monotonic
from typing import Any, NoReturn

from stepwire.workloads.actions.expansion import expand
from stepwire.workloads.plan.tasks import Collective, Plan
from stepwire.workloads.runtime.iteration import Iteration
from stepwire.workloads.runtime.program import RankProgram
from stepwire.workloads.runtime.protocol import CircuitAccess, Event, Ran, ScriptError, Timing
from stepwire.workloads.runtime.rank import Rank
from stepwire.workloads.script.hook import Pending, intercept
from stepwire.workloads.script.playback import ScriptPlayback

_MUST_REPEAT = "it must make the same calls each time that it runs, so it cannot resume from a checkpoint of its own"


class _Step(Iteration):
    """A call starts once the plan has reached it and the program has made it.

    A call that is made late counts as late compute.
    """

    def expect(self, tasks: Sequence[int]) -> None:
        by_task = {action.task: index for index, action in enumerate(self._actions)}
        self._expected = [by_task[task] for task in reversed(tasks)]
        self._made: dict[int, Pending] = {}
        self._due_s: dict[int, float] = {}

    def _fill(self, program: RankProgram, number: int) -> None:
        """Allocate nothing, since the program has its own buffers."""

    def submit(self, call: Pending) -> None:
        with self._lock:
            task = self._plan.tasks[self._actions[self._expected[-1]].task] if self._expected else None
            rehearsed = task.op if isinstance(task, Collective) else "end of the iteration"
            if rehearsed != call.op or (task and call.op != "send" and task.groups.members[0] != call.issued().members):
                raise ScriptError(f"this {call.op} is not the {rehearsed} that was rehearsed here; {_MUST_REPEAT}")
            index = self._expected.pop()
            self._made[index] = call
            if index in self._due_s:
                self.compute_late_s += monotonic() - self._due_s[index]
                self._start_native(index)

    def close(self) -> None:
        if self._expected:
            raise ScriptError(
                f"an iteration ended {len(self._expected)} calls sooner than was rehearsed; {_MUST_REPEAT}"
            )

    def _start_native(self, index: int) -> None:
        if index in self._made:
            self._follow(index, self._made.pop(index).start())
        else:
            self._due_s[index] = monotonic()


class ScriptRank(Rank):
    """Runs the program on the main thread, and pauses it at the end of each step until the next is ready."""

    def __init__(
        self,
        playback: ScriptPlayback,
        store_fd: int,
        plan: Plan,
        rank: int,
        program: RankProgram,
        interfaces: Sequence[str],
        access: CircuitAccess,
        supervisor: Connection,
    ) -> None:
        super().__init__(plan, rank, program, interfaces, access, supervisor)
        self._playback = playback
        self._store_fd = store_fd
        self._paused = threading.Event()
        self._admitted = threading.Semaphore(0)
        self._in_step = False
        self._losses: SimpleQueue[float | None] = SimpleQueue()

    def serve(self) -> NoReturn:
        self._spawn(super().serve)
        try:
            self._admitted.acquire()
            gc.enable()
            self._playback.program.enter(self._rank, self._interfaces[0], self._store_fd)
            intercept(self._called, lambda _: None)
            self._playback.program.run(self._stepped)
            self._end_step(None)
            raise ScriptError(f"it ended sooner than was rehearsed; {_MUST_REPEAT}")
        except Exception:
            self._fail()

    def connect(self) -> None:
        """Let the program run up to its first call. It connects its own process groups on the way."""
        self._admitted.release()
        self._paused.wait()

    def prepare(self, number: int) -> None:
        pattern, first_task, typical = self._playback.step(number)

        def emit(event: Event) -> None:
            if isinstance(event, Ran) and number < self._playback.iterations.stop:
                self._events.append(event._replace(task=first_task + event.task))

        program = RankProgram(expand(pattern.plan, self._rank), {}, {}, data_bytes=0)
        access = self._access if typical else CircuitAccess()
        peers: Any = None
        self._step = _Step(pattern.plan, self._rank, program, number, peers, self._spawn, emit, access, self._tell)
        self._step.expect(pattern.calls[self._rank])
        self._iteration = self._step
        self._paused.clear()
        self._admitted.release()
        self._paused.wait()

    def finish(self, number: int, exact: bool) -> Timing:
        loss = self._losses.get()
        return self._timing()._replace(loss=loss)

    def _busy(self) -> bool:
        return False  # it may be waiting for a peer; the time-out allows for its own work

    def _begin_step(self) -> None:
        if not self._in_step:
            self._paused.set()
            self._admitted.acquire()
            self._in_step = True

    def _called(self, call: Pending) -> None:
        self._begin_step()
        self._step.submit(call)
        self._paused.set()

    def _stepped(self, by_marker: bool, loss: float | None) -> None:
        if self._playback.ended_by == ("marker" if by_marker else "optimizer"):
            self._end_step(loss)

    def _end_step(self, loss: float | None) -> None:
        self._begin_step()
        self._step.close()
        self._paused.set()
        self._losses.put(loss)
        self._admitted.acquire()
