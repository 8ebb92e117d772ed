"""Training as real stacks run it: models' sizes, each kind of parallelism's traffic, schedules, kernels and memory."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.gpus import GpuProfile
from stepwire.notices import notes_in
from stepwire.workloads.transformer.kernels import KernelModel
from tests.support import published
from tests.support.real_gpus import best_s, job, servers

# Biases and norms apart, a layer has 12 x 1024² parameters.
GPT = {"model_type": "gpt2", "hidden_size": 1024, "num_hidden_layers": 8, "num_attention_heads": 16, "vocab_size": 1024}
GPT_PARAMETERS = 8 * (12 * 1024**2 + 13 * 1024) + (1024 + 1024 + 2) * 1024
ACTIVATION = 4096 * 1024 * 2
FREE_LINKS = {"rate": "100 Pb/s", "delay": "0 s"}


def plan_of(ranks, model=GPT, **more):
    """With 16-bit gradients, which the papers' formulas assume."""
    return stepwire.load(job(servers(1, ranks), model, gradient_dtype="bf16", **more)).plan


def traffic(plan, parallelism, rank=0):
    """The bytes of one rank's buffers, by operation."""
    sizes = Counter()
    for task in plan.collectives:
        if task.parallelism == parallelism and rank in task.groups.place:
            sizes[task.op] += task.size_bytes
    return dict(sizes)


def textbook_job(ranks, model=GPT, **more):
    fabric = {"kind": "rail", "servers": ranks, "gpus_per_server": 1, "nic": FREE_LINKS}
    return job(fabric, model, gpu={"peak_tflops": 1, "utilisation": 1, "backward_ratio": 2}, **more)


# As Hugging Face transformers builds each on the meta device. Llama 4 is its text model.
@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("llama-3.1-405b", 405_853_388_800),
        ("deepseek-v3", 671_026_404_352),
        ("qwen3-8b", 8_190_735_360),
        ("qwen3-32b", 32_762_123_264),
        ("qwen3-30b-a3b", 30_532_122_624),
        ("qwen3-235b-a22b", 235_093_634_560),
        ("llama-4-scout", 107_769_861_120),
        ("llama-4-maverick", 400_711_848_960),
        ("gpt-oss-20b", 20_914_757_184),
        ("gpt-oss-120b", 116_829_156_672),
    ],
)
def test_parameter_counts_are_exact_and_survive_storing(model, parameters):
    scenario = stepwire.load(job(servers(1, 1), model))
    assert scenario.plan.parameters == stepwire.load(scenario).plan.parameters == parameters


