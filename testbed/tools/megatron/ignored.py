"""Which of the arguments that an import did not use could change a step's time."""

import re

from stepwire.testbed.tools.megatron.arguments import Arguments

# A script names few flags, so all are listed but these: the launcher's, and those for data, learning, files and logs.
_HARMLESS = re.compile(
    r"(^|_)(lr|adam|init|seed|decay|warmup|loss_scale|loss_scaling|hysteresis|clip|dropout|coeff|epsilon|eps)(_|$)"
    r"|(^|_)(log|logging|logger|tensorboard|wandb|timing|eval|exit|save|load|ckpt|finetune|checkpoint_args)(_|$)"
    r"|(^|_)(data|dataloader|tokenizer|tiktoken|vocab|merge|mmap|workers|split|eod|samples|iters|tokens)(_|$)"
    r"|^(rotary|rope|mscale|yarn|use_rope|use_rotary|position_embedding|no_position|max_position|original_max)"
    r"|^(master|node|nnodes|nproc|ntasks|rdzv|container|mpi|output|error|job|standalone|tee|max_restarts|gpus|gres)"
    r"|^(distributed_(backend|timeout)|use_mcore|normalization|apply_layernorm|disable_bias|enable_experimental)"
    r"|^moe_(router_(load|pre|score|topk_scaling|bias|enable|dtype|force_load)|grouped_gemm|per_layer_logging)"
    r"|^(fp8_(amax|margin|interval)|calculate_per_token|no_check|trust_remote|manual_gc|attention_softmax)"
)
# A log lists every argument, so these are listed where they differ from their defaults.
_USUAL = {
    **dict.fromkeys(("masked_softmax_fusion", "bias_dropout_fusion", "gradient_accumulation_fusion"), "True"),
    **dict.fromkeys(("num_distributed_optimizer_instances", "gtp_weight_remat_size"), "1"),
    "optimizer": "adam",
    "empty_unused_memory_level": "0",
    "cuda_graph_impl": "none",
    "cp_comm_type": "['p2p']",
}
_USUALLY_OFF = re.compile(
    r"(mtp_num_layers|window_size|no_rope_freq|fp4|fp8_param_gather|first_last_layers_bf16|rampup_batch_size"
    r"|step_batch_size_schedule|recompute_(modules|method|num_layers)|distribute_saved_activations|deterministic_mode"
    r"|moe_(layer_recompute|shared_expert_overlap|expert_capacity_factor|latent_size|deepep_num_sms|permute_fusion)"
    r"|(optimizer_cpu|cpu|fine_grained_activation)_offload(ing)?|(enable|external)_cuda_graph|nccl_ub|use_sharp"
    r"|hierarchical_context_parallel_sizes|hybrid_context_parallel|delay_wgrad_compute|defer_embedding_wgrad_compute"
    r"|microbatch_group_size_per_vp_stage|nccl_communicator_config_path|use_precision_aware_optimizer|profile"
    r"|experimental_attention_variant|attention_output_gate|cross_entropy_loss_fusion|variable_seq_lengths"
    r"|reset_attention_mask|overlap_param_gather_with_optimizer_step|use_ring_exchange_p2p)"
)
_HARMLESS_VARIABLES = re.compile(r"NCCL_(DEBUG.*|SOCKET_(IFNAME|FAMILY)|IB_(GID_INDEX|SL|TC)|ASYNC_ERROR_HANDLING)")


def _may_matter(name: str, value: str, is_log: bool) -> bool:
    if not is_log:
        return not _HARMLESS.search(name) or _USUALLY_OFF.fullmatch(name) is not None
    if value in ("None", "[]"):
        return False
    return value != _USUAL[name] if name in _USUAL else value != "False" and _USUALLY_OFF.fullmatch(name) is not None


def ignored_arguments(arguments: Arguments) -> list[str]:
    listed = []
    for name, value in arguments.unasked():
        if _may_matter(name, value, arguments.is_log):
            is_bare = value == "True" and not arguments.is_log
            listed.append(arguments.label(name) + ("" if is_bare else f" {value[:40]}"))
    return listed


def may_change_the_time(variable: str) -> bool:
    return variable.startswith("NCCL_") and not _HARMLESS_VARIABLES.fullmatch(variable)
