"""Scenarios for the benchmarks and tests of folding, search and unequal clusters."""

from stepwire.workloads.transformer.presets import MODELS
from tests.support.closed_forms import NIC

SCALE_UP = {"rate": "3600 Gb/s", "delay": "500 ns"}
SLOW_NIC = {"rate": "100 Gb/s", "delay": "1 us"}


def servers(kind, count, gpus=4, **more):
    return {"kind": kind, "servers": count, "gpus_per_server": gpus, "nic": SLOW_NIC, "scale_up": SCALE_UP} | more


def h100s(gpus, kind="rail", **more):
    return {"kind": kind, "gpu": "h100", "servers": gpus // 8, "gpus_per_server": 8, "nic": NIC} | more


def two_sites(site, **long_haul):
    long_haul = long_haul or {"distance": "100 km", "transceiver": "800ZR", "wavelengths": 16}
    return {"kind": "sites", "sites": 2, "site": site, "long_haul": long_haul}


def four_layers(model="llama-3.1-8b", **more):
    """Few layers, so that the network is much of the iteration and the whole job can be emulated."""
    return {"kind": "llm", "model": MODELS[model] | {"num_hidden_layers": 4}, "buckets": 2} | more


_ALL_REDUCE = {"kind": "collective", "op": "all_reduce", "size": "1 GiB"}
_FAR = {"distance": "200 km", "rate": "400 Gb/s"}
_3D = four_layers(parallel={"tp": 4, "pp": 2, "dp": 4}, micro_batches=2)
FOLDED = {
    "rails, a ring with 20 us links": {
        "fabric": servers("rail", 32, 1, nic={"rate": "400 Gb/s", "delay": "20 us"}),
        "workload": _ALL_REDUCE | {"size": "64 MiB"},
    },
    "rails, tp 4 x pp 2 x dp 8": {
        "fabric": servers("rail", 16),
        "workload": four_layers(parallel={"tp": 4, "pp": 2, "dp": 8}, micro_batches=2),
    },
    "rails of H100s, NCCL, ZeRO 1": {"fabric": h100s(16), "workload": four_layers(zero=1)},
    "Clos of 3 tiers, 3:1": {
        "fabric": servers("clos", 8, tiers=3, radix=16, oversubscription=3, servers_per_leaf=2, leaves_per_pod=2),
        "workload": _3D,
    },
    "rail-optimised Clos, 4:1": {
        "fabric": servers("clos", 16, 2, radix=8, oversubscription=4, rail_optimised=True, servers_per_leaf=4),
        "workload": four_layers(parallel={"tp": 2, "pp": 2, "dp": 8}, micro_batches=2),
    },
    "Clos of 2 tiers, 4:1, MoE": {
        "fabric": servers("clos", 8, radix=10, oversubscription=4),
        "workload": four_layers("mixtral-8x7b", parallel={"ep": 4, "dp": 8}, zero=1),
    },
    "rail-optimised Clos, hierarchical": {
        "fabric": servers("clos", 8, radix=8, rail_optimised=True),
        "workload": _ALL_REDUCE | {"algorithm": "hierarchical", "chunks": 4},
    },
    "circuits, 5 ms": {"fabric": servers("ocs", 8, ocs={"switch_time": "5 ms"}), "workload": _3D},
    "two sites, dp across": {
        "fabric": two_sites(servers("rail", 4), **_FAR),
        "workload": four_layers(parallel={"tp": 4, "dp": 8}),
    },
    "two sites, pp across": {"fabric": two_sites(servers("rail", 4), **_FAR), "workload": _3D},
    "MoE, ep 8 x dp 4": {
        "fabric": servers("rail", 8),
        "workload": four_layers("mixtral-8x7b", parallel={"ep": 8, "dp": 4}),
    },
    "MoE with a hot expert": {
        "fabric": servers("rail", 8),
        "workload": four_layers("mixtral-8x7b", parallel={"ep": 4, "dp": 8}, skew=1.5),
    },
    "a straggler": {
        "fabric": servers("rail", 8),
        "workload": four_layers(parallel={"tp": 2, "dp": 16}),
        "events": [{"kind": "slow-rank", "rank": 9, "factor": 3}],
    },
}

LLAMA_70B = {
    "fabric": two_sites(h100s(256)),
    "workload": {
        "kind": "llm",
        "model": "llama-3.1-70b",
        "parallel": {"tp": 8, "pp": 4, "dp": 16},
        "placement": ["tp", "pp", "dp"],
        "global_batch": 512,
        "zero": 1,
    },
}


def llama_405b(fabric, gpus, **more):
    """As in the Llama 3 report: tp 8, pp 16, and 16 sequences of 8,192 tokens for each replica."""
    layout = {"parallel": {"tp": 8, "pp": 16, "dp": gpus // 128}, "micro_batches": 16, "sequence": 8192, "zero": 1}
    return {"fabric": fabric, "workload": {"kind": "llm", "model": "llama-3.1-405b", **layout, **more}}


def _gpt(layers, hidden):
    """A layer has 12 h² + 13 h parameters, and the rest are almost none."""
    return {"model_type": "gpt2", "n_layer": layers, "n_embd": hidden, "n_head": 2, "vocab_size": 2, "n_positions": 1}


_PAIR = {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": {"rate": "400 Gb/s", "delay": "1 us"}}
_HIDDEN = 6454  # which gives a layer 499.9 million parameters


def dynatrain(**more):
    """Two equal layers hold a billion parameters, and two GPUs change from pp 2 to tp 2."""
    workload = {"kind": "llm", "model": _gpt(2, _HIDDEN), "parallel": {"pp": 2}, "switch_to": {"tp": 2} | more}
    return {"fabric": _PAIR, "workload": workload}


def unequal(**batch):
    """Two replicas take 10 and 30 ms for a micro-batch, and then all-reduce 1 GB."""
    flops = 3 * 2 * 12 * _HIDDEN**2  # for one token, forward and backward
    gpus = [{"peak_tflops": flops / time_s / 1e12, "utilisation": 1, "backward_ratio": 2} for time_s in (0.01, 0.03)]
    workload = {"kind": "llm", "model": _gpt(1, _HIDDEN), "gpu": gpus, "sequence": 1, "overlap": False, "buckets": 1}
    return {"fabric": _PAIR, "workload": workload | batch}


CHANGING = {
    "DynaTrain, pp 2 to tp 2": (dynatrain(), 0.060),
    "the same, with the weights": (dynatrain(weights=True), 0.070),
    "unequal GPUs, 4:4": (unequal(micro_batches=4), 0.140),
    "shared out to suit": (unequal(global_batch=8), 0.080),
    "7:1": (unequal(micro_batches=[7, 1]), 0.090),
}
