"""A config.json means what it means to transformers."""

import json

import pytest
import yaml

import stepwire
from tests.support.real_gpus import job, servers

SIZES = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 64,
    "vocab_size": 32000,
}
# Read off models that transformers 5.27.1 built from these keys: the parameters, and the layers with a window or chunk.
BUILT = [
    ("llama", {}, 8_047_038_464, 0),
    ("mistral", {}, 7_107_514_368, 32),
    ("mistral", {"sliding_window": None}, 7_107_514_368, 0),
    ("mixtral", {}, 46_568_574_976, 0),
    ("qwen2", {}, 7_510_429_696, 0),
    ("qwen2", {"num_key_value_heads": None}, 8_047_431_680, 0),
    ("qwen2", {"use_sliding_window": True}, 7_510_429_696, 4),
    ("qwen3", {}, 9_120_788_480, 0),
    ("qwen3", {"use_sliding_window": True}, 9_120_788_480, 4),
    ("qwen3_moe", {}, 40_074_747_904, 0),
    ("qwen3_moe", {"use_sliding_window": True}, 40_074_747_904, 32),
    ("deepseek_v3", {}, 190_605_234_176, 0),
    ("deepseek_v3", {"q_lora_rank": None}, 191_410_491_392, 0),
    ("llama4_text", {}, 98_511_884_288, 24),
    ("gpt_oss", {}, 723_176_171_520, 16),
    ("qwen2_moe", {}, 37_046_259_712, 0),
    ("qwen2_moe", {"use_sliding_window": True, "qkv_bias": False}, 37_046_063_104, 14),
    ("deepseek_v2", {"num_experts_per_tok": 6}, 39_008_669_696, 0),
    ("glm4_moe", {}, 70_851_497_984, 0),
    ("glm4_moe", {"attention_bias": True, "use_qk_norm": True}, 70_851_665_920, 0),
    ("gemma3_text", {}, 10_332_164_096, 27),
]


def loaded(model, **more):
    return stepwire.load(job(servers(1, 1), model, **more))


@pytest.mark.parametrize(("family", "keys", "parameters", "local_layers"), BUILT)
def test_absent_and_null_keys_are_read_as_transformers_reads_them(tmp_path, family, keys, parameters, local_layers):
    config = SIZES | {"model_type": family} | keys
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "in-place.yaml").write_text(yaml.safe_dump(job(servers(1, 1), config)))
    (tmp_path / "stored.yaml").write_text(loaded(config).to_yaml())
    for scenario in (
        loaded(str(tmp_path)),
        *(stepwire.load(tmp_path / f"{each}.yaml") for each in ("in-place", "stored")),
    ):
        shape = scenario.settings.workload.model
        assert shape.parameters == parameters
        assert sum(layer.attention.window is not None for layer in shape.layers) == local_layers


def test_a_sliding_window_leaves_out_the_scores_beyond_it():
    def compute_s(window):
        model = SIZES | {"model_type": "mistral", "sliding_window": window}
        gpu = {"peak_tflops": 1000, "utilisation": 1, "backward_ratio": 2}
        return loaded(model, sequence=32768, gpu=gpu).plan.compute_time_s()

    # The causal triangle loses a smaller triangle. A score takes 4 FLOPs for each unit of width, and 3 passes' time.
    left_out = (32768 - 4096) ** 2 / 2
    assert compute_s(None) - compute_s(4096) == pytest.approx(32 * left_out * 4 * 4096 * 3 / 1e15)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"num_local_experts": 8}, "num_local_experts: a llama model does not read it; .* mixtral"),
        ({"n_routed_experts": 8}, "n_routed_experts: a llama model does not read it"),
        ({"kv_lora_rank": 512}, "kv_lora_rank: a llama model does not read it; .* deepseek_v3"),
        ({"sliding_window": 4096}, "sliding_window: a llama model does not read it; .* mistral"),
        ({"shared_expert_intermediate_size": 5632}, "shared_expert_intermediate_size: a llama model does not read it"),
        ({"num_key_value_head": 8}, "did you mean num_key_value_heads"),
        ({"num_key_value_heads": 5}, "5 does not divide the 64 attention heads"),
    ],
)
def test_a_key_that_would_shape_another_model_is_refused(keys, problem):
    with pytest.raises(stepwire.InputError, match=problem):
        loaded(SIZES | {"model_type": "llama"} | keys)


def test_keys_that_shape_nothing_are_passed_over():
    more = {"rope_theta": 5e5, "sliding_window": None, "num_local_experts": 0, "torch_dtype": "bfloat16"}
    assert loaded(SIZES | {"model_type": "llama"} | more).plan.parameters == 8_047_038_464


@pytest.mark.parametrize("naming", [{"model_type": "kimi_k2"}, {"architectures": ["DeepseekV3ForCausalLM"]}])
def test_kimi_k2_is_read_as_deepseek_v3(naming):
    sizes = {"hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61, "num_attention_heads": 64}
    own = {"vocab_size": 163840, "n_routed_experts": 384, "first_k_dense_replace": 1, "model_type": "ours"}
    assert loaded(sizes | own | naming).plan.parameters == 1_026_408_209_408
