"""ASTRA-sim's standard output. A cycle is a nanosecond."""

import re
from collections.abc import Sequence

from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import Pair, SimulatorResult, only
from stepwire.testbed.tools.simulators.formats.text import TextFile

SIGNATURE = re.compile(r"sys\[\d+\],? (?:finished|wall time)", re.IGNORECASE)
_START = re.compile(r"sys\[(\d{1,9})\] +finished", re.IGNORECASE)
_REST = re.compile(
    r"[,;\s]+(\d{1,18}) cycles(?:[,;\s]+exposed communication (\d{1,18}) cycles|[.\s\"]*$)", re.IGNORECASE
)


def read(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    run = only(runs)
    ends: dict[int, tuple[int, int, str | None]] = {}
    for number, line in enumerate(file.lines, 1):
        if start := _START.search(line):
            rest = _REST.match(line, start.end())
            if not rest or not int(rest[1]):
                raise file.error(number, "this line is cut short, or has no time; give all of the output")
            rank = int(start[1])
            if rank in ends:
                problem = f"sys[{rank}] finished on line {ends[rank][0]} too, so this holds several runs"
                raise file.error(number, f"{problem}; keep one")
            if rank >= run.manifest.ranks:
                problem = f"there is a sys[{rank}], and the run has {run.manifest.ranks} ranks"
                raise file.error(number, f"{problem}; give the output for the same inputs")
            ends[rank] = number, int(rest[1]), rest[2]
    if len(ends) < run.manifest.ranks:
        problem = f"only {len(ends)} of the run's {run.manifest.ranks} ranks finished"
        raise file.error(len(file.lines), f"{problem}; give all of the output, for the same inputs")
    result = SimulatorResult("astra-sim", "ASTRA-sim's")
    result.set_iteration(run, max(cycles for _, cycles, _ in ends.values()) / 1e9)
    if computes := [cycles - int(exposed) for _, cycles, exposed in ends.values() if exposed]:
        result.compute(run, max(computes) / 1e9)
    result.ranks = [Pair(f"rank {rank}", end_s, ends[rank][1] / 1e9) for rank, end_s in sorted(run.rank_ends_s.items())]
    if len(run.collectives) == 1 and not run.summary["compute_time_s"] and result.whole:
        result.collectives = [result.whole._replace(name=next(iter(run.collectives)))]
    result.notes.append("ASTRA-sim's cycles are read as nanoseconds, and its iteration ends with its last rank.")
    return result
