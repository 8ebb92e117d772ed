"""A rehearsal's processes. One imports PyTorch, forks the ranks, and ends them all when its caller exits."""

import os
import pickle
import resource
import select
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import NoReturn

from torch._subclasses import FakeTensor

from stepwire.workloads.runtime.protocol import ScriptError
from stepwire.workloads.script.cuda_stand_in import STAND_IN
from stepwire.workloads.script.hook import Pending, intercept, tensors
from stepwire.workloads.script.program import Program
from stepwire.workloads.script.recorder import RehearsalRecorder
from stepwire.workloads.script.rehearsal import SCRATCH_ROOT, Report
from stepwire.workloads.script.scratch_folder import copy_on_write

# A finished rank's peers may still be connecting to it. It does leave, so that one that waits for it fails.
_LINGER_S = 3


class RehearsalWorker:
    """One rank of a rehearsal. As on the fabric, a process group's collectives run one at a time."""

    def __init__(self, program: Program, max_steps: int | None, traced: bool, result: Path) -> None:
        self._traced = traced
        self._program = program
        self._max_steps = max_steps
        self._result = result
        self._recorder = RehearsalRecorder()
        self._steps: Counter[bool] = Counter()
        self._groups: dict[str, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
        self._waiters = ThreadPoolExecutor(2**16)
        self._memory_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def run(self) -> NoReturn:
        def sleep(time_s: float) -> None:
            real_sleep(time_s)
            if threading.current_thread() is threading.main_thread():
                self._recorder.slept(time_s)

        real_sleep = time.sleep
        vars(time)["sleep"] = sleep
        intercept(self._called, self._recorder.awaited, self._recorder.aside)
        try:
            with self._recorder if self._traced else nullcontext():
                self._program.run(self._stepped)
        except ScriptError as error:
            self._stop(str(error))
        self._recorder.ended("exit")
        self._write(self._report())
        real_sleep(_LINGER_S)
        os._exit(0)

    def _called(self, call: Pending) -> None:
        def guarded(start: bool) -> None:
            try:
                (call.start() if start else call).wait()
            except Exception:
                self._stop(f"its {call.op} failed: {traceback.format_exc(limit=0).strip()}")

        if any(isinstance(each, FakeTensor) for each in tensors(call.arguments)):
            self._stop("it makes fake tensors of its own, whose compute takes no time here; add `tensors: fake`")
        self._recorder.called(call)
        if call.op == "send":
            call.start()
            self._waiters.submit(guarded, False)
        else:
            self._groups[call.issued().channel].submit(guarded, True)

    def _stepped(self, by_marker: bool, _loss: float | None) -> None:
        self._recorder.ended("marker" if by_marker else "optimizer")
        self._steps[by_marker] += 1
        # A script that names stepwire may yet call the marker, so its optimizer's steps cannot stop it.
        counted = by_marker or not (self._steps[True] or "stepwire.step" in self._program.source)
        if self._max_steps and counted and self._steps[by_marker] > self._max_steps:
            self._stop(self._report())

    def _report(self) -> Report:
        for threads in (*self._groups.values(), self._waiters):
            threads.shutdown()
        events = [(work, what.issued() if isinstance(what, Pending) else what) for work, what in self._recorder.seen]
        added_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - self._memory_kib
        return Report(events, 1024 * added_kib, STAND_IN.in_use)

    def _write(self, result: Report | str) -> None:
        draft = self._result.with_name(f"{self._result.name}.{threading.get_ident()}")
        draft.write_bytes(pickle.dumps(result))
        draft.replace(self._result)

    def _stop(self, result: Report | str) -> NoReturn:
        """Write the result and wait to be killed, so that the rank's peers do not fail too."""
        self._write(result)
        while True:
            signal.pause()


def redirect_output(folder: Path, rank: int) -> None:
    log = os.open(folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT)
    for stream, source in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(source, stream)


def _last_output(folder: Path, rank: int) -> str:
    log = (folder / f"{rank}.log").read_text(errors="replace")
    return "".join(f"\n  | {line}" for line in log.splitlines()[-12:])


def describe_silent_exit(folder: Path, rank: int, pid: int) -> str | None:
    """How a rank ended, if it exited without writing a result."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if not ended or (folder / str(rank)).exists():
        return None
    code = ended.si_status
    how = f"quit with status {code}" if ended.si_code == os.CLD_EXITED else f"was killed by {signal.Signals(code).name}"
    return f"rank {rank} {how}{_last_output(folder, rank)}"


def _outcome(folder: Path, pids: list[int]) -> list[Report] | str:
    """Collect every rank's report, or the first error.

    A rank's death is reported before the failures that it caused.
    """
    reports: dict[int, Report] = {}
    failure = None
    polls_left = 25
    while len(reports) < len(pids):
        if select.select([sys.stdin], [], [], 0.02)[0]:  # the caller has gone
            os.killpg(0, signal.SIGKILL)
        for rank in range(len(pids)):
            if rank not in reports:
                if death := describe_silent_exit(folder, rank, pids[rank]):
                    return death
                path = folder / str(rank)
                if path.exists():
                    result = pickle.loads(path.read_bytes())
                    if isinstance(result, str):
                        failure = failure or f"rank {rank} failed:\n{result}"
                    else:
                        reports[rank] = result
        if failure and not (polls_left := polls_left - 1):
            return failure
    return [reports[rank]._replace(last_output=_last_output(folder, rank)) for rank in range(len(pids))]


def main(folder: Path) -> None:
    program, max_steps, traced = pickle.loads((folder / "order").read_bytes())
    program.preload()
    pids = []
    with tempfile.TemporaryFile(dir=folder) as store:
        for rank in range(len(program.server_of)):
            pids.append(os.fork())
            if not pids[-1]:
                redirect_output(folder, rank)
                program.enter(rank, "lo", store.fileno())
                copy_on_write(folder.resolve() / SCRATCH_ROOT)
                RehearsalWorker(program, max_steps, traced, folder / str(rank)).run()
        (folder / "outcome").write_bytes(pickle.dumps(_outcome(folder, pids)))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
