"""Qwen3 and its mixture of experts: norms on the queries and keys."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family
from stepwire.workloads.transformer.families.qwen2 import WINDOW_DEFAULTS


class Qwen3(Family):
    name = "qwen3"
    defaults: ClassVar[dict[str, Any]] = {
        **WINDOW_DEFAULTS,
        "num_key_value_heads": 32,
        "layer_types": None,
        "head_dim": 128,
        "attention_bias": False,
    }

    @property
    def attention_vectors(self) -> int:
        return super().attention_vectors + 2 * self.model.head_width

    def is_local(self, layer: int) -> bool:
        return layer >= (self.model.max_window_layers or 0)


class Qwen3Moe(Qwen3):
    name = "qwen3_moe"
    defaults: ClassVar[dict[str, Any]] = {
        **WINDOW_DEFAULTS,
        "num_key_value_heads": 4,
        "attention_bias": False,
        "num_local_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "decoder_sparse_step": 1,
        "mlp_only_layers": None,
    }

    def is_local(self, layer: int) -> bool:
        return True
