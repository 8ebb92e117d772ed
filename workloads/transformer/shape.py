"""A decoder's shape, from the keys of a Hugging Face config.json."""

from functools import cached_property
from typing import Any, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from stepwire.errors import SettingError
from stepwire.workloads.transformer.config_keys import DEFAULTS, NULLABLE, shape_keys
from stepwire.workloads.transformer.dimensions import Dimensions
from stepwire.workloads.transformer.families.catalogue import FAMILIES
from stepwire.workloads.transformer.families.family import Family
from stepwire.workloads.transformer.layer import Layer


class Shape(Dimensions):
    """A model's shape. Keys of config.json that change neither its parameters nor its FLOPs are ignored."""

    @model_validator(mode="before")
    @classmethod
    def _family_conventions(cls, config: Any) -> Any:
        return shape_keys(config) if isinstance(config, dict) else config

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.num_local_experts and not self.num_experts_per_tok:
            raise SettingError("num_experts_per_tok", "missing; give the number of experts that each token goes to")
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
    def family(self) -> Family:
        return FAMILIES[self.model_type](self)

    @cached_property
    def layers(self) -> list[Layer]:
        return [self.family.layer(number) for number in range(self.num_hidden_layers)]

    @property
    def experts(self) -> int:
        return max(*(layer.experts for layer in self.layers), 1)

    @property
    def embedding_parameters(self) -> int:
        return (self.vocab_size + self.family.learned_positions) * self.hidden_size

    @property
    def head_parameters(self) -> int:
        """The last norm, and the output matrix unless it is the embedding's."""
        return self.family.norm_parameters + (0 if self.tie_word_embeddings else self.vocab_size * self.hidden_size)

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + sum(layer.parameters for layer in self.layers) + self.head_parameters