def test_a_config_is_read_with_its_familys_own_keys(tmp_path):
    text = {"hidden_size": 5120, "intermediate_size": 8192, "intermediate_size_mlp": 16384, "num_hidden_layers": 48}
    text |= {"num_attention_heads": 40, "num_key_value_heads": 8, "vocab_size": 202048, "num_local_experts": 128}
    text |= {"num_experts_per_tok": 1, "moe_layers": list(range(1, 48, 2)), "rope_scaling": None}
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "llama4", "text_config": text, "vision_config": {}})
    )
    assert plan_of(1, str(tmp_path)).parameters == 400_711_848_960
    qwen = {"model_type": "qwen3_moe", "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 48}
    qwen |= {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936}
    qwen |= {"num_experts": 128, "num_experts_per_tok": 8, "mlp_only_layers": [], "sliding_window": None}
    assert plan_of(1, qwen | {"moe_intermediate_size": 768}).parameters == 30_532_122_624


def test_only_deepseeks_sparse_layers_send_tokens_to_experts():
    plan = plan_of(8, "deepseek-v3", parallel={"ep": 8})
    assert traffic(plan, "ep") == {"all_to_all": 4 * (61 - 3) * 8 * 4096 * 7168 * 2}


def test_skewed_experts_slow_the_step():
    even = job(servers(1, 4), "gpt-oss-20b", parallel={"ep": 4})
    assert best_s(even, {"workload.skew": 2}) > 1.2 * best_s(even)


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize(
    ("more", "activations"),
    [
        ({"sequence_parallel": False}, {"all_reduce": 4 * 8 + 2}),
        ({"sequence_parallel": False, "recompute": "full"}, {"all_reduce": 6 * 8 + 2}),
        ({"stack": "pytorch"}, {"all_gather": 4 * 8 + 2, "reduce_scatter": 4 * 8 + 2}),
        ({}, {"all_gather": 6 * 8 + 2, "reduce_scatter": 4 * 8 + 2}),  # Megatron gathers each input again
    ],
)
def test_tensor_and_sequence_parallel_traffic(more, activations, merge):
    plan = plan_of(2, parallel={"tp": 2}, merge=merge, **more)
    assert traffic(plan, "tp") == {op: count * ACTIVATION for op, count in activations.items()}


def test_merging_a_passs_collectives_keeps_their_latencies():
    small = job(servers(1, 4), GPT, parallel={"tp": 4}, sequence=64, overlap=False)
    assert best_s(small, {"workload.merge": True}) == pytest.approx(best_s(small, {"workload.merge": False}), rel=0.01)


def test_context_parallelism_passes_keys_and_values_and_shares_gradients():
    plan = plan_of(4, parallel={"cp": 4})
    assert traffic(plan, "cp") == {"all_gather": 2 * 8 * 2 * ACTIVATION, "reduce_scatter": 8 * 2 * ACTIVATION}
    assert traffic(plan, "dp") == {"all_reduce": 2 * GPT_PARAMETERS}
    assert plan.training.tokens == 4096


@pytest.mark.parametrize(
    ("more", "copies"),
    [
        ({"zero": 0}, {"all_reduce": 1}),
        ({"zero": 1}, {"reduce_scatter": 1, "all_gather": 1}),
        ({"zero": 2}, {"reduce_scatter": 3, "all_gather": 1}),
        ({"zero": 3}, {"reduce_scatter": 3, "all_gather": 6}),
        ({"zero": 3, "shard_group": 2}, {"reduce_scatter": 3, "all_gather": 6, "all_reduce": 1 / 2}),
    ],
)
def test_zero_traffic_over_three_micro_batches(more, copies):
    plan = plan_of(4, global_batch=12, **more)
    assert traffic(plan, "dp") == {op: count * 2 * GPT_PARAMETERS for op, count in copies.items()}


def test_hybrid_sharding_gathers_inside_each_server():
    plan = stepwire.load(job(servers(2, 2), GPT, zero=3, shard_group=2)).plan
    groups = {task.op: task.groups.members for task in plan.collectives}
    assert (groups["all_gather"], groups["all_reduce"]) == (((0, 1), (2, 3)), ((0, 2), (1, 3)))


@pytest.mark.parametrize("zero", [0, 1, 3])
def test_without_overlap_every_collective_is_exposed(zero):
    exposed = stepwire.load(job(servers(4, 1), GPT, zero=zero, overlap=[], algorithm="ring", sequence=32768))
    plan, rate = exposed.plan, exposed.fabric.links[0].properties.rate_bps / 8
    each_bytes = {0: 4 + 4, 1: 4 + 2, 3: 4 + 2 + 2}[zero]  # gradients travel in fp32, and parameters in bf16
    sending_s = each_bytes * 3 / 4 * GPT_PARAMETERS / rate
    assert best_s(exposed) - plan.compute_time_s() == pytest.approx(sending_s, rel=0.03)
    assert best_s(exposed, {"workload.overlap": ["dp"]}) - plan.compute_time_s() < sending_s / 3


def test_tensor_overlap_hides_most_of_its_traffic():
    exposed = job(servers(1, 8), parallel={"tp": 8}, overlap=["dp"], stack="pytorch-compile", micro_batch=4)
    compute_s = stepwire.load(exposed).plan.compute_time_s()
    assert 0.2 < (best_s(exposed, {"workload.overlap": ["tp"]}) - compute_s) / (best_s(exposed) - compute_s) < 0.8


def test_each_tensor_parallel_rank_sends_its_slice_down_the_pipeline():
    sends = [task for task in plan_of(4, parallel={"tp": 2, "pp": 2}).collectives if task.op == "send"]
    assert [task.size_bytes for task in sends] == [ACTIVATION / 2] * 2


@pytest.mark.parametrize("chunks", [1, 2, 4])
def test_interleaving_divides_the_bubble(chunks):
    model = GPT | {"num_hidden_layers": 16, "vocab_size": 1}
    scenario = stepwire.load(textbook_job(4, model, parallel={"pp": 4}, micro_batches=8, virtual_stages=chunks))
    assert best_s(scenario) / scenario.plan.compute_time_s() == pytest.approx(1 + 3 / (8 * chunks), rel=1e-4)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(stages=st.integers(2, 5), chunks=st.integers(1, 4), micro_batches=st.integers(1, 13), spare=st.integers(-2, 9))
def test_any_pipeline_runs_every_layer_for_every_micro_batch(stages, chunks, micro_batches, spare):
    layers = max(stages * chunks + spare, 1)
    given = {"parallel": {"pp": stages}, "micro_batches": micro_batches, "virtual_stages": chunks}
    plan = stepwire.load(textbook_job(stages, GPT | {"num_hidden_layers": layers}, **given)).plan
    flops = layers * (2 * 4096 * 12 * 1024**2 + 2 * 4096**2 * 1024) + 2 * 4096 * 1024**2
    assert sum(getattr(task, "duration_s", 0) for task in plan.tasks) == pytest.approx(3 * micro_batches * flops / 1e12)


def test_the_end_stages_of_an_uneven_pipeline_have_fewer_layers():
    plan = stepwire.load(textbook_job(4, GPT | {"num_hidden_layers": 14, "vocab_size": 1}, parallel={"pp": 4})).plan
    forward_s = [task.duration_s for task in plan.tasks if task.name.endswith("forward")]
    assert [each / forward_s[0] for each in forward_s] == pytest.approx([1, 4 / 3, 4 / 3, 1], rel=1e-4)


def test_full_recomputation_adds_a_forward_pass():
    plain = textbook_job(1, GPT | {"vocab_size": 1})
    assert best_s(plain, {"workload.recompute": "full"}) / best_s(plain) == pytest.approx(4 / 3, rel=1e-4)


def test_the_optimizer_takes_about_80_ms_for_8_billion_parameters_and_zero_divides_it():
    whole, eighth = (plan_of(8, "llama-3.1-8b", zero=zero).tasks[-1] for zero in (0, 1))
    assert (whole.name, whole.duration_s) == ("optimizer", pytest.approx(8 * eighth.duration_s))
    assert 0.08 < whole.duration_s < 0.11  # Adam's 30 bytes a parameter at 2.9 TB/s, and clipping


# Sustained shares of an A100's peak, from Azure's AI benchmarking guide. They were not in the fit.
@pytest.mark.parametrize(("size", "share"), [(1024, 0.38), (2048, 0.71), (4096, 0.73), (8192, 0.81)])
def test_small_matmuls_are_slower_as_on_a_real_gpu(size, share):
    model = KernelModel(
        gpus=8, shape=None, gpu=GpuProfile.named("a100"), stack=None, batch=None, dtype="bf16", flash_attention=True
    )
    assert 2 * size**3 / model.matmul_s(size, size, size) / 312e12 == pytest.approx(share, rel=0.15)


def test_fp8_speeds_up_matmuls_only_where_the_gpu_has_it():
    h100, a100 = (job(servers(1, 1, gpu), "llama-3.1-70b", micro_batches=64) for gpu in ("h100", "a100"))
    assert 1.3 < best_s(h100) / best_s(h100, {"workload.dtype": "fp8"}) < 1.7
    assert best_s(a100) == best_s(a100, {"workload.dtype": "fp8"})


# Figure 1 of the ZeRO paper has 16, 4 + 12/N, 2 + 14/N and 16/N bytes a parameter.
@pytest.mark.parametrize(("zero", "each_bytes"), [(0, 16), (1, 4 + 12 / 8), (2, 2 + 14 / 8), (3, 2)])
def test_zero_saves_the_memory_that_its_paper_says(zero, each_bytes):
    assert plan_of(8, zero=zero, sequence=1).memory_bytes == pytest.approx(each_bytes * GPT_PARAMETERS, rel=0.01)


# Table 2 of Korthikanti et al., in units of sequence x width, with tp 4 and 5as/h = 320.
@pytest.mark.parametrize(
    ("more", "each_bytes"),
    [
        ({}, 10 + 24 / 4 + 320 / 4),
        ({"sequence_parallel": True}, 34 / 4 + 320 / 4),
        ({"sequence_parallel": True, "recompute": "selective"}, 34 / 4),
        ({"recompute": "full"}, 2),
    ],
)
def test_a_layers_activations_are_as_published(more, each_bytes):
    eight, nine = (
        plan_of(4, GPT | {"num_hidden_layers": n}, stack="megatron-2022", parallel={"tp": 4}, **more) for n in (8, 9)
    )
    state_bytes = 16 * (nine.parameters - eight.parameters) / 4
    assert nine.memory_bytes - eight.memory_bytes - state_bytes == pytest.approx(each_bytes * 4096 * 1024, rel=1e-6)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"global_batch": 7}, "global_batch: it must be a multiple of .* 4; try 8"),
        ({"global_batch": 8, "micro_batches": 2}, "keep one"),
        ({"virtual_stages": 2}, "needs parallel.pp"),
        ({"parallel": {"pp": 4}, "virtual_stages": 3}, "use 2 or fewer"),
        ({"zero": 1, "shard_group": 2}, "set zero: 3"),
        ({"zero": 3, "shard_group": 3}, "must divide the 4 ranks"),
        ({"zero": 1, "parallel": {"dp": 4, "sharded": True}}, "means zero: 3"),
        ({"parallel": {"cp": 4}, "sequence": 10}, "must divide the sequence"),
    ],
)
def test_a_job_that_cannot_run_is_refused_with_the_fix(more, message):
    with pytest.raises(stepwire.InputError, match=message):
        plan_of(4, **more)


