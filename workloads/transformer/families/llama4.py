"""Llama 4's text model: chunked attention, and one shared expert."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family


class Llama4(Family):
    name = "llama4_text"
    wrapped_by = "llama4"
    defaults: ClassVar[dict[str, Any]] = {
        "num_key_value_heads": 8,
        "head_dim": 128,
        "attention_bias": False,
        "num_local_experts": 16,
        "num_experts_per_tok": 1,
        "intermediate_size_mlp": 16384,
        "interleave_moe_layer_step": 1,
        "moe_layers": None,
        "attention_chunk_size": 8192,
        "no_rope_layers": None,
        "no_rope_layer_interval": 4,
        "layer_types": None,
    }
    has_chunked_attention = True

    @property
    def shared_expert_width(self) -> int:
        return self.expert_width

    def is_local(self, layer: int) -> bool:
        model = self.model
        if model.no_rope_layers:
            return bool(model.no_rope_layers[layer])
        return (layer + 1) % (model.no_rope_layer_interval or 1) != 0

    def is_sparse(self, layer: int) -> bool:
        model = self.model
        if model.moe_layers is not None:
            return layer in model.moe_layers
        return (layer + 1) % (model.interleave_moe_layer_step or 1) == 0
