"""Qwen2 and Qwen2.5: biases on the queries, keys and values. The mixture has a gated shared expert."""

from dataclasses import replace
from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family
from stepwire.workloads.transformer.layer import Layer

WINDOW_DEFAULTS = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}


class Qwen2(Family):
    name = "qwen2"
    defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 32, "layer_types": None, **WINDOW_DEFAULTS}

    @property
    def attention_vectors(self) -> int:
        return self.qkv_width

    def is_local(self, layer: int) -> bool:
        return layer >= (self.model.max_window_layers or 0)


class Qwen2Moe(Family):
    name = "qwen2_moe"
    defaults: ClassVar[dict[str, Any]] = {
        **WINDOW_DEFAULTS,
        "num_key_value_heads": 16,
        "layer_types": None,
        "qkv_bias": True,
        "num_local_experts": 60,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632,
        "decoder_sparse_step": 1,
        "mlp_only_layers": None,
    }

    @property
    def attention_vectors(self) -> int:
        return self.qkv_width if self.model.qkv_bias else 0

    @property
    def shared_expert_width(self) -> int:
        return self.model.shared_expert_intermediate_size or 0

    def is_local(self, layer: int) -> bool:
        return layer % 2 == 0 and layer < (self.model.max_window_layers or 0)

    def layer(self, number: int) -> Layer:
        layer = super().layer(number)
        gate = self.model.hidden_size if layer.experts else 0
        return replace(layer, vector_parameters=layer.vector_parameters + gate)
