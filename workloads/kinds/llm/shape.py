"""A decoder's shape, from the keys of a Hugging Face config.json: its parameters and its FLOPs."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from stepwire.errors import SettingError

Width = Annotated[int, Field(ge=1, le=2**24)]
FAMILIES = ("gpt2", "llama", "mistral", "mixtral", "qwen2")
_GPT2_KEYS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
}


class Shape(BaseModel):
    """A model's shape. Keys of config.json that do not change the parameter count are ignored."""

    model_config = ConfigDict(frozen=True, extra="ignore", protected_namespaces=())

    model_type: Literal["gpt2", "llama", "mistral", "mixtral", "qwen2"]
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

    @model_validator(mode="before")
    @classmethod
    def _family_conventions(cls, config: Any) -> Any:
        if not isinstance(config, dict):
            return config
        family = config.get("model_type")
        if family not in FAMILIES:
            raise SettingError("model_type", f'"{family}" is not a known architecture; use {", ".join(FAMILIES)}')
        config = {_GPT2_KEYS.get(key, key): value for key, value in config.items() if value is not None}
        if family == "gpt2" and str(config.get("hidden_size")).isdecimal():
            inner = 4 * int(config["hidden_size"])
            return {
                "tie_word_embeddings": True,
                "intermediate_size": inner,
                "max_position_embeddings": 1024,
            } | config
        return config

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.model_type == "mixtral" and not (self.num_local_experts and self.num_experts_per_tok):
            raise SettingError("num_local_experts", "a mixtral model needs it and num_experts_per_tok; add them")
        if self.head_dim is None and self.hidden_size % self.num_attention_heads:
            raise SettingError("num_attention_heads", "it must divide hidden_size; correct it, or give head_dim")
        return self

    @property
    def _query_width(self) -> int:
        return self.num_attention_heads * (self.head_dim or self.hidden_size // self.num_attention_heads)

    @property
    def _key_width(self) -> int:
        return self._query_width // self.num_attention_heads * (self.num_key_value_heads or self.num_attention_heads)

    @property
    def _norm(self) -> int:
        return self.hidden_size * (2 if self.model_type == "gpt2" else 1)

    @property
    def _feed_forward(self) -> int:
        return (2 if self.model_type == "gpt2" else 3) * self.hidden_size * self.intermediate_size

    @property
    def experts(self) -> int:
        return (self.num_local_experts or 1) if self.model_type == "mixtral" else 1

    @property
    def expert_parameters(self) -> int:
        """The parameters of all the experts of one layer."""
        return self.experts * self._feed_forward if self.model_type == "mixtral" else 0

    def _layer_weights(self, experts: int | None) -> int:
        """The parameters in a layer's matrices, counting this many of its experts."""
        attention, feed_forward = 2 * self.hidden_size * (self._query_width + self._key_width), self._feed_forward
        if self.model_type != "mixtral":
            return attention + feed_forward
        assert experts and self.num_local_experts
        return attention + experts * feed_forward + self.hidden_size * self.num_local_experts

    @property
    def layer_parameters(self) -> int:
        into_attention = self._query_width + 2 * self._key_width
        biases = {
            "gpt2": into_attention + self.intermediate_size + 2 * self.hidden_size,
            "qwen2": into_attention,
            "llama": (into_attention + self.hidden_size if self.attention_bias else 0)
            + (2 * self.intermediate_size + self.hidden_size if self.mlp_bias else 0),
        }.get(self.model_type, 0)
        return self._layer_weights(self.num_local_experts) + biases + 2 * self._norm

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
        return self.embedding_parameters + self.num_hidden_layers * self.layer_parameters + self.head_parameters

    def layer_flops(self, sequence: int) -> int:
        """A layer's forward FLOPs for one sequence: two for each weight and token, plus causal attention."""
        return 2 * sequence * self._layer_weights(self.num_experts_per_tok) + self.score_flops(sequence)

    def score_flops(self, sequence: int) -> int:
        """The FLOPs of causal attention's scores, which involve no weights: half of 4·s²·width."""
        return 2 * sequence**2 * self._query_width

    def feed_forward_flops(self, sequence: int) -> int:
        return 2 * sequence * self._feed_forward * ((self.num_experts_per_tok or 1) if self.experts > 1 else 1)

    def head_flops(self, sequence: int) -> int:
        return 2 * sequence * self.vocab_size * self.hidden_size
