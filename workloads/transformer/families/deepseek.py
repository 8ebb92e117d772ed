"""DeepSeek-V2 and V3, and Kimi K2: latent attention, shared experts, and routing that is limited to groups."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family, GroupLimit
from stepwire.workloads.transformer.layer import Attention, Matrix

_LATENT_DEFAULTS = {
    "attention_bias": False,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}


class _LatentAttention(Family):
    @property
    def _down(self) -> Matrix:
        model = self.model
        assert model.kv_lora_rank and model.qk_rope_head_dim
        return Matrix(model.hidden_size, (model.q_lora_rank or 0) + model.kv_lora_rank + model.qk_rope_head_dim, None)

    @property
    def attention_vectors(self) -> int:
        model = self.model
        norms = (model.q_lora_rank or 0) + (model.kv_lora_rank or 0)
        return norms + (self._down.outputs + model.hidden_size if model.attention_bias else 0)

    def attention(self, layer: int) -> Attention:
        model = self.model
        assert model.kv_lora_rank and model.qk_nope_head_dim and model.qk_rope_head_dim and model.v_head_dim
        heads = model.num_attention_heads
        queries = heads * (model.qk_nope_head_dim + model.qk_rope_head_dim)
        values = heads * model.v_head_dim
        matrices = (
            self._down,
            Matrix(model.q_lora_rank or model.hidden_size, queries, "outputs"),
            Matrix(model.kv_lora_rank, heads * model.qk_nope_head_dim + values, "outputs"),
            Matrix(values, model.hidden_size, "inputs"),
        )
        return Attention(
            matrices=matrices, heads=heads, query_width=queries, value_width=values, key_value_width=queries + values
        )


class DeepseekV2(_LatentAttention):
    name = "deepseek_v2"
    defaults: ClassVar[dict[str, Any]] = {
        **_LATENT_DEFAULTS,
        "mlp_bias": False,
        "num_local_experts": 64,
        "num_experts_per_tok": None,
        "moe_intermediate_size": 1407,
        "n_shared_experts": 2,
        "first_k_dense_replace": 0,
        "topk_method": "greedy",
        "n_group": None,
        "topk_group": None,
    }

    @property
    def group_limit(self) -> GroupLimit | None:
        model = self.model
        if model.topk_method == "greedy":
            return None
        return GroupLimit(model.n_group or 1, model.topk_group or 1, scored_by=1)


class DeepseekV3(_LatentAttention):
    name = "deepseek_v3"
    other_names = ("kimi_k2",)
    defaults: ClassVar[dict[str, Any]] = {
        **_LATENT_DEFAULTS,
        "num_local_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 2048,
        "n_shared_experts": 1,
        "first_k_dense_replace": 3,
        "n_group": 8,
        "topk_group": 4,
    }

    @property
    def group_limit(self) -> GroupLimit | None:
        return GroupLimit(self.model.n_group or 1, self.model.topk_group or 1, scored_by=2)
