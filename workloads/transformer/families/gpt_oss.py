"""gpt-oss: a window in every other layer, attention sinks, and biases in the router and the experts."""

from dataclasses import replace
from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family
from stepwire.workloads.transformer.layer import Layer


class GptOss(Family):
    name = "gpt_oss"
    defaults: ClassVar[dict[str, Any]] = {
        "num_key_value_heads": 8,
        "head_dim": 64,
        "attention_bias": True,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "layer_types": None,
    }

    @property
    def attention_vectors(self) -> int:
        return super().attention_vectors + self.model.num_attention_heads

    def is_local(self, layer: int) -> bool:
        return layer % 2 == 0

    def layer(self, number: int) -> Layer:
        layer = super().layer(number)
        biases = sum(matrix.outputs for matrix in layer.expert)
        return replace(layer, vector_parameters=layer.vector_parameters + layer.experts, expert_biases=biases)
