"""A profile from real GPUs, set beside a run that replays it."""

from collections.abc import Sequence
from pathlib import Path

from stepwire.errors import InputError, SettingError
from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import Pair, SimulatorResult, only
from stepwire.workloads.kinds.replay import read_trace
from stepwire.workloads.trace.trace import TracedCall


def read(path: Path, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    run = only(runs)
    try:
        trace = read_trace(path)
    except SettingError as error:
        raise InputError(str(error)) from None
    assert trace.recorded_s
    result = SimulatorResult("profile", "the profile's")
    result.set_iteration(run, trace.recorded_s)
    unmatched = []
    for call in (task for task in trace.tasks if isinstance(task, TracedCall) and task.recorded_s):
        ours = run.collectives.get(call.name)
        if ours and call.recorded_s and ours.size_bytes == call.size_bytes:
            result.collectives.append(Pair(call.name, ours.time_s, call.recorded_s))
        else:
            unmatched.append(call.name)
    result.not_in_run(unmatched)
    return result
