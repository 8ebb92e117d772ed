"""The keys that few users set, added at random to a generated scenario. `scenario_generator` draws the usual ones."""

_BY_FABRIC = {
    "rail": {"pxn": (True, False)},
    "railx": {"rails": (2, 6), "failed": ([0], [1])},
    "clos": {"core_oversubscription": (2,), "leaves_per_pod": (1, 2), "pxn": (True, False)},
}
_PRICES = {
    f"{part}_{unit}": (10, 2000) for part in ("nic", "amplifier", "coherent_transceiver") for unit in ("usd", "watts")
}
_ROCE = {
    "ack_every": (1, 64),
    "acks_skip_pauses": (False,),
    "dynamic_threshold": (0.05, 0.5),
    "header": ("48 B",),
    "headroom": ("2 MB",),
    "nack_interval": ("100 us",),
    "window_follows_rate": (True,),
}
_DCQCN = {
    "gain": (0.0625,),
    "alpha_period": ("55 us",),
    "decrease_period": ("50 us",),
    "clamp_target": (True,),
    "increase_period": ("55 us",),
    "fast_recovery": (5,),
    "additive": ("50 Mb/s",),
    "hyper": ("500 Mb/s",),
    "min_rate": ("5 Gb/s",),
    "cnp_interval": ("4 us",),
}
_NCCL = {
    "buffsize": ("256 KiB", "32 MiB"),
    "p2p_net_chunksize": ("16 KiB", "512 KiB"),
    "min_nchannels": (8,),
    "max_nchannels": (1, 4),
    "nchannels_per_net_peer": (1, 4),
    "nvls_enable": (0,),
    "algo": ("ring", "tree,ring", "^ring"),
    "proto": ("simple", "ll128"),
    "ib_timeout": (10, 14),
}
_EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}
_LATENT = {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
_FAMILIES = (
    {"model_type": "qwen3_moe", "moe_intermediate_size": 1536, "decoder_sparse_step": 1, "mlp_only_layers": [0]},
    {"model_type": "deepseek_v3", "moe_intermediate_size": 2048, "first_k_dense_replace": 1, "n_shared_experts": 1}
    | _LATENT,
    {
        "model_type": "llama4_text",
        "intermediate_size_mlp": 16384,
        "interleave_moe_layer_step": 2,
        "attention_chunk_size": 2048,
    },
    {"model_type": "llama4_text", "intermediate_size_mlp": 16384, "moe_layers": [1, 3]},
    {"model_type": "gpt_oss", "sliding_window": 128, "head_dim": 64},
    {"model_type": "qwen2_moe", "shared_expert_intermediate_size": 2048, "qkv_bias": False},
    {"model_type": "glm4_moe", "n_group": 2, "topk_group": 1, "use_qk_norm": True},
)


def _some(random, choices, share=0.15):
    return {key: random.choice(values) for key, values in choices.items() if random.random() < share}


def _of_the_fabric(random, fabric):
    fabric |= _some(random, _BY_FABRIC.get(fabric["kind"], {}))
    if "bma" in fabric.get("ocs", {}).get("policy", ""):
        fabric["ocs"] |= _some(random, {"request": ("1 MB", "50 MB")}, 0.4)
    if fabric.get("routing") == "mixed":
        fabric["ocs"] |= _some(random, {"circuit_weight": (0.2, 1), "max_changes": (1, 2)}, 0.4)


def _of_a_model(random, workload):
    if random.random() < 0.25:
        workload["model"] = workload["model"] | _EXPERTS | random.choice(_FAMILIES)
    if "stack" in workload:
        workload |= _some(random, {"flash_attention": (True, False), "sequence_parallel": (True, False)}, 0.3)
    if workload["parallel"]["sharded"]:
        workload |= _some(random, {"shard_group": (2,)}, 0.5)
    if "switch_to" in workload:
        workload["switch_to"] |= _some(random, {"weights": (True,)}, 0.5)


def _of_experts_and_schedules(random, workload):
    parallel = workload["parallel"]
    stages = parallel.get("pp", 1)
    if parallel.get("ep", 1) > 1:
        loads = [random.randint(1, 3) for _ in range(parallel["ep"])]
        workload |= _some(random, {"dispatch": ("deepep",)}, 0.5)
        workload |= _some(random, {"skew": (1.5, loads), "dispatch_dtype": ("fp8", "bf16"), "overlap": (["ep"],)}, 0.25)
        if parallel.get("tp", 1) > 1 and random.random() < 0.5:
            parallel["etp"] = 1
            workload["sequence_parallel"] = True
    if stages > 1 and "micro_batches" in workload and random.random() < 0.6:
        workload["schedule"] = random.choice(
            ("zero-bubble", "dualpipe", *(("zbv", "dualpipev") if stages == 2 else ()))
        )
        for key in ("virtual_stages", "blocking_sends"):
            workload.pop(key, None)
        if "dualpipe" in workload["schedule"]:
            workload["micro_batches"] = 2 * stages


def _of_real_gpus(random, scenario, servers):
    """Small buffers hold back even a short link, which the generated fabrics mostly have."""
    interconnects = ("roce", "efa", "slingshot", *(() if "transport" in scenario else ("sockets", "sockets")))
    servers |= _some(random, {"interconnect": interconnects}, 0.25)
    if nccl := _some(random, _NCCL, 0.1) if random.random() < 0.85 else "tuned":
        scenario["nccl"] = nccl


def add_rarer_keys(random, scenario):
    fabric = scenario["fabric"]
    workload = scenario.get("workload", {})
    transport = scenario.get("transport")
    _of_the_fabric(random, fabric.get("site", fabric))
    if prices := _some(random, _PRICES, 0.02):
        fabric["prices"] = prices
    for part in workload.get("steps", [workload]):
        if part.get("algorithm") == "channel-ring":
            part |= _some(random, {"channels": (1, 2)}, 0.6)
    if workload.get("kind") == "llm":
        _of_a_model(random, workload)
    if transport and transport["kind"] == "roce":
        transport |= _some(random, _ROCE, 0.1)
        if "congestion_control" not in transport and random.random() < 0.3:
            transport["dcqcn"] = _some(random, _DCQCN, 0.4)
    # Only large runs choose these for themselves, and generated ones are small.
    if not (transport or "events" in scenario or "background" in scenario or "ocs" in fabric.get("site", fabric)):
        scenario["scale"] = _some(random, {"cut_through": (True,)}, 0.5) | _some(random, {"split": (2, 4)})
    if workload.get("kind") == "llm" and workload.get("virtual_stages", 1) == 1:
        workload |= _some(random, {"blocking_sends": (True, False)}, 0.3)
    servers = fabric.get("site", fabric)
    if "gpu" in servers:
        _of_real_gpus(random, scenario, servers)
    if workload.get("kind") == "llm" and "switch_to" not in workload:
        _of_experts_and_schedules(random, workload)
