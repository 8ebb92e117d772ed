"""Checks an `llm` workload's keys against each other and the cluster, and fills in what its stack decides."""

from stepwire.errors import SettingError
from stepwire.settings import MAX_GPUS
from stepwire.workloads.algorithms import deepep
from stepwire.workloads.kinds.llm.config import Sends, TensorOverlap, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import replica_groups
from stepwire.workloads.kinds.llm.degrees import Degrees
from stepwire.workloads.kinds.llm.expert_loads import ExpertLoads
from stepwire.workloads.kinds.llm.keys import Dtype, LlmKeys
from stepwire.workloads.kinds.llm.placement import Placement, whole_order
from stepwire.workloads.kinds.llm.schedules.catalogue import SCHEDULES, schedule_named
from stepwire.workloads.kinds.llm.schedules.passes import PipelineSchedule
from stepwire.workloads.plan.tasks import Cluster
from stepwire.workloads.transformer.compute import GpuSettings, by_flops, by_table
from stepwire.workloads.transformer.kernels import KernelModel
from stepwire.workloads.transformer.stacks import STACKS, Stack
from stepwire.workloads.transformer.times import Batch, ComputeTimes

_MAX_LAYER_PASSES = 100_000
_MAX_MERGED_PASSES = 300_000
_DTYPE_BYTES = {"fp8": 1, "bf16": 2, "fp16": 2, "fp32": 4}
_FP8_SCALES = 4 / 128  # bytes for each value that is dispatched: one fp32 factor for every 128
_SMS = {80: 108, 90: 132, 100: 148}  # by compute capability


def _may_merge(keys: LlmKeys, placement: Placement, cluster: Cluster) -> bool:
    if _layers_switch_circuits(placement, cluster):
        return False
    inside_layers = ("tp", "etp", "cp", "ep") if keys.stack else ("tp", "etp")
    return any(getattr(placement.degrees, kind) > 1 for kind in inside_layers)


def _stack(keys: LlmKeys) -> Stack | None:
    return STACKS[keys.stack] if keys.stack else None


def _zero(keys: LlmKeys) -> int:
    return 3 if keys.parallel and keys.parallel.sharded else keys.zero or 0


def _flash_attention(keys: LlmKeys) -> bool:
    stack = _stack(keys)
    usual = stack.flash_attention if stack else True
    return usual if keys.flash_attention is None else keys.flash_attention


def _gradient_dtype(keys: LlmKeys) -> Dtype:
    stack = _stack(keys)
    if keys.gradient_dtype or stack is None:
        return keys.gradient_dtype or "bf16"
    return "fp16" if keys.dtype == "fp16" and stack.fp16_gradients else "fp32"


def _sends(keys: LlmKeys) -> Sends:
    if keys.blocking_sends is not None:
        return "blocking" if keys.blocking_sends else "eager"
    if keys.stack is None or keys.schedule == "gpipe":
        return "eager"
    if keys.schedule == "1f1b":
        return "blocking" if keys.virtual_stages == 1 else "eager"
    return "in step"


def _tensor_overlap(keys: LlmKeys) -> TensorOverlap:
    if isinstance(keys.overlap, tuple) and "tp" in keys.overlap:
        return "all"
    stack = _stack(keys)
    always = stack.asynchronous_backward if stack else keys.overlap is True
    return "weights" if always and keys.overlap is not False else "none"


def _check(keys: LlmKeys, degrees: Degrees) -> None:
    if len(set(keys.placement)) < len(keys.placement):
        raise SettingError("placement", "a kind is listed twice; list each once")
    if keys.parallel and keys.parallel.sharded and keys.zero not in (None, 3):
        raise SettingError("zero", "parallel.sharded means zero: 3; keep one of them")
    for key in ("reshard", "shard_group"):
        if getattr(keys, key) and _zero(keys) != 3:
            raise SettingError(key, "the parameters are not sharded; set zero: 3, or parallel.sharded")
    if keys.bucket_size and keys.buckets:
        raise SettingError("bucket_size", "it and buckets both set the number of buckets; keep one")
    if keys.bucket_size and _zero(keys) == 3:
        raise SettingError("bucket_size", "shards go by whole layers; use buckets")
    if keys.sequence % degrees.cp:
        raise SettingError(("parallel", "cp"), f"it must divide the sequence of {keys.sequence}; correct one of them")
    if keys.layer_times and len(set(keys.gpus)) > 1:
        raise SettingError("layer_times", "these are for one kind of GPU, and `gpu` lists several; keep one of them")
    if keys.flash_attention is False and not keys.stack:
        raise SettingError("flash_attention", "only compute by kernel can tell the difference; name a stack")


