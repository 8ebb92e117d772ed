"""The `llm` workload's settings."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from stepwire.errors import SettingError
from stepwire.settings import Count, Size
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.kinds.llm.compute import Gpu, GpuSettings, LayerTable, by_flops, by_table
from stepwire.workloads.kinds.llm.config import Recompute, TensorOverlap, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import BY_ZERO_STAGE, MAX_BUCKETS, replica_groups
from stepwire.workloads.kinds.llm.kernels import KernelModel
from stepwire.workloads.kinds.llm.memory import gpu_memory_bytes
from stepwire.workloads.kinds.llm.model_file import Model
from stepwire.workloads.kinds.llm.pipeline import tasks
from stepwire.workloads.kinds.llm.placement import KINDS, ParallelSettings, Placement
from stepwire.workloads.kinds.llm.schedules import SCHEDULES, PipelineSchedule, interleaved
from stepwire.workloads.kinds.llm.shape import Width
from stepwire.workloads.kinds.llm.stacks import STACKS, Stack, StackName
from stepwire.workloads.kinds.llm.times import Batch, ComputeTimes
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Plan, Training

_MAX_LAYER_PASSES, _MAX_MERGED_PASSES = 100_000, 300_000
_DTYPE_BYTES = {"fp8": 1, "bf16": 2, "fp16": 2, "fp32": 4}

Dtype = Literal["fp8", "bf16", "fp16", "fp32"]
Parallelism = Literal["tp", "cp", "ep", "dp", "pp"]


def _tokens(given: Any) -> Any:
    if isinstance(given, str) and (match := re.fullmatch(r"([\d.]+) ?([KMBT])", given.strip().upper())):
        return float(match[1]) * 1000 ** (1 + "KMBT".index(match[2]))
    return given


def _listed(given: Any) -> Any:
    return [given] if given in ("dp", "tp") else given


class LlmSettings(TuningSettings, WorkloadSettings):
    kind: Literal["llm"]
    model: Model
    gpu: Gpu | None = Field(default="h200", validate_default=True)
    stack: StackName | None = None
    layer_times: LayerTable | None = None
    parallel: ParallelSettings | None = None
    placement: tuple[Parallelism, ...] = ("tp", "ep", "dp", "pp")
    sequence: Width = 4096
    micro_batch: Count = 1
    micro_batches: Count | None = None
    global_batch: Annotated[int, Field(ge=1)] | None = None
    schedule: Annotated[Literal["1f1b", "gpipe"], BeforeValidator(lambda given: str(given).lower())] = "1f1b"
    virtual_stages: Annotated[int, Field(ge=1, le=4096)] = 1
    recompute: Recompute = "none"
    sequence_parallel: bool | None = None
    flash_attention: bool | None = None
    zero: Annotated[int, Field(ge=0, le=3)] | None = None
    shard_group: Count | None = None
    reshard: bool | None = None
    skew: float = Field(default=1.0, ge=1)
    overlap: Annotated[bool | tuple[Literal["dp", "tp"], ...], BeforeValidator(_listed)] = True
    merge: bool | None = None
    scatter_gather: bool | None = None
    buckets: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] | None = None
    bucket_size: Size | None = None
    dtype: Dtype = "bf16"
    gradient_dtype: Dtype = "bf16"
    sync_every: int = Field(default=1, ge=1)
    train_tokens: Annotated[float, BeforeValidator(_tokens), Field(gt=0)] | None = None
    algorithm: AlgorithmName = "ring"
    real_defaults: ClassVar[dict[str, object]] = {"algorithm": "nccl", "stack": "megatron", "gpu": None}

    def build(self, cluster: Cluster) -> Plan:
        return self._plan(cluster, self.merge)

    def simpler(self, cluster: Cluster) -> Plan | None:
        undecided = self.merge is None and self.stack is None
        return self._plan(cluster, True) if undecided and self.parallel and self.parallel.tp > 1 else None

    @property
    def _stack(self) -> Stack | None:
        return STACKS[self.stack] if self.stack else None

    @property
    def _zero(self) -> int:
        return 3 if self.parallel and self.parallel.sharded else self.zero or 0

    @property
    def _flash_attention(self) -> bool:
        usual = self._stack.flash_attention if self._stack else True
        return usual if self.flash_attention is None else self.flash_attention

    @property
    def _tensor_overlap(self) -> TensorOverlap:
        if isinstance(self.overlap, tuple) and "tp" in self.overlap:
            return "all"
        always = self._stack.asynchronous_backward if self._stack else self.overlap is True
        return "weights" if always and self.overlap is not False else "none"

    def _check(self, parallel: ParallelSettings, ranks: int) -> None:
        parallel.check(self.model, ranks)
        if len(set(self.placement)) < len(self.placement):
            raise SettingError("placement", "a kind is listed twice; list each once")
        if self.skew >= max(parallel.ep, 1 + 1e-9):
            raise SettingError("skew", "it is the busiest rank's share of tokens ÷ the mean; keep it below parallel.ep")
        if parallel.sharded and self.zero not in (None, 3):
            raise SettingError("zero", "parallel.sharded means zero: 3; keep one of them")
        for key in ("reshard", "shard_group"):
            if getattr(self, key) and self._zero != 3:
                raise SettingError(key, "the parameters are not sharded; set zero: 3, or parallel.sharded")
        if self.bucket_size and self.buckets:
            raise SettingError("bucket_size", "it and buckets both set the number of buckets; keep one")
        if self.bucket_size and self._zero == 3:
            raise SettingError("bucket_size", "shards go by whole layers; use buckets")
        if self.sequence % parallel.cp:
            raise SettingError(
                ("parallel", "cp"), f"it must divide the sequence of {self.sequence}; correct one of them"
            )
        if self.flash_attention is False and not self.stack:
            raise SettingError("flash_attention", "only compute by kernel can tell the difference; name a stack")

    def _micro_batches(self, parallel: ParallelSettings) -> int:
        if self.global_batch is None:
            return self.micro_batches or 1
        if self.micro_batches:
            raise SettingError("global_batch", "it and micro_batches both set the batch; keep one")
        at_once = parallel.dp * parallel.ep * self.micro_batch
        if self.global_batch % at_once:
            nearest = max(round(self.global_batch / at_once), 1) * at_once
            raise SettingError(
                "global_batch", f"it must be a multiple of dp x ep x micro_batch, which is {at_once}; try {nearest}"
            )
        return self.global_batch // at_once

    def _schedule(self, stages: int) -> PipelineSchedule:
        if self.virtual_stages == 1:
            return SCHEDULES[self.schedule if stages > 1 else "1f1b"]
        if stages == 1 or self.schedule != "1f1b":
            raise SettingError("virtual_stages", "interleaving needs parallel.pp of 2 or more, and schedule: 1f1b")
        if self.virtual_stages > (most := (self.model.num_hidden_layers + 2) // stages):
            raise SettingError("virtual_stages", f"the layers cannot fill so many chunks; use {most} or fewer")
        return interleaved(self.virtual_stages)

    def _times(self, cluster: Cluster, batch: Batch) -> ComputeTimes:
        """By kernel if there is a stack, unless the user gave figures of their own for the GPU or the layers."""
        if self.layer_times:
            return by_table(self.model, self.layer_times, batch)
        profile = self.gpu.profile if self.gpu else cluster.gpu
        if profile and self._stack:
            kernels = KernelModel(
                shape=self.model,
                gpu=profile,
                stack=self._stack,
                batch=batch,
                dtype=self.dtype,
                flash_attention=self._flash_attention,
            )
            return kernels.times()
        if not (gpu := self.gpu or (profile and GpuSettings(peak_tflops=profile.peak_tflops))):
            raise SettingError("gpu", "missing; name one here or in the fabric, like gpu: h100")
        return by_flops(self.model, gpu, batch)

    def config(self, cluster: Cluster, merged: bool | None) -> TrainingConfig:
        parallel, stack = self.parallel or ParallelSettings(dp=cluster.ranks), self._stack
        self._check(parallel, cluster.ranks)
        placement = Placement({kind: getattr(parallel, kind) for kind in KINDS}, self.placement, cluster.site_of)
        usual = bool(stack and stack.sequence_parallel)
        split = parallel.tp > 1 and (usual if self.sequence_parallel is None else self.sequence_parallel)
        batch = Batch(self.micro_batch, self.sequence, parallel.tp, parallel.cp, parallel.ep, split)
        scatter_gather = split or (bool(stack) if self.scatter_gather is None else self.scatter_gather)
        gradient_bytes = _DTYPE_BYTES[self.gradient_dtype]
        return TrainingConfig(
            shape=self.model,
            times=self._times(cluster, batch),
            stack=stack,
            placement=placement,
            batch=batch,
            micro_batches=self._micro_batches(parallel),
            schedule=self._schedule(parallel.pp),
            recompute=self.recompute,
            flash_attention=self._flash_attention,
            zero=self._zero,
            shard_group=self.shard_group,
            reshard=self._zero == 3 and (parallel.pp == 1 if self.reshard is None else self.reshard),
            overlap=self.overlap if isinstance(self.overlap, bool) else "dp" in self.overlap,
            tensor_overlap=self._tensor_overlap,
            merged=bool(stack and not _layers_switch_circuits(placement, cluster)) if merged is None else merged,
            scatter_gather=scatter_gather and parallel.tp > 1,
            skew=self.skew,
            seed=cluster.seed,
            value_bytes=max(_DTYPE_BYTES[self.dtype], 2 if stack else 1),  # a real stack keeps only its matmuls in fp8
            gradient_bytes=gradient_bytes,
            buckets=self.buckets,
            bucket_parameters=self.bucket_size and max(self.bucket_size // gradient_bytes, 1),
            sync_every=self.sync_every,
            algorithm=self.algorithm,
            tuning=self.tuning([self.algorithm]),
        )

    def _check_size(self, config: TrainingConfig) -> None:
        if self.shard_group and (replicas := replica_groups(config, 0, "dense").largest) % self.shard_group:
            raise SettingError(
                "shard_group", f"it must divide the {replicas} ranks that hold the same parameters; correct it"
            )
        passes, most = config.micro_batches * self.model.num_hidden_layers, _MAX_LAYER_PASSES
        if config.stack and config.merged and config.skew == 1 and not (config.reshard or config.zero == 2):
            passes, most = config.micro_batches * config.stages * self.virtual_stages, _MAX_MERGED_PASSES
        if passes > most and (config.placement.degrees["dp"] < config.placement.ranks or config.zero > 1):
            problem = f"with the layers, this makes over {most:,} passes; use fewer and larger ones"
            raise SettingError("global_batch" if self.global_batch else "micro_batches", problem)

    def _plan(self, cluster: Cluster, merged: bool | None) -> Plan:
        config = self.config(cluster, merged)
        self._check_size(config)
        replicas, needed_bytes = config.placement.degrees["dp"] * config.batch.ep, round(gpu_memory_bytes(config))
        tokens = replicas * config.micro_batches * self.micro_batch * self.sequence
        return Plan(
            cluster.ranks,
            tasks(config, BY_ZERO_STAGE[config.zero]),
            self.model.parameters,
            training=Training(tokens, self.sync_every, self.train_tokens),
            notes=tuple(self._notes(config, cluster, needed_bytes)),
            memory_bytes=needed_bytes,
        )

    def _notes(self, config: TrainingConfig, cluster: Cluster, needed_bytes: int) -> Iterator[str]:
        gpu, batch = self.gpu or cluster.gpu, config.batch
        if gpu and gpu.memory and needed_bytes > gpu.memory:
            yield (
                f"Warning: the model needs about {needed_bytes / 2**30:,.0f} GiB of memory on a GPU, which has "
                f"{gpu.memory / 2**30:,.0f}. Shard it, recompute, or raise tp or pp."
            )
        if cluster.gpu and (self.gpu or self.layer_times):
            key = "layer_times" if self.layer_times else "gpu"
            yield f"Compute times come from the workload's `{key}`, and not from `fabric.gpu`."
        if config.stack and not config.times.optimizer_s:
            yield "Compute is not timed by kernel here, so the optimizer's step takes no time."
        if self.sync_every > 1:
            yield f"The iteration is a step that syncs between sites, as one in {self.sync_every} does."
        if self.scatter_gather is None and not config.scatter_gather and config.stages > 1 and batch.tp > 1:
            yield (
                f"Each tensor-parallel rank sends the whole activation down the pipeline. Megatron sends 1/{batch.tp} "
                "from each, as `scatter_gather: true` does. That matters where the pipeline crosses a slow link."
            )
        if config.merged and (batch.tp * batch.cp * batch.ep if config.stack else batch.tp) > 1:
            what = "like collectives" if config.stack else "tensor-parallel all-reduces"
            yield (
                f"Each pass's {what} are sent as one, so their flows are fewer and longer than a real job's. "
                "`merge: false` sends them layer by layer."
            )


def _layers_switch_circuits(placement: Placement, cluster: Cluster) -> bool:
    """Whether collectives inside layers cross circuits. Merging those would hide their switchings."""
    groups = (group for kind in ("tp", "cp", "ep") for group in placement.groups(0, kind).members)
    return cluster.circuits and any(len({cluster.server_of[rank] for rank in group}) > 1 for group in groups)
