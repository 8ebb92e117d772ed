"""The `llm` workload's settings."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo

from stepwire.errors import SettingError
from stepwire.settings import Count, Size, suggest
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.kinds.llm import presets
from stepwire.workloads.kinds.llm.compute import Gpu, LayerTable, by_flops, by_table
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import MAX_BUCKETS, DataParallel, Replicated, Sharded
from stepwire.workloads.kinds.llm.memory import gpu_memory_bytes
from stepwire.workloads.kinds.llm.pipeline import tasks
from stepwire.workloads.kinds.llm.placement import KINDS, ParallelSettings, Placement
from stepwire.workloads.kinds.llm.schedules import SCHEDULES
from stepwire.workloads.kinds.llm.shape import Shape, Width
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Plan, Training

_MAX_CONFIG_BYTES = 2**20
_MAX_LAYER_PASSES = 100_000
_DTYPE_BYTES = {"fp8": 1, "bf16": 2, "fp16": 2, "fp32": 4}

Dtype = Literal["fp8", "bf16", "fp16", "fp32"]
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


def _tokens(given: Any) -> Any:
    if isinstance(given, str) and (match := re.fullmatch(r"([\d.]+) ?([KMBT])", given.strip().upper())):
        return float(match[1]) * 1000 ** (1 + "KMBT".index(match[2]))
    return given


class LlmSettings(TuningSettings, WorkloadSettings):
    kind: Literal["llm"]
    model: Annotated[Shape, BeforeValidator(_model)]
    gpu: Gpu = Field(default="h200", validate_default=True)
    layer_times: LayerTable | None = None
    parallel: ParallelSettings | None = None
    placement: tuple[Parallelism, ...] = ("tp", "ep", "dp", "pp")
    sequence: Width = 4096
    micro_batch: Count = 1
    micro_batches: Count = 1
    schedule: Annotated[Literal["1f1b", "gpipe"], BeforeValidator(lambda given: str(given).lower())] = "1f1b"
    reshard: bool | None = None
    skew: float = Field(default=1.0, ge=1)
    overlap: bool = True
    merge: bool | None = None
    scatter_gather: bool | None = None
    buckets: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] | None = None
    bucket_size: Size | None = None
    dtype: Dtype = "bf16"
    gradient_dtype: Dtype = "bf16"
    sync_every: int = Field(default=1, ge=1)
    train_tokens: Annotated[float, BeforeValidator(_tokens), Field(gt=0)] | None = None
    algorithm: AlgorithmName = "ring"

    def build(self, cluster: Cluster) -> Plan:
        return self._plan(cluster, bool(self.merge))

    def simpler(self, cluster: Cluster) -> Plan | None:
        return self._plan(cluster, True) if self.merge is None and self.parallel and self.parallel.tp > 1 else None

    def _check(self, parallel: ParallelSettings, ranks: int) -> None:
        parallel.check(self.model, ranks)
        if len(set(self.placement)) < len(self.placement):
            raise SettingError("placement", "a kind is listed twice; list each once")
        if self.skew >= max(parallel.ep, 1 + 1e-9):
            raise SettingError("skew", "it is the busiest rank's share of tokens ÷ the mean; keep it below parallel.ep")
        if self.reshard and not parallel.sharded:
            raise SettingError("reshard", "nothing is sharded; set parallel.sharded")
        if self.bucket_size and self.buckets:
            raise SettingError("bucket_size", "it and buckets both set the number of buckets; keep one")
        if self.bucket_size and parallel.sharded:
            raise SettingError("bucket_size", "shards go by whole layers; use buckets")
        every_pass_communicates = parallel.dp < ranks or parallel.sharded
        if every_pass_communicates and self.micro_batches * self.model.num_hidden_layers > _MAX_LAYER_PASSES:
            problem = f"with the layers, this makes over {_MAX_LAYER_PASSES:,} passes; use fewer and larger ones"
            raise SettingError("micro_batches", problem)

    def _plan(self, cluster: Cluster, merged: bool) -> Plan:
        parallel = self.parallel or ParallelSettings(dp=cluster.ranks)
        self._check(parallel, cluster.ranks)
        batch, gradient_bytes = (parallel.tp, self.sequence, self.micro_batch), _DTYPE_BYTES[self.gradient_dtype]
        table = self.layer_times
        config = TrainingConfig(
            shape=self.model,
            times=by_table(self.model, table, *batch) if table else by_flops(self.model, self.gpu, *batch),
            placement=Placement({kind: getattr(parallel, kind) for kind in KINDS}, self.placement, cluster.site_of),
            sequence=self.sequence,
            micro_batch=self.micro_batch,
            micro_batches=self.micro_batches,
            schedule=SCHEDULES[self.schedule if parallel.pp > 1 else "1f1b"],
            reshard=parallel.sharded and (parallel.pp == 1 if self.reshard is None else self.reshard),
            overlap=self.overlap,
            merged=merged,
            scatter_gather=bool(self.scatter_gather) and parallel.tp > 1,
            skew=self.skew,
            seed=cluster.seed,
            value_bytes=_DTYPE_BYTES[self.dtype],
            gradient_bytes=gradient_bytes,
            buckets=self.buckets,
            bucket_parameters=self.bucket_size and max(self.bucket_size // gradient_bytes, 1),
            sync_every=self.sync_every,
            algorithm=self.algorithm,
            tuning=self.tuning([self.algorithm]),
        )
        tokens = parallel.dp * parallel.ep * self.micro_batches * self.micro_batch * self.sequence
        training = Training(tokens, self.sync_every, self.train_tokens)
        strategy = Sharded if parallel.sharded else Replicated
        notes = self._notes(config, strategy)
        return Plan(cluster.ranks, tasks(config, strategy), self.model.parameters, training=training, notes=notes)

    def _notes(self, config: TrainingConfig, strategy: type[DataParallel]) -> tuple[str, ...]:
        notes = []
        if self.gpu.memory and (needed := gpu_memory_bytes(config, strategy)) > self.gpu.memory:
            notes.append(
                f"Warning: the model needs about {needed / 2**30:,.0f} GiB of memory on a GPU, which has "
                f"{self.gpu.memory / 2**30:,.0f}. Shard it, or raise tp or pp."
            )
        if self.sync_every > 1:
            notes.append(f"The iteration is a step that syncs between sites, as one in {self.sync_every} does.")
        if self.scatter_gather is None and config.stages > 1 and (tp := config.placement.degrees["tp"]) > 1:
            notes.append(
                f"Each tensor-parallel rank sends the whole activation down the pipeline. Megatron sends 1/{tp} from "
                "each, as `scatter_gather: true` does. That matters where the pipeline crosses a slow link."
            )
        if config.merged and config.placement.degrees["tp"] > 1:
            notes.append(
                "Each pass's tensor-parallel all-reduces are sent as one, so their flows are fewer and longer than a "
                "real job's. `merge: false` sends them layer by layer."
            )
        return tuple(notes)
