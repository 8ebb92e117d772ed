"""The process of a rank or a reducing switch. It takes the supervisor's orders, and always answers its pings."""

import gc
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from statistics import fmean
from typing import NoReturn

from stepwire.workloads.plan.slowdowns import Slowdowns
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.runtime.iteration import Iteration
from stepwire.workloads.runtime.peers import Peers
from stepwire.workloads.runtime.program import RankProgram
from stepwire.workloads.runtime.protocol import (
    CircuitAccess,
    Done,
    Event,
    Failed,
    Get,
    Here,
    Order,
    Ping,
    Put,
    Release,
    ScriptError,
    Status,
    Timing,
)


def _threads() -> set[int]:
    return {int(path.name) for path in Path("/proc/self/task").iterdir()}


def _python_threads() -> set[int | None]:
    return {os.getpid(), *(thread.native_id for thread in threading.enumerate())}  # a fork changes the first one's id


def _core_waits(listener: int) -> tuple[float, float, int]:
    """How long the threads that await messages, and gloo's, have waited for a core, and how often gloo's have run."""
    ours = _python_threads()
    idle = {os.getpid(), listener}  # no message waits for these
    python_s = 0.0
    gloo_s = 0.0
    gloo_runs = 0
    for thread in _threads():
        try:
            _, waited_ns, runs = map(int, Path(f"/proc/self/task/{thread}/schedstat").read_bytes().split())
        except OSError:  # a script's thread has just ended
            continue
        if thread in ours:
            python_s += 0 if thread in idle else waited_ns / 1e9
        else:
            gloo_s = gloo_s + waited_ns / 1e9
            gloo_runs = gloo_runs + runs
    return python_s, gloo_s, gloo_runs


def _stop_idle_wakeups() -> None:
    """gloo's event loop wakes every 10 ms to do nothing. In a long, stretched iteration that outweighs the messages.

    With an hour's timer slack it wakes only for data. Connecting may need those wake-ups, so call this afterwards.
    """
    for thread in _threads() - _python_threads():
        with suppress(OSError):
            Path(f"/proc/{thread}/timerslack_ns").write_text(str(3600 * 10**9))


class Rank:
    def __init__(
        self,
        plan: Plan,
        rank: int,
        program: RankProgram,
        interfaces: Sequence[str],
        access: CircuitAccess,
        supervisor: Connection,
    ) -> None:
        self._plan = plan
        self._rank = rank
        self._program = program
        self._interfaces = interfaces
        self._access = access
        self._supervisor = supervisor
        self._telling = threading.RLock()
        self._orders: SimpleQueue[Order] = SimpleQueue()
        self._stored: SimpleQueue[Put] = SimpleQueue()
        self._events: deque[Event] = deque()
        self._threads = ThreadPoolExecutor(max_workers=2**16)  # makes a thread only when none is idle
        self._iteration: Iteration | None = None
        self._order = ""

    def serve(self) -> NoReturn:
        self._spawn(self._listen)
        try:
            while True:
                self._order, arguments = self._orders.get()
                result = getattr(self, self._order)(*arguments)
                self._order = ""
                with self._telling:
                    self._tell(self._status())
                    self._tell(Done(result))
        except Exception:
            self._fail()

    def connect(self) -> None:
        self._peers = Peers(self._rank, self._interfaces, self._access, lambda *item: self._tell(Put(*item)), self._get)
        self._peers.connect(self._plan, self._program.actions)
        _stop_idle_wakeups()
        print(f"rank {self._rank} is connected, with {len(self._program.actions)} actions an iteration", flush=True)

    def prepare(self, number: int) -> None:
        if self._iteration:
            self._iteration = None
            gc.collect()  # now, and never in mid-iteration
        self._iteration = Iteration(
            self._plan,
            self._rank,
            self._program,
            number,
            self._peers,
            self._spawn,
            self._events.append,
            self._access,
            self._tell,
        )

    def post_receives(self) -> None:
        assert self._iteration
        self._iteration.post_receives()
        self._waits_before = _core_waits(self._listener)

    def run(self, at_s: float, slowdowns: Mapping[int, Slowdowns]) -> None:
        assert self._iteration
        self._iteration.run(at_s, slowdowns.get(self._rank, ()))

    def finish(self, number: int, exact: bool) -> Timing:
        """Check the collectives' values. It is called once every rank is done, so that it delays no messages."""
        assert self._iteration
        timing = self._timing()
        self._iteration.verify(exact)
        print(f"iteration {number}: values {'correct' if exact else 'not checked, since data was lost'}", flush=True)
        return timing

    def _timing(self) -> Timing:
        done = self._iteration
        assert done
        python_s, gloo_s, runs = (
            now - then for now, then in zip(_core_waits(self._listener), self._waits_before, strict=True)
        )
        reaction_s = (sum(done.reactions_s) + python_s) / len(done.reactions_s) if done.reactions_s else 0.0
        reaction_s += fmean(done.releases_s or [0.0])
        wake_s = max(gloo_s, 0) / max(runs, 1)
        return Timing(
            start_s=done.start_s,
            end_s=done.end_s,
            reaction_s=reaction_s,
            worst_reaction_s=done.worst_reaction_s,
            wake_s=wake_s,
            compute_late_s=done.compute_late_s,
        )

    def _get(self, key: str) -> bytes:
        self._tell(Get(key))
        return self._stored.get().value

    def _tell(self, message: object) -> None:
        with self._telling:
            self._supervisor.send(message)

    def _status(self) -> Status:
        computing, waiting_for = self._iteration.status() if self._iteration else (False, [])
        events = [self._events.popleft() for _ in range(len(self._events))]
        return Status(events, computing or self._busy(), waiting_for)

    def _busy(self) -> bool:
        return self._order in ("prepare", "finish")

    def _listen(self) -> None:
        self._listener = threading.get_native_id()
        while True:
            message = self._supervisor.recv()
            if isinstance(message, Ping):
                with self._telling:
                    self._tell(self._status())
            elif isinstance(message, Release):
                assert self._iteration
                self._iteration.release(message)
            elif isinstance(message, Here):
                assert self._iteration
                self._iteration.meet(message.task)
            elif isinstance(message, Put):
                self._stored.put(message)
            else:
                self._orders.put(message)

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception:
                self._fail()

        self._threads.submit(guarded)

    def _fail(self) -> NoReturn:
        try:
            error = sys.exception()
            traceback.print_exc()
            self._tell(
                Failed(f"\n{error}" if isinstance(error, ScriptError) else traceback.format_exc(limit=0).strip())
            )
        finally:
            os._exit(1)
