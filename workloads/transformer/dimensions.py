"""The keys of a Hugging Face config.json that shape a decoder, whatever its family."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Width = Annotated[int, Field(ge=1, le=2**24)]
Index = Annotated[int, Field(ge=0, le=4096)]
LayerType = Literal["full_attention", "sliding_attention", "chunked_attention"]


class Dimensions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", protected_namespaces=())

    model_type: str
    hidden_size: Width
    intermediate_size: Width
    num_hidden_layers: int = Field(ge=1, le=4096)
    num_attention_heads: Width
    vocab_size: Width
    num_key_value_heads: Width | None = None
    head_dim: Width | None = None
    max_position_embeddings: Width | None = None
    num_local_experts: Width | None = None
    num_experts_per_tok: Width | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    moe_intermediate_size: Width | None = None
    decoder_sparse_step: Width | None = None
    mlp_only_layers: tuple[Index, ...] | None = None
    first_k_dense_replace: Index | None = None
    n_shared_experts: Index | None = None
    q_lora_rank: Width | None = None
    kv_lora_rank: Width | None = None
    qk_nope_head_dim: Width | None = None
    qk_rope_head_dim: Width | None = None
    v_head_dim: Width | None = None
    intermediate_size_mlp: Width | None = None
    interleave_moe_layer_step: Width | None = None
    moe_layers: tuple[Index, ...] | None = None
    attention_chunk_size: Width | None = None
    no_rope_layers: tuple[Index, ...] | None = None
    no_rope_layer_interval: Width | None = None
    sliding_window: Width | None = None
    use_sliding_window: bool | None = None
    max_window_layers: Index | None = None
    layer_types: tuple[LayerType, ...] | None = None
    sliding_window_pattern: Width | None = None
    shared_expert_intermediate_size: Annotated[int, Field(ge=0, le=2**24)] | None = None
    qkv_bias: bool | None = None
    use_qk_norm: bool | None = None
    n_group: Width | None = None
    topk_group: Width | None = None
    topk_method: str | None = None

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def key_value_heads(self) -> int:
        """Latent attention expands its keys and values for every head."""
        if self.kv_lora_rank or not self.num_key_value_heads:
            return self.num_attention_heads
        return self.num_key_value_heads
