"""GLM-4.5: ordinary attention, with DeepSeek-V3's experts."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family, GroupLimit


class Glm4Moe(Family):
    name = "glm4_moe"
    defaults: ClassVar[dict[str, Any]] = {
        "num_key_value_heads": 8,
        "attention_bias": False,
        "use_qk_norm": False,
        "num_local_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 1408,
        "n_shared_experts": 1,
        "first_k_dense_replace": 1,
        "n_group": 1,
        "topk_group": 1,
    }

    @property
    def attention_vectors(self) -> int:
        biases = self.qkv_width if self.model.attention_bias else 0
        return biases + (2 * self.model.head_width if self.model.use_qk_norm else 0)

    @property
    def group_limit(self) -> GroupLimit | None:
        return GroupLimit(self.model.n_group or 1, self.model.topk_group or 1, scored_by=2)
