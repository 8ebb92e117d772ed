"""The `replay` workload: a stored trace or a profile from real GPUs, on any fabric."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, ValidationInfo

from stepwire.errors import SettingError
from stepwire.workloads.kinds.script import scenario_folder
from stepwire.workloads.kinds.trace_use import TraceSettings
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Collective, Plan, Task
from stepwire.workloads.profiler.files import ProfileError, profiles_in
from stepwire.workloads.profiler.reading import read_profiles
from stepwire.workloads.script.recording import record
from stepwire.workloads.script.rehearsed import Rehearsal
from stepwire.workloads.trace.replicas import with_ranks
from stepwire.workloads.trace.trace import TRACE_VERSION, Trace
from stepwire.workloads.trace.trace_file import MAX_TRACE_BYTES, TRACE_FILE, parsed_trace


def _trace_path(given: str, info: ValidationInfo) -> str:
    path = scenario_folder(info) / Path(given).expanduser()
    return str((path / TRACE_FILE if (path / TRACE_FILE).is_file() else path).resolve())


def _stored_trace(path: Path) -> Trace:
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
        fix = "name torch.profiler's files, the run folder of a script, or a trace that an import or export wrote"
        raise SettingError("trace", f"{path} is not a trace ({why}); {fix}") from None


def read_trace(path: Path, step: int | None = None) -> Trace:
    """From a profile or a stored trace. Raises `SettingError`."""
    try:
        if profiles := profiles_in(path):
            return read_profiles(profiles, step)
    except ProfileError as error:
        raise SettingError("trace", str(error)) from None
    if step is not None:
        raise SettingError("step", "only a profile has several steps to choose from; remove this")
    return _stored_trace(path)


def _as_recorded(task: Task) -> Task:
    """Once its whole group has reached it, a call takes its recorded time, and sends nothing."""
    if not isinstance(task, Collective):
        return task
    if task.recorded_s is None:
        raise SettingError("collectives", "only a profile from real GPUs has their times; remove this")
    silent = replace(task, op="barrier", algorithm="recorded", awaits_ready=False, meets=True)
    return replace(silent, wait_s=task.recorded_s, recorded_s=None)


class ReplaySettings(TraceSettings, WorkloadSettings):
    kind: Literal["replay"]
    trace: Annotated[str, AfterValidator(_trace_path)]
    step: Annotated[int, Field(ge=0)] | None = None  # of a profile
    collectives: Literal["modelled", "recorded"] = "modelled"

    def files(self) -> list[Path]:
        return profiles_in(Path(self.trace)) or [Path(self.trace)]

    def trace_on(self, cluster: Cluster) -> Trace:
        trace = read_trace(Path(self.trace), self.step)
        if trace.ranks == cluster.ranks:
            return trace
        sizes = f"it was recorded on {trace.ranks:,} ranks, and here there are {cluster.ranks:,}"
        if self.collectives == "recorded":
            raise SettingError("collectives", f"{sizes}; use a fabric of that size, or remove this")
        try:
            return replace(with_ranks(trace, cluster.ranks), recorded_s=None)
        except ValueError as error:
            raise SettingError("trace", f"{sizes}, but {error}") from None

    def build(self, cluster: Cluster) -> Plan:
        plan = self.plan_from(self.trace_on(cluster), cluster)
        return replace(plan, tasks=tuple(map(_as_recorded, plan.tasks))) if self.collectives == "recorded" else plan