def test_the_workloads_own_gpu_overrides_the_fabrics_and_a_note_says_so():
    plan = plan_of(1, gpu="a100")
    assert plan.compute_time_s() == stepwire.load(job(servers(1, 1, "a100"), GPT)).plan.compute_time_s()
    assert any("not from `fabric.gpu`" in note for note in notes_in(plan.notices))


def test_the_published_steps_on_one_server_are_met():
    errors = [case.error() for case in published.steps() if case.row["servers"] == 1]
    assert len(errors) > 10
    assert published.median_size(errors) < 0.07


def test_per_operator_recomputation_redoes_every_second_matmul():
    """Of Llama-3.1-8B's 218 million weights in a layer, k has 4, the output 17 and the up projection 59."""
    gpu = {"preset": "h100", "memory_bandwidth": "100 PB/s", "kernel_launch": "0 s", "matmul_efficiency": 1}
    none_s, selective_s = (
        stepwire.load(
            job(servers(1, 1, gpu), stack="pytorch", recompute=each, sequence=4096, micro_batches=1)
        ).plan.compute_time_s()
        for each in ("none", "selective")
    )
    assert selective_s - none_s == pytest.approx(32 * 2 * 4096 * 4096 * (1024 + 4096 + 14336) / 989e12, rel=1e-3)


def test_flash_attention_pads_a_head_of_80_to_96():
    def growth_s(heads):
        model = GPT | {"hidden_size": 3840, "num_attention_heads": heads, "max_position_embeddings": 2**17}
        short_s, long_s = (
            stepwire.load(job(servers(1, 1), model, sequence=n, micro_batches=1)).plan.compute_time_s()
            for n in (2**16, 2**17)
        )
        return long_s - 2 * short_s

    assert growth_s(48) / growth_s(40) == pytest.approx(96 / 80, rel=0.01)


def test_a_large_job_waits_for_its_slowest_gpu():
    """The largest of 8 normal values is 1.42 deviations above their mean, and the largest of 1,024 is 3.25."""
    gpu = {"preset": "h100", "speed_spread": 0.05}
    few_s, many_s = (stepwire.load(job(servers(n, 8, gpu), GPT, zero=0)).plan.compute_time_s() for n in (1, 128))
    assert many_s / few_s == pytest.approx((1 + 0.05 * 3.25) / (1 + 0.05 * 1.42), rel=0.003)