def _micro_batches(keys: LlmKeys, degrees: Degrees) -> int:
    if keys.global_batch is None:
        return max(keys.micro_batches) if isinstance(keys.micro_batches, tuple) else keys.micro_batches or 1
    if keys.micro_batches:
        raise SettingError("global_batch", "it and micro_batches both set the batch; keep one")
    at_once = degrees.data * keys.micro_batch
    if keys.global_batch % at_once:
        nearest = max(round(keys.global_batch / at_once), 1) * at_once
        raise SettingError(
            "global_batch",
            f"it must be a multiple of micro_batch x the data-parallel ranks, which is {at_once}; try {nearest}",
        )
    if keys.global_batch // at_once > MAX_GPUS:
        problem = f"this makes over {MAX_GPUS:,} micro-batches for each replica"
        raise SettingError("global_batch", f"{problem}; it counts sequences, and not tokens")
    return keys.global_batch // at_once


def _schedule(keys: LlmKeys, stages: int, overlaps_experts: bool) -> PipelineSchedule:
    if keys.chunk_layout and keys.schedule in SCHEDULES:
        raise SettingError("chunk_layout", "it is only for a schedule of your own; remove it")
    if keys.virtual_stages > 1 and stages == 1:
        raise SettingError("virtual_stages", "interleaving needs parallel.pp of 2 or more")
    schedule = schedule_named(keys.schedule, stages, keys.virtual_stages, keys.chunk_layout or "loop", overlaps_experts)
    parts = keys.model.num_hidden_layers + 2
    if schedule.positions(stages) > parts and keys.virtual_stages > 1:
        raise SettingError("virtual_stages", f"the layers cannot fill so many chunks; use {parts // stages} or fewer")
    if schedule.positions(stages) > parts:
        problem = f"the layers cannot fill its two chunks on each of {stages} stages"
        raise SettingError("schedule", f"{problem}; use a parallel.pp of {parts // 2} or fewer")
    if keys.blocking_sends and schedule.model_chunks > 1:
        raise SettingError("blocking_sends", "an interleaved pipeline's sends run beside its compute; remove it")
    return schedule


def _overlaps_experts(keys: LlmKeys, degrees: Degrees) -> bool:
    if isinstance(keys.overlap, tuple):
        return "ep" in keys.overlap and degrees.ep > 1
    is_made_for_it = keys.dispatch == "deepep" or (degrees.pp > 1 and keys.schedule in ("dualpipe", "dualpipev"))
    return keys.overlap and is_made_for_it and degrees.ep > 1


def _dispatch_value_bytes(keys: LlmKeys, value_bytes: int) -> float:
    dtype = keys.dispatch_dtype or ("fp8" if keys.dispatch == "deepep" else None)
    if dtype is None:
        return value_bytes
    return _DTYPE_BYTES[dtype] + (_FP8_SCALES if dtype == "fp8" else 0)


def _beside_experts(cluster: Cluster) -> float:
    """The kernels that move tokens keep some of a real GPU's SMs."""
    if cluster.gpu is None:
        return 1.0
    sms = _SMS[cluster.gpu.compute_capability]
    return sms / (sms - deepep.SMS)


def _check_experts(keys: LlmKeys, batch: Batch) -> None:
    model = keys.model
    limit = model.family.group_limit
    if batch.etp != batch.tp and batch.tp > 1 and not batch.sequence_parallel:
        problem = "experts that are split in their own way need each tensor rank to have its own tokens"
        raise SettingError(("parallel", "etp"), f"{problem}; set sequence_parallel: true")
    if keys.dispatch == "deepep" and limit:
        can_be_picked = model.experts // limit.groups * limit.picked
        if model.experts % limit.groups or can_be_picked < (model.num_experts_per_tok or 1):
            problem = f"{limit.picked} of {limit.groups} equal groups cannot hold a token's experts, of {model.experts}"
            raise SettingError(("model", "n_group"), f"{problem}; correct n_group and topk_group")


def compute_times(keys: LlmKeys, given: GpuSettings | None, cluster: Cluster, batch: Batch) -> ComputeTimes:
    """By kernel if there is a stack, unless the user gave figures of their own for the GPU or the layers."""
    profile = given.profile if given else cluster.gpu
    by_kernel = None
    stack = _stack(keys)
    if profile and stack:
        by_kernel = KernelModel(
            shape=keys.model,
            gpu=profile,
            stack=stack,
            batch=batch,
            dtype=keys.dtype,
            flash_attention=_flash_attention(keys),
            gpus=cluster.ranks,
        ).times()
    if keys.layer_times:
        measured = by_table(keys.model, keys.layer_times, batch)
        return measured._replace(optimizer_s=by_kernel.optimizer_s) if by_kernel and cluster.gpu else measured
    if by_kernel:
        return by_kernel
    if not (gpu := given or (profile and GpuSettings(peak_tflops=profile.peak_tflops))):
        raise SettingError("gpu", "missing; name one here or in the fabric, like gpu: h100")
    return by_flops(keys.model, gpu, batch)


