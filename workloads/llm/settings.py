"""The `llm` workload's settings."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from stepwire.errors import SettingError
from stepwire.settings import Count, Settings, Share, Size, suggest
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.llm import data_parallel, presets
from stepwire.workloads.llm.shape import Shape, Width
from stepwire.workloads.patterns import WorkloadSettings
from stepwire.workloads.plan import Plan

_MAX_CONFIG_BYTES = 2**20
_MAX_BUCKETS = 100_000
_DTYPE_BYTES = {"bf16": 2, "fp16": 2, "fp32": 4}
Parallelism = Literal["tp", "ep", "dp", "pp"]


def _read_config(path: Path) -> Shape:
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError(f"{path} is too large to be a config.json; name the model's config, not its weights")
        return Shape.model_validate(json.loads(path.read_bytes()))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}:{error.lineno}: not JSON ({error.msg}); save the config.json again") from None
    except (OSError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as JSON ({error}); check the file") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        key = ".".join(map(str, getattr(cause, "key", first["loc"]))) or "the file"
        raise ValueError(f"{path}: {key}: {cause or first['msg'] + '; correct the config'}") from None


def _model(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str):
        return given
    if given.lower() in presets.MODELS:
        return presets.MODELS[given.lower()]
    path = (info.context or {}).get("folder", Path()) / Path(given).expanduser()
    for candidate in (path, path / "config.json"):
        if candidate.is_file():
            return _read_config(candidate)
    raise ValueError(f'"{given}" is not a preset, and there is no file {path}; {suggest(given, presets.MODELS)}')


def _gpu(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.lower() not in presets.GPUS:
        raise ValueError(f'"{given}" is not a GPU preset; give {{peak_tflops: N}}, or {suggest(given, presets.GPUS)}')
    return presets.GPUS[given.lower()]


class GpuSettings(Settings):
    """The defaults were measured on single decoder layers on an H200."""

    peak_tflops: float = Field(ge=0.001)
    utilisation: Share = 0.58
    backward_ratio: float = Field(default=2.1, gt=0, le=100)


class ParallelSettings(Settings):
    dp: Count = 1
    tp: Count = 1
    pp: Count = 1
    ep: Count = 1
    sharded: bool = False

    @model_validator(mode="after")
    def _only_data_parallel(self) -> Self:
        for key, plain in (("tp", 1), ("pp", 1), ("ep", 1), ("sharded", False)):
            if getattr(self, key) != plain:
                raise SettingError(key, "only plain data parallelism is supported; remove it and give every GPU to dp")
        return self


class LlmSettings(TuningSettings, WorkloadSettings):
    kind: Literal["llm"]
    model: Annotated[Shape, BeforeValidator(_model)]
    gpu: Annotated[GpuSettings, BeforeValidator(_gpu)] = Field(default="h200", validate_default=True)
    parallel: ParallelSettings | None = None
    placement: tuple[Parallelism, ...] = ("tp", "ep", "dp", "pp")
    sequence: Width = 4096
    micro_batch: Count = 1
    micro_batches: Count = 1
    overlap: bool = True
    buckets: Annotated[int, Field(ge=1, le=_MAX_BUCKETS)] | None = None
    bucket_size: Size | None = None
    gradient_dtype: Literal["bf16", "fp16", "fp32"] = "bf16"
    algorithm: AlgorithmName = "ring"

    def build(self, ranks: int) -> Plan:
        if self.parallel and self.parallel.dp != ranks:
            problem = f"the degrees multiply to {self.parallel.dp}, but the fabric has {ranks} GPUs; set dp: {ranks}"
            raise SettingError(("parallel", "dp"), problem)
        if len(set(self.placement)) != len(self.placement):
            raise SettingError("placement", "a kind of parallelism is listed twice; list each once")
        flop_s = self.micro_batch / (self.gpu.peak_tflops * 1e12 * self.gpu.utilisation)
        element_bytes = _DTYPE_BYTES[self.gradient_dtype]
        iteration = data_parallel.Iteration(
            shape=self.model,
            layer_forward_s=self.model.layer_flops(self.sequence) * flop_s,
            head_forward_s=self.model.head_flops(self.sequence) * flop_s,
            backward_ratio=self.gpu.backward_ratio,
            micro_batches=self.micro_batches,
            element_bytes=element_bytes,
            bucket_ends=self._bucket_ends(self.model.parameters, element_bytes),
        )
        return iteration.plan(ranks, self.algorithm, self.tuning([self.algorithm]), self.overlap)

    def _bucket_ends(self, parameters: int, element_bytes: int) -> list[int]:
        if self.bucket_size is None:
            buckets = self.buckets or 8
            return sorted({-(-parameters * (i + 1) // buckets) for i in range(buckets)})
        if self.buckets:
            raise SettingError("bucket_size", "it and buckets both set the number of buckets; keep one")
        each = max(self.bucket_size // element_bytes, 1)
        if parameters > each * _MAX_BUCKETS:
            raise SettingError("bucket_size", f"this makes more than {_MAX_BUCKETS:,} buckets; use a larger size")
        return [*range(each, parameters, each), parameters]
