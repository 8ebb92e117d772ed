"""Named models, with the keys of their published config.json."""

from typing import Any

_KEYS = (
    "model_type",
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)


def _model(*values: str | int, **more: int | str) -> dict[str, Any]:
    return {**dict(zip(_KEYS, values, strict=True)), **more}


_LLAMA_4 = {"num_experts_per_tok": 1, "intermediate_size_mlp": 16384, "attention_chunk_size": 8192}
_QWEN_3_MOE = {"head_dim": 128, "num_local_experts": 128, "num_experts_per_tok": 8}
MODELS = {
    "gpt2": _model("gpt2", 12, 768, 3072, 12, 12, 50257),
    "llama-3.1-8b": _model("llama", 32, 4096, 14336, 32, 8, 128256),
    "llama-3.1-70b": _model("llama", 80, 8192, 28672, 64, 8, 128256),
    "llama-3.1-405b": _model("llama", 126, 16384, 53248, 128, 8, 128256),
    "llama-4-scout": _model("llama4_text", 48, 5120, 8192, 40, 8, 202048, **_LLAMA_4, num_local_experts=16),
    "llama-4-maverick": _model(
        "llama4_text", 48, 5120, 8192, 40, 8, 202048, **_LLAMA_4, num_local_experts=128, interleave_moe_layer_step=2
    ),
    "qwen2.5-7b": _model("qwen2", 28, 3584, 18944, 28, 4, 152064),
    "qwen3-8b": _model("qwen3", 36, 4096, 12288, 32, 8, 151936),
    "qwen3-32b": _model("qwen3", 64, 5120, 25600, 64, 8, 151936),
    "qwen3-30b-a3b": _model("qwen3_moe", 48, 2048, 6144, 32, 4, 151936, **_QWEN_3_MOE, moe_intermediate_size=768),
    "qwen3-235b-a22b": _model("qwen3_moe", 94, 4096, 12288, 64, 4, 151936, **_QWEN_3_MOE, moe_intermediate_size=1536),
    "mixtral-8x7b": _model("mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2),
    "deepseek-v3": _model("deepseek_v3", 61, 7168, 18432, 128, 128, 129280),  # its family's defaults do the rest
    "deepseek-v2": _model(
        "deepseek_v2",
        60,
        5120,
        12288,
        128,
        128,
        102400,
        num_local_experts=160,
        num_experts_per_tok=6,
        moe_intermediate_size=1536,
        first_k_dense_replace=1,
        topk_method="group_limited_greedy",
        n_group=8,
        topk_group=3,
    ),
    "kimi-k2": _model(
        "kimi_k2",
        61,
        7168,
        18432,
        64,
        64,
        163840,
        num_local_experts=384,
        first_k_dense_replace=1,
        n_group=1,
        topk_group=1,
    ),
    "glm-4.5": _model(
        "glm4_moe",
        92,
        5120,
        12288,
        96,
        8,
        151552,
        head_dim=128,
        attention_bias=True,
        use_qk_norm=True,
        num_local_experts=160,
        moe_intermediate_size=1536,
        first_k_dense_replace=3,
    ),
    "gemma-3-27b": _model("gemma3_text", 62, 5376, 21504, 32, 16, 262208, head_dim=128, sliding_window=1024),
    "qwen1.5-moe-a2.7b": _model("qwen2_moe", 24, 2048, 5632, 16, 16, 151936),
    "gpt-oss-20b": _model("gpt_oss", 24, 2880, 2880, 64, 8, 201088, num_local_experts=32, num_experts_per_tok=4),
    "gpt-oss-120b": _model("gpt_oss", 36, 2880, 2880, 64, 8, 201088, num_local_experts=128, num_experts_per_tok=4),
}
