"""Sets nccl-tests' times beside a run's collectives."""

from collections.abc import Mapping, Sequence
from typing import Any

from stepwire.testbed.tools.simulators.compare.measured import MeasuredCollective, MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import Pair, SimulatorResult
from stepwire.testbed.tools.simulators.formats import nccl_tests
from stepwire.testbed.tools.simulators.formats.nccl_tests import SPLIT, NcclLog, Row, misfit
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.units import format_size

SIGNATURE = nccl_tests.SIGNATURE
_ALIGNMENT_BYTES = 16  # to which nccl-tests rounds each rank's piece down


def read(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    return _matched(file, nccl_tests.read_log(file), runs)


def read_json(file: TextFile, data: Mapping[str, Any], runs: Sequence[MeasuredRun]) -> SimulatorResult:
    return _matched(file, nccl_tests.read_json_log(file, data), runs)


def _same_size(row: Row, ours: MeasuredCollective) -> bool:
    unit_bytes = ours.ranks * _ALIGNMENT_BYTES
    return row.size_bytes == ours.size_bytes or (
        ours.op in SPLIT and row.size_bytes == ours.size_bytes // unit_bytes * unit_bytes
    )


def _matched(file: TextFile, log: NcclLog, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    rows, listed, _, notes = log
    result = SimulatorResult("nccl-tests", "nccl-tests'", on="collectives", notes=notes)
    unmatched = []
    ours = [each for run in runs for each in run.collectives.values() if each.op not in (None, "send")]
    several = len({row.named for row in rows}) > 1
    for row in rows:
        alike = [each for each in ours if _same_size(row, each) and (not several or each.op == row.named)]
        fitting = [each for each in alike if not misfit(row, each.op or "", each.ranks, listed)]
        if not fitting and alike:
            why = misfit(row, alike[0].op or "", alike[0].ranks, listed)
            problem = f"{why}; the run has {alike[0].op} on {alike[0].ranks} ranks"
            raise file.error(row.line, f"{problem}, so give the output of that")
        for each in fitting:
            result.collectives.append(Pair(f"{each.op} {format_size(each.size_bytes)}", each.time_s, row.time_s))
            if len(each.run.manifest.tasks) == 1:
                result.whole_runs.append((each.run, result.collectives[-1]))
        if not fitting:
            unmatched.append(f"line {row.line}: {format_size(row.size_bytes)}")
    if not result.collectives:
        sizes = ", ".join(str(row.size_bytes) for row in rows[-3:]) or "none"
        raise file.error(
            len(file.lines), f"no row has a size that the run has (its last are: {sizes}); run some of them"
        )
    result.not_in_run(unmatched)
    textbook = any(task.algorithm not in ("", "nccl") for run in runs for task in run.manifest.tasks)
    left_out = " They include NCCL's own latency, which only `algorithm: nccl` emulates." if textbook else ""
    result.notes.append(f"nccl-tests' out-of-place times are used.{left_out}")
    if not any(row.named for row in rows):
        result.notes.append(
            "The output does not name its collective. Its columns fit the run's, so it is taken as that."
        )
    return result