def configured(keys: LlmKeys, cluster: Cluster, merged: bool | None) -> TrainingConfig:
    degrees = keys.degrees(cluster.ranks)
    stack = _stack(keys)
    _check(keys, degrees)
    placement = Placement(degrees, whole_order(keys.placement, degrees.is_megatrons), cluster)
    split = degrees.tp > 1 and keys.splits_sequences
    batch = Batch(keys.micro_batch, keys.sequence, degrees.tp, degrees.cp, degrees.ep, degrees.etp, split)
    _check_experts(keys, batch)
    overlaps_experts = _overlaps_experts(keys, degrees)
    # A real stack keeps only its matmuls in fp8.
    value_bytes = max(_DTYPE_BYTES[keys.dtype], 2 if stack else 1)
    slices = bool(stack and stack.scatter_gather) if keys.scatter_gather is None else keys.scatter_gather
    gradient_bytes = _DTYPE_BYTES[_gradient_dtype(keys)]
    return TrainingConfig(
        shape=keys.model,
        times=compute_times(keys, keys.gpus[0], cluster, batch),
        stack=stack,
        placement=placement,
        batch=batch,
        micro_batches=_micro_batches(keys, degrees),
        schedule=_schedule(keys, degrees.pp, overlaps_experts),
        recompute=keys.recompute,
        flash_attention=_flash_attention(keys),
        zero=_zero(keys),
        shard_group=keys.shard_group,
        reshard=_zero(keys) == 3 and (degrees.pp == 1 if keys.reshard is None else keys.reshard),
        overlap=keys.overlap if isinstance(keys.overlap, bool) else "dp" in keys.overlap,
        tensor_overlap=_tensor_overlap(keys),
        merged=_may_merge(keys, placement, cluster) if merged is None else merged,
        scatter_gather=(split or slices) and degrees.tp > 1,
        sends=_sends(keys),
        expert_loads=ExpertLoads.of(keys.skew, degrees.ep, cluster.seed),
        dispatch=keys.dispatch,
        dispatch_value_bytes=_dispatch_value_bytes(keys, value_bytes),
        overlaps_experts=overlaps_experts,
        beside_experts=_beside_experts(cluster),
        is_on_real_gpus=cluster.gpu is not None,
        value_bytes=value_bytes,
        gradient_bytes=gradient_bytes,
        buckets=keys.buckets,
        bucket_parameters=keys.bucket_size and max(keys.bucket_size // gradient_bytes, 1),
        sync_every=keys.sync_every,
        algorithm=keys.algorithm,
        tuning=keys.tuning([keys.algorithm]),
        scale_up_byte_s=8 / (cluster.gpu.scale_up_rate * cluster.gpu.scale_up_efficiency) if cluster.gpu else 0.0,
    )


def check_size(keys: LlmKeys, config: TrainingConfig) -> None:
    replicas = replica_groups(config, 0, "dense").largest if keys.shard_group else 0
    if keys.shard_group and replicas % keys.shard_group:
        raise SettingError(
            "shard_group", f"it must divide the {replicas} ranks that hold the same parameters; correct it"
        )
    passes = config.micro_batches * keys.model.num_hidden_layers
    most = _MAX_LAYER_PASSES
    if config.merged and config.expert_loads is None and not (config.reshard or config.zero == 2):
        passes = config.micro_batches * config.schedule.positions(config.stages)
        most = _MAX_MERGED_PASSES
    if passes > most and (config.placement.degrees.replicas < config.placement.ranks or config.zero > 1):
        problem = f"with the layers, this makes over {most:,} passes; use fewer and larger ones"
        raise SettingError("global_batch" if keys.global_batch else "micro_batches", problem)


def _layers_switch_circuits(placement: Placement, cluster: Cluster) -> bool:
    """Whether collectives inside layers cross circuits. Merging those would hide their switchings."""
    groups = (group for kind in ("tp", "etp", "cp", "ep") for group in placement.groups(0, kind).members)
    return cluster.circuits and any(len({cluster.server_of[rank] for rank in group}) > 1 for group in groups)
