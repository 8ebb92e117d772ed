"""Llama 1 to 3."""

from typing import Any, ClassVar

from stepwire.workloads.transformer.families.family import Family


class Llama(Family):
    name = "llama"
    defaults: ClassVar[dict[str, Any]] = {"attention_bias": False, "mlp_bias": False}
