"""The `replay` workload: a stored trace, on any fabric of its size."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, TypeAdapter, ValidationError, ValidationInfo

from stepwire.errors import SettingError
from stepwire.workloads.algorithms.catalogue import algorithm_named
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.kinds.script import ChargedSettings, scenario_folder
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Collective, Plan, Task, Tuning
from stepwire.workloads.script.recording import record
from stepwire.workloads.script.rehearsed import Rehearsal
from stepwire.workloads.trace.trace import TRACE_VERSION, Trace, TracedCompute
from stepwire.workloads.trace.trace_file import MAX_TRACE_BYTES, TRACE_FILE, parsed_trace


def _trace_path(given: str, info: ValidationInfo) -> str:
    path = scenario_folder(info) / Path(given).expanduser()
    return str((path / TRACE_FILE if path.is_dir() else path).resolve())


def _read_trace(path: Path) -> Trace:
    try:
        if path.stat().st_size > MAX_TRACE_BYTES:
            raise SettingError("trace", f"{path} is over {MAX_TRACE_BYTES >> 20} MiB; record a smaller job")
        data = json.loads(path.read_bytes())
        if data["format_version"] > TRACE_VERSION:
            raise SettingError("trace", f"{path} is newer than this stepwire; upgrade stepwire")
        if data["format_version"] == 1:
            return record(None, TypeAdapter(Rehearsal).validate_python(data)).commonest
        return parsed_trace(data)
    except SettingError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        fix = "name the run folder of a script, or a trace that an import wrote"
        raise SettingError("trace", f"{path} is not a trace ({why}); {fix}") from None


class ReplaySettings(TuningSettings, ChargedSettings, WorkloadSettings):
    kind: Literal["replay"]
    trace: Annotated[str, AfterValidator(_trace_path)]
    algorithm: AlgorithmName | None = None  # by default, each call's own

    def build(self, cluster: Cluster) -> Plan:
        trace = _read_trace(Path(self.trace))
        if trace.ranks != cluster.ranks:
            problem = f"it was recorded on {trace.ranks} ranks, and here there are {cluster.ranks}"
            raise SettingError("trace", f"{problem}; use a fabric of that size")
        flop_s = self.flop_s(cluster, trace.flop_s)
        if flop_s is None and trace.flop_s is not None:
            raise SettingError("compute", "the script's compute was charged by FLOPs, and not measured; remove this")
        computes = [task for task in trace.tasks if isinstance(task, TracedCompute) and task.op == "compute"]
        if flop_s is not None and any(task.flops is None for task in computes):
            raise SettingError("gpu" if self.gpu else "compute", "this trace has times, and no FLOPs; remove this")
        tuning = self.tuning([self.algorithm] if self.algorithm else [])
        plan = trace.plan(flop_s)
        return replace(plan, tasks=tuple(self._with_algorithm(task, tuning) for task in plan.tasks))

    def _with_algorithm(self, task: Task, tuning: Tuning) -> Task:
        if self.algorithm is None or not isinstance(task, Collective):
            return task
        name = "direct" if task.op == "send" and self.algorithm != "gloo" else self.algorithm
        return replace(task, algorithm=name, tuning=tuning) if task.op in algorithm_named(name).operations else task
