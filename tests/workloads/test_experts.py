"""Mixtures of experts: Megatron's groups, DeepEP's bytes and rates, skew, and experts across circuits."""

from collections import Counter
from math import comb

import pytest

import stepwire
from stepwire.testbed.scenario import budgets
from stepwire.workloads.actions.expansion import sent_messages
from tests.support import published
from tests.support.expert_cases import (
    DEEPSEEK,
    DEEPSEEK_STEP_S,
    deepep_rates,
    megatron_layouts,
    on_circuits,
    own_groups,
)
from tests.support.fabrics import rail
from tests.support.real_gpus import best_s, job, servers

TOKENS = 256
WIDTH = 1024
SMALL = {
    "model_type": "mixtral",
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 64,
    "num_local_experts": 16,
    "num_experts_per_tok": 4,
}


def dispatched(fabric, model=SMALL, name="forward: dispatch", **keys):
    """The bytes from each rank to each in the forward pass."""
    plan = stepwire.load(job(fabric, model, sequence=TOKENS, merge=False, **keys)).plan
    sizes = Counter()
    for task, src, message in sent_messages(plan):
        sizes[src, message.peer] += message.size_bytes * plan.tasks[task].name.startswith(name)
    return +sizes


def test_ranks_are_grouped_as_megatron_groups_them():
    layouts = megatron_layouts()
    assert len(layouts) == 50
    assert [layout["parallel"] for layout in layouts if own_groups(layout) != layout["groups"]] == []


def test_experts_stay_in_a_server_beside_context_parallelism():
    pairs = dispatched(servers(2), parallel={"cp": 2, "ep": 8})
    assert len(pairs) == 2 * 8 * 7 and all(src // 8 == dst // 8 for src, dst in pairs)


def test_with_whole_experts_each_tensor_rank_dispatches_its_own_tokens():
    sizes = dispatched(servers(1), parallel={"tp": 4, "ep": 8, "etp": 1})
    assert len(sizes) == 8 * 7 and set(sizes.values()) == {TOKENS // 4 * 4 * WIDTH * 2 // 8}


def test_deepep_sends_a_token_once_to_each_server_on_its_own_rail():
    sizes = dispatched(rail(4, 2), parallel={"ep": 8}, dispatch="deepep")
    in_fp8 = TOKENS * WIDTH * (1 + 4 / 128)
    assert {dst for src, dst in sizes if src == 0} == {1, 2, 4, 6}
    # A token misses a server if its four experts are all among the other twelve, and a GPU if among fourteen.
    assert sizes[0, 2] == pytest.approx(in_fp8 * (1 - comb(12, 4) / comb(16, 4)), rel=0.01)
    assert sizes[0, 1] == pytest.approx(in_fp8 * 4 * (1 - comb(14, 4) / comb(16, 4)), rel=0.01)


def test_routing_that_is_limited_to_one_group_reaches_one_server():
    limited = SMALL | {"model_type": "glm4_moe", "first_k_dense_replace": 0, "n_group": 4, "topk_group": 1}
    sizes = dispatched(rail(4), limited, parallel={"ep": 4}, dispatch="deepep", dispatch_dtype="bf16")
    assert list(sizes.values()) == pytest.approx([TOKENS * WIDTH * 2 / 4] * 12, rel=0.01)


def test_a_matrix_of_loads_sets_each_pairs_bytes_and_the_combine_returns_them():
    keys = {"parallel": {"ep": 2}, "skew": [[1, 3], [1, 1]]}
    whole = TOKENS * 4 * WIDTH * 2
    assert dispatched(rail(2), **keys) == {(0, 1): whole * 3 // 4, (1, 0): whole // 2}
    assert dispatched(rail(2), name="forward: combine", **keys) == {(1, 0): whole * 3 // 4, (0, 1): whole // 2}


@pytest.mark.parametrize("row", published.rows("deepep")[:3], ids=lambda row: str(row["gpus"]))
def test_deepep_has_its_published_rates(row):
    assert deepep_rates(row["gpus"]) == pytest.approx([row["dispatch_gb_s"], row["combine_gb_s"]], rel=0.15)


def test_paired_passes_take_the_longer_of_their_compute_and_their_expert_traffic():
    def added_by_a_pair_s(rate, overlap):
        keys = {"parallel": {"ep": 2}, "sequence": TOKENS, "layer_times": {"forward_ms": 1, "backward_ms": 2}}
        fabric = rail(2) | {"nic": {"rate": rate, "delay": "0 s"}}
        scenario = job(fabric, SMALL | {"vocab_size": 1}, overlap=overlap, merge=False, **keys)
        return best_s(scenario, {"workload.micro_batches": 5}) - best_s(scenario, {"workload.micro_batches": 4})

    bits = 8 * 4 * TOKENS * 4 * WIDTH * 2 / 2  # four exchanges, in each of which half of the copies leave
    assert added_by_a_pair_s("40 Gb/s", []) == pytest.approx(0.003 + bits / 40e9, rel=0.005)
    assert added_by_a_pair_s("40 Gb/s", ["ep"]) == pytest.approx(0.003, rel=0.005)
    assert added_by_a_pair_s("4 Gb/s", ["ep"]) == pytest.approx(bits / 4e9, rel=0.005)


@pytest.mark.slow
def test_deepseek_v3_takes_about_the_step_that_its_report_implies():
    assert best_s(DEEPSEEK) == pytest.approx(DEEPSEEK_STEP_S, rel=0.2)


@pytest.mark.parametrize("dispatch", ["all-to-all", "deepep"])
@pytest.mark.parametrize("policy", ["on-demand", "provisioned", "static", "stable", "bma"])
def test_a_large_job_on_circuits_is_folded_to_one_rail_with_the_same_time(monkeypatch, policy, dispatch):
    keys = {"parallel": {"ep": 8}, "dispatch": dispatch, "buckets": 1, "sequence": 16_384}
    scenario = job(on_circuits(4, policy, "100 us", each=2), SMALL, **keys) | {"iterations": 1}
    whole_s = best_s(scenario)
    monkeypatch.setattr(budgets, "QUICK_CIRCUIT_PAIRS", 10)
    monkeypatch.setattr(budgets, "CHECKED_MESSAGES", 10)
    summary = stepwire.predict(scenario).summary
    assert summary["folded"]["ranks"] == 4
    assert summary["best"]["iteration_time_s"] == pytest.approx(whole_s, rel=0.03)


def test_a_job_on_circuits_that_is_too_large_unfolded_names_its_key():
    scenario = job(on_circuits(32, "on-demand"), "qwen3-235b-a22b", parallel={"pp": 8, "ep": 32}, global_batch=512)
    with pytest.raises(stepwire.InputError, match=r" fabric\.servers: .*2,000,000 pairs"):
        stepwire.load(scenario | {"fold": False})
