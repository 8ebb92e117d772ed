"""A recording's processes. One imports PyTorch, and forks rank 0 and each rank that another exchanges data with."""

import os
import pickle
import select
import signal
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from stepwire.workloads.fake.mailbox import WANTED, Mailbox
from stepwire.workloads.fake.recorder import FakeRecorder
from stepwire.workloads.fake.recording import MAX_KINDS, RankRecord
from stepwire.workloads.runtime.protocol import ScriptError
from stepwire.workloads.script.program import Program
from stepwire.workloads.script.rehearsal import SCRATCH_ROOT
from stepwire.workloads.script.rehearsal_workers import describe_silent_exit, redirect_output
from stepwire.workloads.script.scratch_folder import copy_on_write
from stepwire.workloads.trace.timeline import Item

_POLL_S = 0.02


class FakeWorker:
    """Runs one rank until the end of the step that is to be recorded."""

    def __init__(self, program: Program, step: int | None, result: Path) -> None:
        self._program = program
        self._step = step
        self._result = result
        self._recorder = FakeRecorder(Mailbox(result.parent))
        self._steps: Counter[bool] = Counter()
        self._first = {False: 0, True: 0}  # item of the present step, as the optimizer and the marker end them
        self._latest: RankRecord | None = None
        self._uses_ddp = False

    def _watch_for_ddp(self) -> None:
        replicated: Any = torch.nn.parallel.DistributedDataParallel
        initialise = replicated.__init__

        def noted(*given: Any, **named: Any) -> None:
            self._uses_ddp = True
            initialise(*given, **named)

        replicated.__init__ = noted

    def run(self) -> NoReturn:
        self._recorder.install()
        self._watch_for_ddp()
        try:
            with self._recorder:
                self._program.run(self._stepped)
        except ScriptError as error:
            self._stop(str(error))
        self._stop(self._latest or self._record(0, step=0))

    def _record(self, first: int, step: int) -> RankRecord:
        recorder = self._recorder
        recorder.queues.end_step()

        def own(item: Item) -> Item:
            return replace(item, after=tuple(each - first for each in item.after if each >= first))

        items = list(map(own, recorder.queues.items[first:]))
        return RankRecord(
            items,
            step,
            recorder.memory.peak_bytes,
            [*recorder.values.stand_ins],
            [*recorder.opaque],
            recorder.fusion.was_used,
        )

    def _stepped(self, by_marker: bool, _loss: float | None) -> None:
        self._steps[by_marker] += 1
        # A script that names stepwire may yet call the marker, so its optimizer's steps cannot stop it.
        if by_marker or not (self._steps[True] or "stepwire.step" in self._program.source):
            self._latest = self._record(self._first[by_marker], self._steps[by_marker])
            self._recorder.memory.begin_step()
            self._recorder.values.reads = 0
            # The first step makes the optimizer's state, and in its second DDP rebuilds its buckets.
            if self._steps[by_marker] >= (self._step or (3 if self._uses_ddp else 2)):
                self._stop(self._latest)
        self._first[by_marker] = self._recorder.queues.end_step()

    def _stop(self, result: RankRecord | str) -> NoReturn:
        draft = self._result.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(result))
        draft.replace(self._result)
        os._exit(0)


def _fork(folder: Path, rank: int, program: Program, step: int | None) -> int:
    if (pid := os.fork()) == 0:
        _be_a_rank(folder, rank, program, step)
    return pid


def _be_a_rank(folder: Path, rank: int, program: Program, step: int | None) -> NoReturn:
    redirect_output(folder, rank)
    program.enter(rank, "lo", None)
    copy_on_write(folder.resolve() / SCRATCH_ROOT)
    FakeWorker(program, step, folder / str(rank)).run()


def _outcome(folder: Path, program: Program, step: int | None) -> dict[int, RankRecord] | str:
    """Each rank's record, or the first error."""
    (folder / WANTED).mkdir()
    Mailbox(folder).want(0)
    pids: dict[int, int] = {}
    records: dict[int, RankRecord] = {}
    while (wanted := {int(path.name) for path in (folder / WANTED).iterdir()}) != set(records):
        if select.select([sys.stdin], [], [], _POLL_S)[0]:  # the caller has gone
            os.killpg(0, signal.SIGKILL)
        if len(wanted) > MAX_KINDS:
            return f"over {MAX_KINDS} of its ranks send to one another, and each would need a process; use fewer stages"
        for rank in sorted(wanted - set(records)):
            pids[rank] = pids.get(rank) or _fork(folder, rank, program, step)
            if death := describe_silent_exit(folder, rank, pids[rank]):
                return death
            if (folder / str(rank)).exists():
                result = pickle.loads((folder / str(rank)).read_bytes())
                if isinstance(result, str):
                    return f"rank {rank} failed:\n{result}"
                records[rank] = result
    return records


def main(folder: Path) -> None:
    program, step = pickle.loads((folder / "order").read_bytes())
    program.preload()
    (folder / "outcome").write_bytes(pickle.dumps(_outcome(folder, program, step)))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
