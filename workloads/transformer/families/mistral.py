"""Mistral, and its mixture of experts."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family


class Mistral(Family):
    name = "mistral"
    defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "sliding_window": 4096, "layer_types": None}


class Mixtral(Family):
    name = "mixtral"
    defaults: ClassVar[dict[str, Any]] = {
        "num_key_value_heads": 8,
        "sliding_window": None,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    }
