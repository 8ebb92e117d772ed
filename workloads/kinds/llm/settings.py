"""The `llm` workload's settings."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from stepwire.errors import SettingError, under
from stepwire.notices import Notice, note
from stepwire.settings import MAX_GPUS, Count, Settings, Size, one_or_several
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings, point_to_point
from stepwire.workloads.kinds.llm.config import Recompute, TensorOverlap, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import MAX_BUCKETS, replica_groups
from stepwire.workloads.kinds.llm.job import TrainingJob
from stepwire.workloads.kinds.llm.memory import OPTIMIZER_BYTES, PARAMETER_BYTES
from stepwire.workloads.kinds.llm.pipeline import tasks
from stepwire.workloads.kinds.llm.placement import KINDS, ParallelSettings, Placement
from stepwire.workloads.kinds.llm.replicas import GpuKind, Replicas, in_blocks
from stepwire.workloads.kinds.llm.resharding import transfer_tasks, transfers
from stepwire.workloads.kinds.llm.schedules import SCHEDULES, PipelineSchedule, interleaved
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Plan, Training
from stepwire.workloads.transformer.compute import Gpu, GpuSettings, LayerTable, by_flops, by_table
from stepwire.workloads.transformer.kernels import KernelModel
from stepwire.workloads.transformer.model_file import Model
from stepwire.workloads.transformer.shape import Width
from stepwire.workloads.transformer.stacks import STACKS, Stack, StackName
from stepwire.workloads.transformer.times import Batch, ComputeTimes

_MAX_LAYER_PASSES = 100_000
_MAX_MERGED_PASSES = 300_000
NOTHING_TO_MOVE = "every GPU already has the state that it needs there"
_DTYPE_BYTES = {"fp8": 1, "bf16": 2, "fp16": 2, "fp32": 4}

Dtype = Literal["fp8", "bf16", "fp16", "fp32"]
Layers = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]  # of each stage
Parallelism = Literal["tp", "cp", "ep", "dp", "pp"]


def _tokens(given: Any) -> Any:
    if isinstance(given, str) and (match := re.fullmatch(r"([\d.]+) ?([KMBT])", given.strip().upper())):
        return float(match[1]) * 1000 ** (1 + "KMBT".index(match[2]))
    return given


def _listed(given: Any) -> Any:
    return [given] if given in ("dp", "tp") else given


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


class LlmSettings(TuningSettings, WorkloadSettings):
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
    blocking_sends: bool | None = None
    buckets: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] | None = None
    bucket_size: Size | None = None
    dtype: Dtype = "bf16"
    gradient_dtype: Dtype | None = None
    sync_every: int = Field(default=1, ge=1)
    train_tokens: Annotated[float, BeforeValidator(_tokens), Field(gt=0)] | None = None
    algorithm: AlgorithmName = "ring"
    switch_to: LayoutSwitchSettings | None = None
    real_defaults: ClassVar[dict[str, object]] = {"algorithm": "nccl", "stack": "megatron", "gpu": None}

    def build(self, cluster: Cluster) -> Plan:
        return self._switch(cluster, self.switch_to) if self.switch_to else self._plan(cluster, bool(self.merge))

    def before_and_after(self, ranks: int) -> "tuple[LlmSettings, LlmSettings]":
        """The job in its first layout and in that of `switch_to`, with the same global batch."""
        layout = self.switch_to
        assert layout
        changes = {
            "parallel": layout.parallel,
            "placement": layout.placement or self.placement,
            "global_batch": None if layout.micro_batches else self.sequences(ranks),
            "micro_batches": layout.micro_batches,
            "layers": layout.layers,
            "virtual_stages": self.chunks_with(layout.parallel.pp),
        }
        before = self.model_copy(update={"switch_to": None})
        return before, before.model_copy(update=changes)

    def sequences(self, ranks: int) -> int:
        """The global batch."""
        own = self.parallel or ParallelSettings(dp=ranks)
        given = self.micro_batches or 1
        count = sum(in_blocks(given if isinstance(given, tuple) else [given], own.dp, "micro_batches", "replicas"))
        return self.global_batch or count * own.ep * self.micro_batch

    def chunks_with(self, stages: int) -> int:
        """`virtual_stages`, or as many as so many stages allow."""
        return max(min(self.virtual_stages, (self.model.num_hidden_layers + 2) // stages), 1) if stages > 1 else 1

    def _switch(self, cluster: Cluster, layout: LayoutSwitchSettings) -> Plan:
        before, after = self.before_and_after(cluster.ranks)
        old = before.job(cluster)
        with under("switch_to"):
            new = after.job(cluster)
            moved_bytes = OPTIMIZER_BYTES + (PARAMETER_BYTES if layout.weights else 0)
            new_config = new.pipelines[0][0]
            sequences = after.sequences(cluster.ranks)
            wanted = before.sequences(cluster.ranks)
            if sequences != wanted:
                raise SettingError("micro_batches", f"they make a global batch of {sequences}; keep it at {wanted}")
        sizes = transfers(old.pipelines[0][0], new_config, cluster, moved_bytes)
        if not sizes:
            raise SettingError("switch_to", f"{NOTHING_TO_MOVE}; remove it")
        scope = "An iteration here is the change of layout alone. Forming the new groups is left out."
        notices = (
            note("layout-switch", scope, "workload.switch_to"),
            *old.memory_warning("the model"),
            *new.memory_warning("in the layout of `switch_to`, the model"),
        )
        sends = transfer_tasks(sizes, point_to_point(self.algorithm))
        return Plan(cluster.ranks, tuple(sends), self.model.parameters, notices=notices)

    def simpler(self, cluster: Cluster) -> Plan | None:
        undecided = self.merge is None and self.switch_to is None
        return self._plan(cluster, True) if undecided and self.config(cluster, None).merged else None

    def _may_merge(self, placement: Placement, cluster: Cluster) -> bool:
        if _layers_switch_circuits(placement, cluster):
            return False
        inside_layers = ("tp", "cp", "ep") if self.stack else ("tp",)
        return any(placement.degrees[kind] > 1 for kind in inside_layers)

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
    def _gradient_dtype(self) -> Dtype:
        if self.gradient_dtype or self._stack is None:
            return self.gradient_dtype or "bf16"
        return "fp16" if self.dtype == "fp16" and self._stack.fp16_gradients else "fp32"

    @property
    def _blocking_sends(self) -> bool:
        usual = self.stack is not None and self.schedule == "1f1b" and self.virtual_stages == 1
        return usual if self.blocking_sends is None else self.blocking_sends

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
        if self.layer_times and len(set(self._gpus)) > 1:
            raise SettingError(
                "layer_times", "these are for one kind of GPU, and `gpu` lists several; keep one of them"
            )
        if self.blocking_sends and self.virtual_stages > 1:
            raise SettingError("blocking_sends", "an interleaved pipeline's sends run beside its compute; remove it")
        if self.flash_attention is False and not self.stack:
            raise SettingError("flash_attention", "only compute by kernel can tell the difference; name a stack")

    def _micro_batches(self, parallel: ParallelSettings) -> int:
        if self.global_batch is None:
            return max(self.micro_batches) if isinstance(self.micro_batches, tuple) else self.micro_batches or 1
        if self.micro_batches:
            raise SettingError("global_batch", "it and micro_batches both set the batch; keep one")
        at_once = parallel.dp * parallel.ep * self.micro_batch
        if self.global_batch % at_once:
            nearest = max(round(self.global_batch / at_once), 1) * at_once
            raise SettingError(
                "global_batch", f"it must be a multiple of dp x ep x micro_batch, which is {at_once}; try {nearest}"
            )
        if self.global_batch // at_once > MAX_GPUS:
            problem = f"this makes over {MAX_GPUS:,} micro-batches for each replica"
            raise SettingError("global_batch", f"{problem}; it counts sequences, and not tokens")
        return self.global_batch // at_once

    def _schedule(self, stages: int) -> PipelineSchedule:
        if self.virtual_stages == 1:
            return SCHEDULES[self.schedule if stages > 1 else "1f1b"]
        if stages == 1 or self.schedule != "1f1b":
            raise SettingError("virtual_stages", "interleaving needs parallel.pp of 2 or more, and schedule: 1f1b")
        most = (self.model.num_hidden_layers + 2) // stages
        if self.virtual_stages > most:
            raise SettingError("virtual_stages", f"the layers cannot fill so many chunks; use {most} or fewer")
        return interleaved(self.virtual_stages)

    @property
    def _gpus(self) -> tuple[GpuSettings | None, ...]:
        return self.gpu if isinstance(self.gpu, tuple) else (self.gpu,)

    def _times(self, given: GpuSettings | None, cluster: Cluster, batch: Batch) -> ComputeTimes:
        """By kernel if there is a stack, unless the user gave figures of their own for the GPU or the layers."""
        profile = given.profile if given else cluster.gpu
        by_kernel = None
        if profile and self._stack:
            by_kernel = KernelModel(
                shape=self.model,
                gpu=profile,
                stack=self._stack,
                batch=batch,
                dtype=self.dtype,
                flash_attention=self._flash_attention,
                gpus=cluster.ranks,
            ).times()
        if self.layer_times:
            measured = by_table(self.model, self.layer_times, batch)
            return measured._replace(optimizer_s=by_kernel.optimizer_s) if by_kernel and cluster.gpu else measured
        if by_kernel:
            return by_kernel
        if not (gpu := given or (profile and GpuSettings(peak_tflops=profile.peak_tflops))):
            raise SettingError("gpu", "missing; name one here or in the fabric, like gpu: h100")
        return by_flops(self.model, gpu, batch)

    def config(self, cluster: Cluster, merged: bool | None) -> TrainingConfig:
        parallel = self.parallel or ParallelSettings(dp=cluster.ranks)
        stack = self._stack
        self._check(parallel, cluster.ranks)
        placement = Placement({kind: getattr(parallel, kind) for kind in KINDS}, self.placement, cluster.site_of)
        usual = bool(stack and stack.sequence_parallel)
        split = parallel.tp > 1 and (usual if self.sequence_parallel is None else self.sequence_parallel)
        batch = Batch(self.micro_batch, self.sequence, parallel.tp, parallel.cp, parallel.ep, split)
        slices = bool(stack and stack.scatter_gather) if self.scatter_gather is None else self.scatter_gather
        gradient_bytes = _DTYPE_BYTES[self._gradient_dtype]
        return TrainingConfig(
            shape=self.model,
            times=self._times(self._gpus[0], cluster, batch),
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
            merged=self._may_merge(placement, cluster) if merged is None else merged,
            scatter_gather=(split or slices) and parallel.tp > 1,
            blocking_sends=self._blocking_sends,
            skew=self.skew,
            seed=cluster.seed,
            value_bytes=max(_DTYPE_BYTES[self.dtype], 2 if stack else 1),  # a real stack keeps only its matmuls in fp8
            gradient_bytes=gradient_bytes,
            buckets=self.buckets,
            bucket_parameters=self.bucket_size and max(self.bucket_size // gradient_bytes, 1),
            sync_every=self.sync_every,
            algorithm=self.algorithm,
            tuning=self.tuning([self.algorithm]),
            scale_up_byte_s=8 / (cluster.gpu.scale_up_rate * cluster.gpu.scale_up_efficiency) if cluster.gpu else 0.0,
        )

    def _check_size(self, config: TrainingConfig) -> None:
        replicas = replica_groups(config, 0, "dense").largest if self.shard_group else 0
        if self.shard_group and replicas % self.shard_group:
            raise SettingError(
                "shard_group", f"it must divide the {replicas} ranks that hold the same parameters; correct it"
            )
        passes = config.micro_batches * self.model.num_hidden_layers
        most = _MAX_LAYER_PASSES
        if config.merged and config.skew == 1 and not (config.reshard or config.zero == 2):
            passes = config.micro_batches * config.stages * self.virtual_stages
            most = _MAX_MERGED_PASSES
        if passes > most and (config.placement.degrees["dp"] < config.placement.ranks or config.zero > 1):
            problem = f"with the layers, this makes over {most:,} passes; use fewer and larger ones"
            raise SettingError("global_batch" if self.global_batch else "micro_batches", problem)

    def job(
        self, cluster: Cluster, merged: bool | None = None, slowdowns: Mapping[int, float] | None = None
    ) -> TrainingJob:
        """A global batch is shared out to suit the GPUs, and any ranks that are slowed by these factors."""
        config = self.config(cluster, self.merge if merged is None else merged)
        gpus = list(dict.fromkeys(self._gpus))
        self._check_size(config)
        kinds = [
            GpuKind(self._times(gpu, cluster, config.batch) if n else config.times, own.memory if own else None)
            for n, (gpu, own) in enumerate((gpu, gpu or cluster.gpu) for gpu in gpus)
        ]
        servers = list(dict.fromkeys(cluster.server_of))
        kind_of = dict(
            zip(servers, in_blocks(list(map(gpus.index, self._gpus)), len(servers), "gpu", "servers"), strict=True)
        )
        replicas = Replicas(config, kinds, [kind_of[server] for server in cluster.server_of])
        given = self.micro_batches if isinstance(self.micro_batches, tuple) else (config.micro_batches,)
        return TrainingJob(config, replicas, self.layers, None if self.global_batch else given, slowdowns or {})

    def _plan(self, cluster: Cluster, merged: bool | None) -> Plan:
        job = self.job(cluster, merged)
        return Plan(
            cluster.ranks,
            tasks(job.pipelines),
            self.model.parameters,
            training=Training(job.sequences * self.sequence, self.sync_every, self.train_tokens),
            notices=(*job.notices(), *self._notices(job.config, cluster)),
            memory_bytes=job.memory.needed_bytes,
        )

    def _notices(self, config: TrainingConfig, cluster: Cluster) -> Iterator[Notice]:
        batch = config.batch
        if cluster.gpu and (self.gpu or self.layer_times):
            key = "layer_times" if self.layer_times else "gpu"
            text = f"Compute times come from the workload's `{key}`, and not from `fabric.gpu`."
            yield note("own-compute-times", text, f"workload.{key}")
        if config.stack and not config.times.optimizer_s:
            yield note("no-optimizer", "Compute is not timed by kernel here, so the optimizer's step takes no time.")
        if self.sync_every > 1:
            text = f"The iteration is a step that syncs between sites, as one in {self.sync_every} does."
            yield note("syncing-step", text, "workload.sync_every")
        is_whole = self.scatter_gather is None and not config.scatter_gather
        if is_whole and not config.stack and config.stages > 1 and batch.tp > 1:
            text = (
                "Each tensor-parallel rank sends the whole activation down the pipeline. With `sequence_parallel` or "
                f"`scatter_gather`, each sends 1/{batch.tp}. That matters where the pipeline crosses a slow link."
            )
            yield note("whole-activations", text, "workload.scatter_gather")


def _layers_switch_circuits(placement: Placement, cluster: Cluster) -> bool:
    """Whether collectives inside layers cross circuits. Merging those would hide their switchings."""
    groups = (group for kind in ("tp", "cp", "ep") for group in placement.groups(0, kind).members)
    return cluster.circuits and any(len({cluster.server_of[rank] for rank in group}) > 1 for group in groups)
