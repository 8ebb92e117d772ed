"""A scenario's top level. Each kind of fabric and workload brings its own settings."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from stepwire.emulator.fabrics.clos import ClosSettings
from stepwire.emulator.fabrics.dims import DimsSettings
from stepwire.emulator.fabrics.graph import GraphSettings
from stepwire.emulator.fabrics.leaf_spine import LeafSpineSettings
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.rail import RailSettings
from stepwire.emulator.fabrics.railx import RailXSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.faults.settings import BackgroundSettings, Event
from stepwire.emulator.transports.settings import AnyTransport
from stepwire.errors import SettingError
from stepwire.settings import Percent, Rank, Settings, Time
from stepwire.workloads.kinds.collective import CollectiveSettings
from stepwire.workloads.kinds.flows import FlowsSettings
from stepwire.workloads.kinds.llm.settings import LlmSettings
from stepwire.workloads.kinds.replay import ReplaySettings
from stepwire.workloads.kinds.script import ScriptSettings, TrainSettings
from stepwire.workloads.kinds.steps import StepsSettings
from stepwire.workloads.kinds.traffic import TrafficSettings
from stepwire.workloads.plan.nccl_settings import AnyNccl, NcclSettings
from stepwire.workloads.plan.settings import WorkloadSettings

VERSION = 1
MIN_TIME_FACTOR = 1e-3


def _known_version(version: int) -> int:
    if version != VERSION:
        raise ValueError(f"this stepwire reads version {VERSION}; write version: {VERSION}, or upgrade stepwire")
    return version


def _auto_is_unset(value: Any) -> Any:
    return None if value == "auto" else value


class ScaleSettings(Settings):
    bytes: Annotated[Annotated[int, Field(ge=1, le=10**12)] | None, BeforeValidator(_auto_is_unset)] = None
    time: Annotated[Annotated[float, Field(ge=MIN_TIME_FACTOR, le=1e9)] | None, BeforeValidator(_auto_is_unset)] = None
    split: Annotated[int, Field(ge=1, le=8)] | None = None
    cut_through: bool | None = None
    distortion: Annotated[Percent, Field(gt=0)] | None = None


AnyFabric = Annotated[
    RailSettings
    | LeafSpineSettings
    | ClosSettings
    | GraphSettings
    | OcsSettings
    | DimsSettings
    | RailXSettings
    | SitesSettings,
    Field(discriminator="kind"),
]
Workload = Annotated[CollectiveSettings | StepsSettings | LlmSettings | ReplaySettings, Field(discriminator="kind")]
AnyWorkload = Annotated[
    CollectiveSettings
    | StepsSettings
    | LlmSettings
    | FlowsSettings
    | TrafficSettings
    | ReplaySettings
    | ScriptSettings
    | TrainSettings,
    Field(discriminator="kind"),
]


def _rank_range(given: Any) -> Any:
    if isinstance(given, str) and (match := re.fullmatch(r"(\d{1,6}) *[-–] *(\d{1,6})", given.strip())):
        return list(range(int(match[1]), int(match[2]) + 1))
    return given


class JobSettings(Settings):
    name: Annotated[str, Field(min_length=1)] | None = None
    ranks: Annotated[tuple[Rank, ...], BeforeValidator(_rank_range), Field(min_length=1)]
    workload: Workload
    repeat: int = Field(default=1, ge=1, le=10_000)
    start: Time = 0.0

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if isinstance(self.workload, CollectiveSettings) and not isinstance(self.workload.size, int):
            raise SettingError(("workload", "size"), "a job takes one size; give one, or use steps")
        return self


class ScenarioSettings(Settings):
    version: Annotated[int, AfterValidator(_known_version)] = VERSION
    fabric: AnyFabric
    workload: AnyWorkload | None = None
    jobs: Annotated[tuple[JobSettings, ...], Field(min_length=1)] | None = None
    transport: AnyTransport | None = None
    nccl: AnyNccl | None = None
    events: tuple[Event, ...] | None = None
    background: tuple[BackgroundSettings, ...] | None = None
    iterations: int = Field(default=3, ge=1, le=1_000_000)
    warmup: int = Field(default=1, ge=0, le=1_000_000)
    flow_model: Literal["max-min", "fifo"] | None = None
    fold: bool | None = None
    seed: int = Field(default=0, ge=0)
    scale: Annotated[ScaleSettings, BeforeValidator(lambda given: _auto_is_unset(given) or {})] = ScaleSettings()
    timeout: Annotated[Time, Field(gt=0)] | None = None

    @property
    def nccl_variables(self) -> NcclSettings:
        return self.nccl or NcclSettings()

    @field_validator("workload", "jobs")
    @classmethod
    def _defaults_of_real_gpus(cls, given: Any, info: ValidationInfo) -> Any:
        """With `fabric.gpu`, a workload's keys have other defaults."""

        def real(workload: Any) -> Any:
            if not isinstance(workload, WorkloadSettings):
                return workload
            unset = workload.real_defaults.keys() - workload.model_fields_set
            return workload.model_copy(update={key: workload.real_defaults[key] for key in unset})

        if "fabric" not in info.data or info.data["fabric"].real_gpu is None:
            return given
        if isinstance(given, tuple):
            return tuple(job.model_copy(update={"workload": real(job.workload)}) for job in given)
        return real(given)

    @model_validator(mode="after")
    def _one_kind_of_work(self) -> Self:
        if self.workload is None and self.jobs is None:
            example = "{kind: collective, op: all_reduce, size: 1 GiB}"
            raise SettingError("workload", f"missing; add it, like workload: {example}")
        if self.workload and self.jobs:
            raise SettingError("workload", "with jobs, each has a workload of its own; move this one into a job")
        return self
