"""Gemma 3's text model: five layers with a window for each without, and a norm on both sides of each block."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family


class Gemma3(Family):
    name = "gemma3_text"
    wrapped_by = "gemma3"
    # Its published files leave out even the heads and the vocabulary where they have these values.
    defaults: ClassVar[dict[str, Any]] = {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "tie_word_embeddings": True,
        "attention_bias": False,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "layer_types": None,
    }
    norms_in_a_layer = 4

    @property
    def attention_vectors(self) -> int:
        return super().attention_vectors + 2 * self.model.head_width

    def is_local(self, layer: int) -> bool:
        return (layer + 1) % (self.model.sliding_window_pattern or 1) != 0
