"""Megatron's arguments as the keys of an `llm` workload, apart from its model."""

import re
from typing import Any

from stepwire.testbed.tools.megatron.arguments import Arguments

DEGREES = {
    "tp": "tensor_model_parallel_size",
    "cp": "context_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "ep": "expert_model_parallel_size",
}
_ZERO_STAGES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_MAX_LAYOUT = 100_000  # characters


def _parallel(arguments: Arguments) -> dict[str, int]:
    degrees = {kind: arguments.number(name) or 1 for kind, name in DEGREES.items()}
    parallel = {kind: degree for kind, degree in degrees.items() if degree > 1}
    etp = arguments.number("expert_tensor_parallel_size")
    if etp not in (None, degrees["tp"]) and arguments.is_on("num_experts"):
        parallel["etp"] = int(etp or 1)
    return parallel


def _laid_out(arguments: Arguments, stages: int) -> tuple[list[int], int]:
    """A layout such as Et*3|(tt|)*29,m|L has a t for each layer, and a bar between chunks."""
    name = "pipeline_model_parallel_layout"
    layout = (arguments.text(name) or "").replace(",", "")
    for repeated in (r"\(([^()]{1,100})\)\*(\d{1,3})", r"(.)\*(\d{1,3})"):
        layout = re.sub(repeated, lambda found: found[1] * int(found[2]), layout[:_MAX_LAYOUT])
    chunks = layout.split("|")
    if set(layout) - set("EtmL|") or len(chunks) % stages:
        raise arguments.error(name, f"must have E, t, m and L in a multiple of {stages} chunks; correct it")
    return ["".join(chunks[stage::stages]).count("t") for stage in range(stages)], len(chunks) // stages


