"""Starts the ranks, gives them orders, and notices when one dies or stops answering."""

import faulthandler
import gc
import os
import selectors
import signal
import sys
import threading
import traceback
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NoReturn, Self

from stepwire.errors import RunError
from stepwire.progress import counted, report
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.runtime.program import RankProgram, rank_programs
from stepwire.workloads.runtime.protocol import (
    CircuitAccess,
    CircuitNews,
    Done,
    Event,
    Failed,
    Get,
    Here,
    Order,
    Ping,
    Put,
    Status,
)
from stepwire.workloads.runtime.rank import Rank

_MISSED_PINGS = 6
_UNANSWERED_S = 6
_RANKS_A_REPORT = 16
# The orders whose progress is reported. Not `run`, which must reach every rank before its start.
_ACTIVITIES = {
    "connect": "connecting",
    "prepare": "filling the buffers",
    "post_receives": "posting receives",
    "finish": "checking the values",
}


class RankSupervisor:
    """Ranks are forked from this process, so PyTorch is imported once and its memory is shared.

    Each switch that reduces gets a process too, under its node's number.

    `enter` runs first in each new rank. `on_events` gets what ranks report, and `on_news` what concerns circuits.
    `on_tick` is called every `tick_s` while an order is outstanding.
    """

    def __init__(
        self,
        plan: Plan,
        interfaces: Sequence[str],
        access: CircuitAccess,
        logs: Path,
        tick_s: float,
        enter: Callable[[int], None],
        on_events: Callable[[int, list[Event]], None],
        on_tick: Callable[[], None],
        on_news: Callable[[int, CircuitNews], None],
        kind: Callable[[Plan, int, RankProgram, Sequence[str], CircuitAccess, Connection], Rank] = Rank,
    ) -> None:
        self._kind = kind
        self._plan = plan
        self._interfaces = interfaces
        self._logs = logs
        self._tick_s = tick_s
        self._enter = enter
        self._on_events = on_events
        self._on_tick = on_tick
        self._access = access
        self._on_news = on_news
        self._sending = threading.Lock()
        self.programs = rank_programs(plan)
        self.pids: dict[int, int] = {}
        self._lines: dict[int, Connection] = {}
        self._descriptors = array("i")  # theirs, which a rank can close without touching an object for each
        self._selector = selectors.DefaultSelector()
        self._store: dict[str, bytes] = {}
        self._wanted: dict[str, list[int]] = defaultdict(list)
        self._arrived: Counter[Here] = Counter()
        self._unanswered = dict.fromkeys(plan.nodes, 0)
        self.statuses = dict.fromkeys(plan.nodes, Status([], False, []))
        self.heard = 0  # rises whenever a rank gets anywhere

    def __enter__(self) -> Self:
        gc.freeze()  # or each rank's collector would write to, and so copy, every shared page
        try:
            for rank in counted("forking", self._plan.nodes):
                ours, theirs = Pipe()
                self._lines[rank] = ours
                self._descriptors.append(ours.fileno())
                self.pids[rank] = os.fork() or self._run_rank(rank, theirs)
                theirs.close()
                self._selector.register(ours, selectors.EVENT_READ, rank)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self.pids.values():
            os.kill(pid, signal.SIGKILL)
        for pid in self.pids.values():
            os.waitpid(pid, 0)
        for line in self._lines.values():
            line.close()
        self._selector.close()

    def _run_rank(self, rank: int, line: Connection) -> NoReturn:
        try:
            for descriptor in self._descriptors:
                os.close(descriptor)
            log = os.open(self._log(rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
            for stream in (1, 2):
                os.dup2(log, stream)
            sys.stdout = sys.__stdout__
            sys.stderr = sys.__stderr__
            faulthandler.enable(2)  # so that a crash in gloo or in a script leaves each thread's place in the log
            Path("/proc/self/comm").write_text(f"rank-{rank}")
            gc.disable()
            self._enter(rank)
            self._kind(self._plan, rank, self.programs[rank], self._interfaces, self._access, line).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def order(self, method: str, *arguments: object, pause_s: float = 0.0) -> list[Any]:
        """Have every rank call one of `Rank`'s methods, and return their results. This is also the barrier.

        `pause_s` spreads the ranks' work out, so that there is progress to report.
        """
        activity = _ACTIVITIES.get(method)
        for told, rank in enumerate(self._lines):
            if activity and told and told % _RANKS_A_REPORT == 0:
                sleep(pause_s)
                report(activity, told / len(self._lines))
            self.tell(rank, Order(method, arguments))
        results: dict[int, object] = {}
        reported = 0
        tick_at_s = monotonic() + self._tick_s
        while len(results) < len(self._lines):
            if activity and len(results) >= reported + _RANKS_A_REPORT:
                reported = len(results)
                report(f"{activity}, {len(self._lines) - reported} ranks to go")
            for key, _ in self._selector.select(max(tick_at_s - monotonic(), 0)):
                self._hear(key.data, results)
            if monotonic() >= tick_at_s:
                self._tick()
                tick_at_s = monotonic() + self._tick_s
        return [results[rank] for rank in self._lines]

    def _tick(self) -> None:
        for rank, missed in self._unanswered.items():
            if missed >= _MISSED_PINGS and missed * self._tick_s >= _UNANSWERED_S:
                self._raise_for_rank(rank, f"is stuck: it has not answered for {missed * self._tick_s:.0f} s")
            self._unanswered[rank] += 1
            self.tell(rank, Ping())
        self._on_tick()

    def _hear(self, rank: int, results: dict[int, object]) -> None:
        try:
            message = self._lines[rank].recv()
        except (EOFError, OSError):
            self._explain(rank, "closed its connection")
        if isinstance(message, Status):
            self._unanswered[rank] = 0
            self.statuses[rank] = message
            self.heard += len(message.events)
            self._on_events(rank, message.events)
            return
        self.heard += 1
        if isinstance(message, Done):
            results[rank] = message.result
        elif isinstance(message, CircuitNews):
            self._on_news(rank, message)
        elif isinstance(message, Here):
            self._meet(message)
        elif isinstance(message, Failed):
            self._explain(rank, f"failed: {message.error}")
        else:
            if isinstance(message, Get):
                self._wanted[message.key].append(rank)
            else:
                self._store[message.key] = message.value
            if message.key in self._store:
                for asker in self._wanted.pop(message.key, []):
                    self.tell(asker, Put(message.key, self._store[message.key]))

    def _meet(self, here: Here) -> None:
        self._arrived[here] += 1
        if self._arrived[here] == len(here.group):
            del self._arrived[here]
            for rank in here.group:
                self.tell(rank, here)

    def tell(self, rank: int, message: object) -> None:
        """Send a message to a rank, from any thread. A dead rank is noticed when its connection is next read."""
        with self._sending, suppress(OSError):
            self._lines[rank].send(message)

    def _explain(self, rank: int, trouble: str) -> NoReturn:
        """Raise an error for the rank that caused a failure.

        A killed rank makes its peers fail too, so it comes first.
        """
        sleep(0.3)
        for other, pid in list(self.pids.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self.pids[other]
                if os.WIFSIGNALED(status):
                    self._raise_for_rank(other, f"was killed by {signal.Signals(os.WTERMSIG(status)).name}")
        self._raise_for_rank(rank, trouble)

    def _log(self, rank: int) -> Path:
        return self._logs / f"rank-{rank}.log"

    def _raise_for_rank(self, rank: int, trouble: str) -> NoReturn:
        log = self._log(rank)
        if "\n" in trouble:  # it brings its own traceback
            raise RunError(f"rank {rank} {trouble}\nits log is {log}")
        tail = log.read_text(errors="replace").splitlines()[-6:] if log.exists() else []
        raise RunError(f"rank {rank} {trouble}; its log is {log}" + "".join(f"\n  | {line}" for line in tail))
