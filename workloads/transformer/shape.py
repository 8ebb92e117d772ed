"""A decoder's shape, from the keys of a Hugging Face config.json."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from stepwire.errors import SettingError
from stepwire.workloads.transformer.families import DEFAULTS, NULLABLE, Family, shape_keys
from stepwire.workloads.transformer.layer import Attention, Layer, Matrix

Width = Annotated[int, Field(ge=1, le=2**24)]
Index = Annotated[int, Field(ge=0, le=4096)]
LayerType = Literal["full_attention", "sliding_attention", "chunked_attention"]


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
    no_rope_layers: tuple[Index, ...] | None = None
    no_rope_layer_interval: Width | None = None
    sliding_window: Width | None = None
    use_sliding_window: bool | None = None
    max_window_layers: Index | None = None
    layer_types: tuple[LayerType, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _family_conventions(cls, config: Any) -> Any:
        return shape_keys(config) if isinstance(config, dict) else config

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.num_experts_per_tok or 0) > (self.num_local_experts or 0):
            raise SettingError("num_experts_per_tok", "it is more than the number of experts; correct one of them")
        if self.head_dim is None and self.kv_lora_rank is None and self.hidden_size % self.num_attention_heads:
            raise SettingError("num_attention_heads", "it must divide hidden_size; correct it, or give head_dim")
        if self.kv_lora_rank is None and self.num_attention_heads % (self.num_key_value_heads or 1):
            problem = f"{self.num_key_value_heads} does not divide the {self.num_attention_heads} attention heads"
            raise SettingError("num_key_value_heads", f"{problem}; give a number that does")
        for key in ("layer_types", "no_rope_layers"):
            if 0 < len(getattr(self, key) or ()) < self.num_hidden_layers:
                raise SettingError(key, f"it must list all {self.num_hidden_layers} layers; complete it, or remove it")
        return self

    @model_serializer(mode="wrap")
    def _with_nulls_that_matter(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Left out, these would be read back as the family's defaults."""
        defaults = DEFAULTS[self.model_type]
        return {**handler(self), **{key: getattr(self, key) for key in NULLABLE if defaults.get(key)}}

    @property
    def _norm(self) -> int:
        return self.hidden_size * (2 if self.model_type == "gpt2" else 1)

    def _feed_forward(self, width: int) -> tuple[Matrix, ...]:
        """A gate and its up projection are one matrix."""
        up = Matrix(self.hidden_size, width * (1 if self.model_type == "gpt2" else 2), "outputs")
        return (up, Matrix(width, self.hidden_size, "inputs")) if width else ()

    def _latent_attention(self) -> tuple[Attention, int]:
        assert self.kv_lora_rank and self.qk_nope_head_dim and self.qk_rope_head_dim and self.v_head_dim
        hidden = self.hidden_size
        heads = self.num_attention_heads
        rank = self.q_lora_rank
        queries = heads * (self.qk_nope_head_dim + self.qk_rope_head_dim)
        values = heads * self.v_head_dim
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

    def _is_local(self, layer: int) -> bool:
        """Whether a layer attends only within the model's window or chunk, if it has one."""
        if self.layer_types:
            return self.layer_types[layer] != "full_attention"
        if self.no_rope_layers:
            return bool(self.no_rope_layers[layer])
        if self.no_rope_layer_interval:
            return (layer + 1) % self.no_rope_layer_interval != 0
        if self.model_type in ("qwen2", "qwen3"):
            return layer >= (self.max_window_layers or 0)
        return self.model_type != "gpt_oss" or layer % 2 == 0

    def _window(self, layer: int) -> int | None:
        if self.use_sliding_window is False or not self._is_local(layer):
            return None
        return self.sliding_window or self.attention_chunk_size

    def _attention(self, layer: int) -> tuple[Attention, int]:
        """A layer's attention, and the parameters of its biases and inner norms."""
        if self.model_type == "deepseek_v3":
            return self._latent_attention()
        hidden = self.hidden_size
        heads = self.num_attention_heads
        family = self.model_type
        head = self.head_dim or hidden // heads
        queries = heads * head
        keys = (self.num_key_value_heads or heads) * head
        attention = Attention(
            matrices=(Matrix(hidden, queries + 2 * keys, "outputs"), Matrix(queries, hidden, "inputs")),
            heads=heads,
            query_width=queries,
            value_width=queries,
            key_value_width=2 * keys,
            window=self._window(layer),
            chunked=family == "llama4_text",
        )
        biases = queries + 2 * keys + hidden
        fixed_biases = {"gpt2": biases, "qwen2": biases - hidden, "mistral": 0, "mixtral": 0}
        norms_or_sinks = {"qwen3": 2 * head, "qwen3_moe": 2 * head, "gpt_oss": heads}
        return attention, fixed_biases.get(family, biases if self.attention_bias else 0) + norms_or_sinks.get(family, 0)

    def _is_sparse(self, layer: int) -> bool:
        if not self.num_local_experts or layer in (self.mlp_only_layers or ()):
            return False
        if self.moe_layers is not None:
            return layer in self.moe_layers
        step = self.decoder_sparse_step or self.interleave_moe_layer_step or 1
        return layer >= (self.first_k_dense_replace or 0) and (layer + 1) % step == 0

    def _layer(self, number: int) -> Layer:
        attention, vectors = self._attention(number)
        family = self.model_type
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
