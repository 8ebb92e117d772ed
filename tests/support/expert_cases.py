"""Mixtures of experts against Megatron's groups, DeepEP's rates, and DeepSeek-V3's report."""

import json
from hashlib import sha256
from pathlib import Path

import numpy as np

import stepwire
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.workloads.kinds.llm.placement import DATA
from stepwire.workloads.plan.tasks import Cluster
from tests.support.real_gpus import job, servers

# What RankGenerator gave in NVIDIA/Megatron-LM@d98e8a6, as a digest of each kind's sorted groups.
RANK_GROUPS = Path(__file__).parents[1] / "fixtures/megatron/rank_groups.jsonl"
QWEN = {"parallel": {"pp": 8, "ep": 32}, "global_batch": 512}
# Its report: 180,000 GPU-hours for 10^12 tokens, and 15,360 sequences of 4,096 tokens in a step, on 2,048 GPUs.
DEEPSEEK_STEP_S = 180_000 * 3600 / 1e12 * 15_360 * 4096 / 2048
DEEPSEEK = job(
    servers(256, gpu="h800", spines=8),
    "deepseek-v3",
    parallel={"pp": 16, "ep": 64},
    global_batch=15_360,
    schedule="dualpipe",
    dispatch="deepep",
    dtype="fp8",
    zero=1,
)
_TOKENS = 4096
_WIDTH = 7168


def megatron_layouts():
    return [json.loads(line) for line in RANK_GROUPS.read_text().splitlines()]


def own_groups(layout):
    """In the form of the stored ones."""
    gpus = layout["gpus"]
    scenario = job(servers(gpus // 8), "qwen3-235b-a22b", parallel=layout["parallel"])
    scenario["workload"]["placement"] = layout["order"].split("-")
    loaded = stepwire.load(scenario)
    workload = loaded.settings.workload
    placement = workload.config(
        Cluster([0] * gpus, [rank // 8 for rank in range(gpus)], 0, loaded.fabric.gpu), None
    ).placement
    stages = range(layout["parallel"]["pp"])
    kinds = {"dp": DATA, "dp-cp": ("cp", *DATA), "edp": ("expert data",)}
    groups = {
        name: [group for stage in stages for group in placement.groups(stage, *kinds.get(name, [name])).members]
        for name in layout["groups"]
        if name != "pp"
    }
    onward = [placement.onward(0, stage).members for stage in stages]
    groups["pp"] = [[last for _, last in pairs] for pairs in zip(*onward, strict=True)]
    return {name: sha256(json.dumps(sorted(each)).encode()).hexdigest()[:10] for name, each in groups.items()}


def _counted_copies(gpus):
    """DeepEP's tests count a token once for each server that it reaches, its own included, or within one, each GPU."""
    blocks = gpus // 8 if gpus > 8 else 8
    random = np.random.default_rng(1)
    scores = random.random((20_000, blocks, 256 // blocks))
    if gpus > 32:  # only the four servers with the best scores
        np.put_along_axis(scores, np.argsort(scores.max(axis=2))[:, :-4, None], 0, axis=1)
    eighth_best = np.sort(scores.reshape(-1, 256))[:, -8]
    return (scores.max(axis=2) >= eighth_best[:, None]).sum(axis=1).mean()


def deepep_layer(gpus):
    groups = gpus // 8
    model = {
        "model_type": "deepseek_v2",
        "hidden_size": _WIDTH,
        "intermediate_size": 18432,
        "moe_intermediate_size": 2048,
        "num_hidden_layers": 1,
        "first_k_dense_replace": 0,
        "num_attention_heads": 128,
        "vocab_size": 1,
        "n_routed_experts": 256,
        "num_experts_per_tok": 8,
        "topk_method": "group_limited_greedy",
        "n_group": groups,
        "topk_group": min(groups, 4),
    }
    settings = {"parallel": {"ep": gpus}, "sequence": _TOKENS, "dispatch": "deepep", "overlap": False, "merge": False}
    return job(servers(groups, gpu="h800"), model, **settings)


def deepep_rates(gpus):
    """In GB/s, as DeepEP counts them: of the forward pass's dispatch in FP8, and of its combine in BF16."""
    scenario = stepwire.load(deepep_layer(gpus))
    spans_s = solvers_for(scenario).simulate(scenario.plan).spans_s
    rates = []
    for name, token_bytes in (("dispatch", _WIDTH * (1 + 4 / 128)), ("combine", _WIDTH * 2)):
        legs = {index for index, task in enumerate(scenario.plan.tasks) if task.name.startswith(f"forward: {name}")}
        times_s = [time_s for (index, _), span in spans_s.items() if index in legs for time_s in span]
        rates.append(_TOKENS * _counted_copies(gpus) * token_bytes / (max(times_s) - min(times_s)) / 1e9)
    return rates


def on_circuits(count, policy, switch_time="1 ms", each=8):
    fabric = servers(count, each, kind="ocs", ocs={"switch_time": switch_time, "policy": policy})
    return fabric | ({"packet": {"rate": "100 Gb/s", "delay": "1 us"}} if "bma" in policy else {})
