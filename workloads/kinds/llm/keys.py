"""The keys of the `llm` workload."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from stepwire.settings import Count, Settings, Size, one_or_several
from stepwire.users_code import function_or
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.kinds.llm.config import Dispatch, Recompute
from stepwire.workloads.kinds.llm.data_parallel import MAX_BUCKETS
from stepwire.workloads.kinds.llm.degrees import Degrees, ParallelSettings
from stepwire.workloads.kinds.llm.expert_loads import SkewSetting
from stepwire.workloads.kinds.llm.replicas import in_blocks
from stepwire.workloads.kinds.llm.schedules.catalogue import SCHEDULES
from stepwire.workloads.transformer.compute import Gpu, GpuSettings, LayerTable
from stepwire.workloads.transformer.dimensions import Width
from stepwire.workloads.transformer.model_file import Model
from stepwire.workloads.transformer.stacks import STACKS, StackName

Dtype = Literal["fp8", "bf16", "fp16", "fp32"]
Layers = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]  # of each stage
Parallelism = Literal["tp", "cp", "ep", "dp", "pp"]


def _tokens(given: Any) -> Any:
    if isinstance(given, str) and (match := re.fullmatch(r"([\d.]+) ?([KMBT])", given.strip().upper())):
        return float(match[1]) * 1000 ** (1 + "KMBT".index(match[2]))
    return given


def _listed(given: Any) -> Any:
    return [given] if given in ("dp", "tp", "ep") else given


def _schedule_name(given: Any, info: ValidationInfo) -> str:
    name = str(given)
    return function_or(SCHEDULES, "a schedule", name.lower() if name.lower() in SCHEDULES else name, info)


class LayoutSwitchSettings(Settings):
    """The layout that a job changes to."""

    parallel: ParallelSettings
    placement: tuple[Parallelism, ...] | None = None
    micro_batches: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    layers: Layers | None = None
    weights: bool = False  # the 16-bit weights travel too, and are not cast again from the optimizer's

    @model_validator(mode="wrap")
    @classmethod
    def _degrees_alone(cls, given: Any, handler: Any) -> Any:
        if isinstance(given, dict) and "parallel" not in given:
            own = {key: value for key, value in given.items() if key in cls.model_fields}
            given = own | {"parallel": {key: value for key, value in given.items() if key not in own}}
        return handler(given)


class LlmKeys(TuningSettings):
    kind: Literal["llm"]
    model: Model
    gpu: Annotated[Gpu | tuple[Gpu, ...] | None, one_or_several(Gpu)] = Field(default="h200", validate_default=True)
    stack: StackName | None = None
    layer_times: LayerTable | None = None
    parallel: ParallelSettings | None = None
    placement: tuple[Parallelism, ...] = ("tp", "ep", "dp", "pp")
    sequence: Width = 4096
    micro_batch: Count = 1
    micro_batches: Annotated[int | tuple[int, ...] | None, one_or_several(Count)] = None
    layers: Layers | None = None
    global_batch: Annotated[int, Field(ge=1)] | None = None
    schedule: Annotated[str, BeforeValidator(_schedule_name)] = "1f1b"
    chunk_layout: Literal["loop", "v"] | None = None
    virtual_stages: Annotated[int, Field(ge=1, le=4096)] = 1
    recompute: Recompute = "none"
    sequence_parallel: bool | None = None
    flash_attention: bool | None = None
    zero: Annotated[int, Field(ge=0, le=3)] | None = None
    shard_group: Count | None = None
    reshard: bool | None = None
    skew: SkewSetting = 1.0
    dispatch: Dispatch = "all-to-all"
    dispatch_dtype: Dtype | None = None
    overlap: Annotated[bool | tuple[Literal["dp", "tp", "ep"], ...], BeforeValidator(_listed)] = True
    merge: bool | None = None
    scatter_gather: bool | None = None
    blocking_sends: bool | None = None
    buckets: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] | None = None
    bucket_size: Size | None = None
    dtype: Dtype = "bf16"
    gradient_dtype: Dtype | None = None
    sync_every: int = Field(default=1, ge=1)
    train_tokens: Annotated[float, BeforeValidator(_tokens), Field(gt=0)] | None = None
    algorithm: AlgorithmName = "ring"
    switch_to: LayoutSwitchSettings | None = None

    @property
    def gpus(self) -> tuple[GpuSettings | None, ...]:
        return self.gpu if isinstance(self.gpu, tuple) else (self.gpu,)

    @property
    def splits_sequences(self) -> bool:
        """Whether it has sequence parallelism, where `tp` is above 1."""
        usual = self.stack is not None and STACKS[self.stack].sequence_parallel
        return usual if self.sequence_parallel is None else self.sequence_parallel

    def degrees(self, ranks: int) -> Degrees:
        return (self.parallel or ParallelSettings()).degrees(self.model, ranks)

    def sequences(self, ranks: int) -> int:
        """The global batch."""
        degrees = self.degrees(ranks)
        given = self.micro_batches if isinstance(self.micro_batches, tuple) else [self.micro_batches or 1]
        count = sum(in_blocks(given, degrees.replicas, "micro_batches", "replicas"))
        return self.global_batch or count * degrees.in_replica * self.micro_batch

    def chunks_with(self, stages: int) -> int:
        """`virtual_stages`, or as many as so many stages allow."""
        return max(min(self.virtual_stages, (self.model.num_hidden_layers + 2) // stages), 1) if stages > 1 else 1