def _split_by_numbers(arguments: Arguments, stages: int) -> tuple[list[int], int]:
    layers = arguments.needed("num_layers")
    ends = {0: "decoder_first_pipeline_num_layers", stages - 1: "decoder_last_pipeline_num_layers"}
    given = {stage: count for stage, name in ends.items() if (count := arguments.number(name, least=0)) is not None}
    for_embedding = int(arguments.is_on("account_for_embedding_in_pipeline_split"))
    for_loss = int(arguments.is_on("account_for_loss_in_pipeline_split"))
    places = layers + for_embedding + for_loss - sum(given.values())
    each = places // max(stages - len(given), 1)
    counts = [given.get(stage, each) for stage in range(stages)]
    counts[0] -= for_embedding
    counts[-1] -= for_loss
    if sum(counts) != layers:
        raise arguments.error("num_layers", f"cannot be shared evenly by {stages} pipeline stages; correct one of them")
    in_a_chunk = arguments.number("num_layers_per_virtual_pipeline_stage")
    chunks = arguments.number("num_virtual_stages_per_pipeline_rank")
    chunks = arguments.number("virtual_pipeline_model_parallel_size") or chunks
    return counts, chunks or (each // in_a_chunk if in_a_chunk else 1)


def _pipeline(arguments: Arguments) -> dict[str, Any]:
    stages = arguments.number(DEGREES["pp"]) or 1
    if stages > arguments.needed("num_layers") + 2:
        raise arguments.error(DEGREES["pp"], "is more than the layers can fill; correct it")
    if stages == 1:
        return {}
    split = _laid_out if arguments.is_on("pipeline_model_parallel_layout") else _split_by_numbers
    layers, chunks = split(arguments, stages)
    keys: dict[str, Any] = {"layers": layers, "virtual_stages": chunks}
    if chunks > 1 and arguments.peek("overlap_p2p_comm") != "False":
        arguments.text("overlap_p2p_comm")
    if arguments.is_on("enable_zero_bubble"):  # in the fork of the schedule's authors
        is_v = arguments.is_on("zero_bubble_v_schedule")
        keys |= {"schedule": "zbv" if is_v else "zero-bubble", "virtual_stages": 1}
    if arguments.is_on("use_tp_pp_dp_mapping"):
        keys["placement"] = ["tp", "cp", "ep", "pp", "dp"]
    return keys


def _recompute(arguments: Arguments) -> str:
    granularity = arguments.text("recompute_granularity")
    if arguments.text("recompute_modules") not in (None, "core_attn", "['core_attn']"):
        arguments.not_used("recompute_modules")
    if arguments.peek("recompute_method") != "block":  # which recomputes only some of a stage's layers
        arguments.text("recompute_method")
        arguments.text("recompute_num_layers")
    if arguments.is_on("checkpoint_activations") or granularity == "full":
        return "full"
    return "selective" if arguments.is_on("recompute_activations") or granularity == "selective" else "none"


def _has_flash_attention(arguments: Arguments) -> bool:
    backend = arguments.text("attention_backend") or ""
    is_old = arguments.is_log and "transformer_impl" not in arguments
    is_local = arguments.text("transformer_impl") == "local" or is_old
    return arguments.is_on("use_flash_attn") or not (is_local or backend.endswith(("unfused", "local")))


def _zero(arguments: Arguments) -> int:
    strategy = arguments.text("data_parallel_sharding_strategy")
    is_distributed = arguments.is_on("use_distributed_optimizer")
    if arguments.is_on("use_megatron_fsdp") | arguments.is_on("use_custom_fsdp"):
        return _ZERO_STAGES.get(strategy or "", 3)
    if arguments.is_on("use_torch_fsdp2"):
        return 3
    of_deepspeed = arguments.number("zero_stage", least=0) if arguments.is_on("deepspeed") else None
    return of_deepspeed or int(is_distributed)


def _overlap(arguments: Arguments, zero: int, notes: list[str]) -> list[str]:
    reduces = arguments.is_on("overlap_grad_reduce") or zero == 3
    if arguments.is_on("overlap_param_gather") != reduces and zero in (1, 2):
        notes.append(f"Assumed: the parameters' all-gather overlaps as {arguments.label('overlap_grad_reduce')} says.")
    hidden = {
        "dp": reduces,
        "tp": arguments.is_on("tp_comm_overlap"),
        "ep": arguments.is_on("overlap_moe_expert_parallel_comm"),
    }
    return [kind for kind, is_hidden in hidden.items() if is_hidden]


def _precision(arguments: Arguments) -> tuple[str, str]:
    """Of the matmuls, and of the gradients as they are sent."""
    dtype = next((name for name in ("bf16", "fp16") if arguments.is_on(name)), "fp32")
    in_fp32 = arguments.is_on("accumulate_allreduce_grads_in_fp32")
    if dtype == "bf16" and not (arguments.is_log and "accumulate_allreduce_grads_in_fp32" in arguments):
        in_fp32 = not arguments.is_on("grad_reduce_in_bf16")
    if (arguments.text("megatron_fsdp_grad_comm_dtype") or "").endswith(("bf16", "bfloat16")):
        in_fp32 = False
    return "fp8" if arguments.is_on("fp8") else dtype, "fp32" if in_fp32 else dtype


def _dispatch(arguments: Arguments, notes: list[str]) -> dict[str, str]:
    if (arguments.number(DEGREES["ep"]) or 1) == 1:
        return {}
    dispatcher = arguments.text("moe_token_dispatcher_type") or "allgather"
    if dispatcher == "allgather":
        notes.append("Assumed: tokens reach their experts by all-to-all. This job's dispatcher gathers all of them.")
    if dispatcher != "flex":
        return {"dispatch": "all-to-all"}
    arguments.text("moe_enable_deepep")
    if (backend := arguments.text("moe_flex_dispatcher_backend")) not in (None, "deepep"):
        notes.append(f"Assumed: {backend} moves tokens as DeepEP does.")
    return {"dispatch": "deepep", "dispatch_dtype": "bf16"}


def settings_of(arguments: Arguments, notes: list[str]) -> dict[str, Any]:
    """The keys that say how the job is run, whatever its degrees and its batch."""
    zero = _zero(arguments)
    dtype, gradient_dtype = _precision(arguments)
    keys = {
        **_pipeline(arguments),
        "recompute": _recompute(arguments),
        "sequence_parallel": arguments.is_on("sequence_parallel"),
        "flash_attention": _has_flash_attention(arguments),
        "zero": zero,
        "overlap": _overlap(arguments, zero, notes),
        "dtype": dtype,
        "gradient_dtype": gradient_dtype,
        **_dispatch(arguments, notes),
    }
    if zero < 3 and (buckets := arguments.number("ddp_num_buckets")):
        keys["buckets"] = buckets
    elif zero < 3 and (parameters := arguments.number("ddp_bucket_size")):
        keys["bucket_size"] = f"{parameters * (4 if gradient_dtype == 'fp32' else 2)} B"
    return keys


def job_of(arguments: Arguments, notes: list[str]) -> dict[str, Any]:
    keys = {
        "parallel": _parallel(arguments),
        "sequence": arguments.number("seq_length") or arguments.needed("encoder_seq_length"),
        "micro_batch": arguments.needed("micro_batch_size"),
    }
    if global_batch := arguments.number("global_batch_size"):
        keys["global_batch"] = global_batch
    return keys | settings_of(arguments, notes)
