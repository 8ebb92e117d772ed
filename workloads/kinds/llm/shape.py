"""A decoder's shape, from the keys of a Hugging Face config.json."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.layer import Attention, Layer, Matrix

Width = Annotated[int, Field(ge=1, le=2**24)]
Index = Annotated[int, Field(ge=0, le=4096)]
Family = Literal[
    "gpt2", "llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "deepseek_v3", "llama4_text", "gpt_oss"
]
FAMILIES: tuple[str, ...] = get_args(Family)
_OTHER_NAMES = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "num_experts": "num_local_experts",
    "n_routed_experts": "num_local_experts",
    "experts_per_token": "num_experts_per_tok",
}
_EXPERTS = ("num_local_experts", "num_experts_per_tok")
_LATENT = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
_NEEDED = {
    "mixtral": _EXPERTS,
    "qwen3_moe": (*_EXPERTS, "moe_intermediate_size"),
    "deepseek_v3": (*_EXPERTS, *_LATENT, "moe_intermediate_size", "first_k_dense_replace"),
    "llama4_text": (*_EXPERTS, "intermediate_size_mlp"),
    "gpt_oss": _EXPERTS,
}
# Keys that only one family reads, with the default of that family's own code.
_OPTIONAL: dict[str, dict[str, Any]] = {
    "qwen3": {"head_dim": 128},
    "qwen3_moe": {"decoder_sparse_step": 1, "mlp_only_layers": None},
    "deepseek_v3": {"q_lora_rank": None, "n_shared_experts": 1},
    "llama4_text": {"head_dim": 128, "interleave_moe_layer_step": 1, "moe_layers": None, "attention_chunk_size": None},
    "gpt_oss": {"head_dim": 64, "attention_bias": True, "sliding_window": 128},
}
_OF_ANY_FAMILY = {*_EXPERTS, "head_dim", "attention_bias"}
_OF_SOME_FAMILIES = {key for keys in (*_NEEDED.values(), *_OPTIONAL.values()) for key in keys} - _OF_ANY_FAMILY
_LLAMA4_GLOBAL_EVERY = 4  # layers; the others attend within a chunk


class Shape(BaseModel):
    """A model's shape. Keys of config.json that change neither its parameters nor its FLOPs are ignored."""

    model_config = ConfigDict(frozen=True, extra="ignore", protected_namespaces=())

    model_type: Family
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
    sliding_window: Width | None = None

    @model_validator(mode="before")
    @classmethod
    def _family_conventions(cls, config: Any) -> Any:
        if not isinstance(config, dict):
            return config
        if config.get("model_type") == "llama4" and isinstance(config.get("text_config"), dict):
            config = config["text_config"] | {"model_type": "llama4_text"}  # without the vision tower
        family = config.get("model_type")
        if family not in FAMILIES:
            raise SettingError("model_type", f'"{family}" is not a known architecture; use {", ".join(FAMILIES)}')
        defaults = _OPTIONAL.get(family, {})
        foreign = _OF_SOME_FAMILIES - {*_NEEDED.get(family, ()), *defaults}
        config = {
            _OTHER_NAMES.get(key, key): value
            for key, value in config.items()
            if value is not None and key not in foreign
        }
        if family == "gpt2" and str(config.get("hidden_size")).isdecimal():
            inner = 4 * int(config["hidden_size"])
            defaults = {"tie_word_embeddings": True, "intermediate_size": inner, "max_position_embeddings": 1024}
        return defaults | config

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for key in _NEEDED.get(self.model_type, ()):
            if getattr(self, key) is None:
                raise SettingError(key, f"a {self.model_type} model needs it; add it")
        if self.model_type in _NEEDED and (self.num_experts_per_tok or 0) > (self.num_local_experts or 0):
            raise SettingError("num_experts_per_tok", "it is more than the number of experts; correct one of them")
        if self.head_dim is None and self.kv_lora_rank is None and self.hidden_size % self.num_attention_heads:
            raise SettingError("num_attention_heads", "it must divide hidden_size; correct it, or give head_dim")
        return self

    @property
    def _norm(self) -> int:
        return self.hidden_size * (2 if self.model_type == "gpt2" else 1)

    def _feed_forward(self, width: int) -> tuple[Matrix, ...]:
        """A gate and its up projection are one matrix."""
        up = Matrix(self.hidden_size, width * (1 if self.model_type == "gpt2" else 2), "outputs")
        return (up, Matrix(width, self.hidden_size, "inputs")) if width else ()

    def _latent_attention(self) -> tuple[Attention, int]:
        assert self.kv_lora_rank and self.qk_nope_head_dim and self.qk_rope_head_dim and self.v_head_dim
        hidden, heads, rank = self.hidden_size, self.num_attention_heads, self.q_lora_rank
        queries, values = heads * (self.qk_nope_head_dim + self.qk_rope_head_dim), heads * self.v_head_dim
        down = Matrix(hidden, (rank or 0) + self.kv_lora_rank + self.qk_rope_head_dim, None)
        matrices = (
            down,
            Matrix(rank or hidden, queries, "outputs"),
            Matrix(self.kv_lora_rank, heads * self.qk_nope_head_dim + values, "outputs"),
            Matrix(values, hidden, "inputs"),
        )
        attention = Attention(
            matrices=matrices, heads=heads, query_width=queries, value_width=values, key_value_width=queries + values
        )
        return attention, (rank or 0) + self.kv_lora_rank + (down.outputs + hidden if self.attention_bias else 0)

    def _attention(self, layer: int) -> tuple[Attention, int]:
        """A layer's attention, and the parameters of its biases and inner norms."""
        if self.model_type == "deepseek_v3":
            return self._latent_attention()
        hidden, heads, family = self.hidden_size, self.num_attention_heads, self.model_type
        head = self.head_dim or hidden // heads
        queries, keys = heads * head, (self.num_key_value_heads or heads) * head
        windows = {
            "gpt_oss": None if layer % 2 else self.sliding_window,
            "llama4_text": self.attention_chunk_size if (layer + 1) % _LLAMA4_GLOBAL_EVERY else None,
        }
        attention = Attention(
            matrices=(Matrix(hidden, queries + 2 * keys, "outputs"), Matrix(queries, hidden, "inputs")),
            heads=heads,
            query_width=queries,
            value_width=queries,
            key_value_width=2 * keys,
            window=windows.get(family),
            chunked=family == "llama4_text",
        )
        biases = queries + 2 * keys + hidden
        fixed_biases = {"gpt2": biases, "qwen2": biases - hidden, "mistral": 0, "mixtral": 0}
        norms_or_sinks = {"qwen3": 2 * head, "qwen3_moe": 2 * head, "gpt_oss": heads}
        return attention, fixed_biases.get(family, biases if self.attention_bias else 0) + norms_or_sinks.get(family, 0)

    def _is_sparse(self, layer: int) -> bool:
        if self.model_type not in _NEEDED or layer in (self.mlp_only_layers or ()):
            return False
        if self.moe_layers is not None:
            return layer in self.moe_layers
        step = self.decoder_sparse_step or self.interleave_moe_layer_step or 1
        return layer >= (self.first_k_dense_replace or 0) and (layer + 1) % step == 0

    def _layer(self, number: int) -> Layer:
        (attention, vectors), family = self._attention(number), self.model_type
        vectors += 2 * self._norm
        if not self._is_sparse(number):
            dense = self._feed_forward(self.intermediate_size_mlp or self.intermediate_size)
            if family == "gpt2" or (family == "llama" and self.mlp_bias):
                vectors += sum(matrix.outputs for matrix in dense)
            return Layer(attention=attention, dense=dense, vector_parameters=vectors)
        assert self.num_local_experts and self.num_experts_per_tok
        width = self.moe_intermediate_size or self.intermediate_size
        shared = 1 if family == "llama4_text" else self.n_shared_experts or 0
        return Layer(
            attention=attention,
            dense=self._feed_forward(shared * width),
            expert=self._feed_forward(width),
            experts=self.num_local_experts,
            top_k=self.num_experts_per_tok,
            vector_parameters=vectors + (self.num_local_experts if family == "gpt_oss" else 0),
            expert_biases=2 * width + self.hidden_size if family == "gpt_oss" else 0,
        )

    @cached_property
    def layers(self) -> list[Layer]:
        return [self._layer(number) for number in range(self.num_hidden_layers)]

    @property
    def experts(self) -> int:
        return max(*(layer.experts for layer in self.layers), 1)

    @property
    def embedding_parameters(self) -> int:
        positions = (self.max_position_embeddings or 0) if self.model_type == "gpt2" else 0
        return (self.vocab_size + positions) * self.hidden_size

    @property
    def head_parameters(self) -> int:
        """The last norm, and the output matrix unless it is the embedding's."""
        return self._norm + (0 if self.tie_word_embeddings else self.vocab_size * self.hidden_size)

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + sum(layer.parameters for layer in self.layers) + self.head_parameters
