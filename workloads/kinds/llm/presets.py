"""Named models and GPUs. docs/training.md gives each one's source, and says which figures are assumptions."""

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


def _model(*values: str | int, **more: int) -> dict[str, Any]:
    return {**dict(zip(_KEYS, values, strict=True)), **more}


MODELS = {
    "gpt2": _model("gpt2", 12, 768, 3072, 12, 12, 50257),
    "llama-3.1-8b": _model("llama", 32, 4096, 14336, 32, 8, 128256),
    "llama-3.1-70b": _model("llama", 80, 8192, 28672, 64, 8, 128256),
    "qwen2.5-7b": _model("qwen2", 28, 3584, 18944, 28, 4, 152064),
    "mixtral-8x7b": _model("mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2),
}

# Dense bf16 peaks.
GPUS = {
    "h200": {"peak_tflops": 989, "memory": "140 GiB"},
    "h100": {"peak_tflops": 989, "memory": "80 GiB"},
    "a100": {"peak_tflops": 312, "memory": "80 GiB"},
}
