"""GPT-2: biases everywhere, learned positions, and no gate."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family


class Gpt2(Family):
    name = "gpt2"
    defaults: ClassVar[dict[str, Any]] = {"tie_word_embeddings": True, "max_position_embeddings": 1024}
    is_gated = False

    @property
    def norm_parameters(self) -> int:
        return 2 * self.model.hidden_size

    @property
    def learned_positions(self) -> int:
        return self.model.max_position_embeddings or 0

    @property
    def attention_vectors(self) -> int:
        return self.qkv_width + self.model.hidden_size

    @property
    def has_feed_forward_biases(self) -> bool:
        return True
