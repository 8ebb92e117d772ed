"""A scenario's top level. Each kind of fabric and workload brings its own settings."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from stepwire.emulator.fabrics.graph import GraphSettings
from stepwire.emulator.fabrics.leaf_spine import LeafSpineSettings
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.rail import RailSettings
from stepwire.settings import Percent, Settings, Time
from stepwire.workloads.llm.settings import LlmSettings
from stepwire.workloads.patterns import CollectiveSettings, StepsSettings

VERSION = 1


def _known_version(version: int) -> int:
    if version != VERSION:
        raise ValueError(f"this stepwire reads version {VERSION}; write version: {VERSION}, or upgrade stepwire")
    return version


def _auto_is_unset(value: Any) -> Any:
    return None if value == "auto" else value


class ScaleSettings(Settings):
    bytes: Annotated[Annotated[int, Field(ge=1, le=10**12)] | None, BeforeValidator(_auto_is_unset)] = None
    time: Annotated[Annotated[float, Field(ge=1e-3, le=1e9)] | None, BeforeValidator(_auto_is_unset)] = None
    distortion: Annotated[Percent, Field(gt=0)] | None = None


class ScenarioSettings(Settings):
    version: Annotated[int, AfterValidator(_known_version)] = VERSION
    fabric: RailSettings | LeafSpineSettings | GraphSettings | OcsSettings = Field(discriminator="kind")
    workload: CollectiveSettings | StepsSettings | LlmSettings = Field(discriminator="kind")
    iterations: int = Field(default=3, ge=1, le=1_000_000)
    warmup: int = Field(default=1, ge=0, le=1_000_000)
    seed: int = Field(default=0, ge=0)
    scale: Annotated[ScaleSettings, BeforeValidator(lambda given: _auto_is_unset(given) or {})] = ScaleSettings()
    timeout: Annotated[Time, Field(gt=0)] | None = None
