"""The events of one rank's profile that a replay needs. Times are in microseconds, on that host's clock."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from stepwire.workloads.profiler.files import ProfileError, distributed_info, events_in

_GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_CPU_CALLS = ("cuda_runtime", "cuda_driver", "runtime")
_ANNOTATIONS = ("user_annotation", "cpu_op", "operator")
_LAUNCHES = ("Launch", "Memcpy", "Memset")
_ORDERING = ("Synchronize", "StreamWaitEvent", "EventRecord")
_OF_CALLS = ("nccl:", "c10d::", "record_param_comms")
_MAX_EVENTS = 5_000_000  # that are kept


class CpuEvent(NamedTuple):
    start: float
    end: float
    thread: int
    name: str
    correlation: int = -1
    args: Mapping[str, Any] = {}


@dataclass(slots=True, eq=False)
class GpuWork:
    start: float
    end: float
    stream: int
    correlation: int
    name: str
    args: Mapping[str, Any] | None  # only for NCCL's kernels

    @property
    def is_nccl(self) -> bool:
        return self.args is not None


class StreamWait(NamedTuple):
    """One stream waits for what had been launched on another before an event was recorded."""

    correlation: int  # of the call that asked for the wait
    stream: int
    other_stream: int
    record_correlation: int


@dataclass
class RankProfile:
    path: Path
    rank: int
    ranks: int
    groups: dict[str, Mapping[str, Any]]  # by name
    work: list[GpuWork] = field(default_factory=list)
    cpu_calls: list[CpuEvent] = field(default_factory=list)  # that launch, order or await it
    of_calls: list[CpuEvent] = field(default_factory=list)  # operators and annotations that describe collectives
    steps: dict[int, CpuEvent] = field(default_factory=dict)
    optimizers: list[CpuEvent] = field(default_factory=list)
    stream_waits: list[StreamWait] = field(default_factory=list)

    def add(self, event: dict[str, Any]) -> None:
        category = str(event.get("cat")).lower()
        name = str(event.get("name"))
        args = event.get("args") or {}
        if category in _GPU_WORK:
            is_nccl = name.startswith(("ncclKernel", "ncclDevKernel", "ncclSymk"))
            ids = int(args.get("stream", 0)), int(args.get("correlation", -1))
            self.work.append(GpuWork(*_span(event), *ids, sys.intern(name), args if is_nccl else None))
        elif category in _CPU_CALLS and any(word in name for word in _LAUNCHES + _ORDERING):
            self.cpu_calls.append(_cpu_event(event, sys.intern(name), int(args.get("correlation", -1))))
        elif category in _ANNOTATIONS and name.startswith(_OF_CALLS):
            self.of_calls.append(_cpu_event(event, name)._replace(args=args))
        elif category in _ANNOTATIONS and name.startswith("ProfilerStep#"):
            self.steps[int(name.partition("#")[2])] = _cpu_event(event, name)
        elif category in _ANNOTATIONS and name.startswith("Optimizer.step"):
            self.optimizers.append(_cpu_event(event, name))
        elif category == "cuda_sync" and name == "Stream Wait Event":
            keys = "correlation", "stream", "wait_on_stream", "wait_on_cuda_event_record_corr_id"
            self.stream_waits.append(StreamWait(*(int(args.get(key, -1)) for key in keys)))


def _span(event: dict[str, Any]) -> tuple[float, float]:
    start = float(event["ts"])
    duration = float(event["dur"])
    if not (isfinite(start + duration) and duration >= 0):
        raise ValueError("its time is not a span")
    return start, start + duration


def _cpu_event(event: dict[str, Any], name: str, correlation: int = -1) -> CpuEvent:
    thread = event.get("tid")
    return CpuEvent(*_span(event), thread if isinstance(thread, int) else hash(thread), name, correlation)


def read_profile(path: Path) -> RankProfile:
    info = distributed_info(path)
    try:
        groups = {str(group["pg_name"]): group for group in info.get("pg_config", ())}
        profile = RankProfile(path, int(info["rank"]), int(info["world_size"]), groups)
    except (KeyError, TypeError, ValueError):
        fix = "profile the job after it has called init_process_group"
        raise ProfileError(f"{path} does not say which rank it is from, in distributedInfo; {fix}") from None
    for event in events_in(path):
        try:
            profile.add(event)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise ProfileError(f'{path}: "{str(event.get("name"))[:60]}" is damaged ({error}); record again') from None
        if len(profile.work) + len(profile.cpu_calls) + len(profile.of_calls) > _MAX_EVENTS:
            raise ProfileError(f"{path} has over {_MAX_EVENTS:,} kernels and launches; record fewer steps")
    if not profile.work:
        raise ProfileError(f"{path} has no GPU kernels; record with ProfilerActivity.CUDA, or use `tensors: fake`")
    for events in (profile.work, profile.cpu_calls, profile.of_calls):
        events.sort(key=lambda each: each.start)
    return profile
