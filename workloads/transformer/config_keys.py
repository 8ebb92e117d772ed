"""Reads a config.json as Hugging Face transformers does: which keys each family takes, and their defaults."""

import re
from difflib import get_close_matches
from typing import Any

from stepwire.errors import SettingError
from stepwire.workloads.transformer.families.catalogue import FAMILIES

DEFAULTS = {name: family.defaults for name, family in FAMILIES.items()}
# For these, null is not the default. It means that the model has no such thing, or that it follows from other keys.
NULLABLE = ("num_key_value_heads", "sliding_window", "q_lora_rank", "attention_chunk_size")

_OF_EVERY_FAMILY = {
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "vocab_size",
    "num_key_value_heads",
    "head_dim",
    "max_position_embeddings",
    "tie_word_embeddings",
}
_OTHER_NAMES = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "num_experts": "num_local_experts",
    "n_routed_experts": "num_local_experts",
    "_sliding_window_pattern": "sliding_window_pattern",
    "experts_per_token": "num_experts_per_tok",
}
_SHAPE_KEYS = sorted(_OF_EVERY_FAMILY.union(*DEFAULTS.values()))
_LIKE_A_SHAPE_KEY = re.compile(r"experts?(_|$)|lora_rank|kv_heads?|query_groups|multi_query|window_size")
_BY_ARCHITECTURE = {family.replace("_", "").removesuffix("text") + "forcausallm": family for family in FAMILIES}
_UNSET = ("none", "null", "false", "0", "", "[]")  # a scenario's values are still text
_SAME_AS = {other: name for name, family in FAMILIES.items() for other in family.other_names}
_TEXT_MODELS = {family.wrapped_by: name for name, family in FAMILIES.items() if family.wrapped_by}
# Families that do not read these may still have them in their files, where they change next to nothing.
_MINOR_KEYS = ("use_qk_norm", "qkv_bias", "n_group", "topk_group", "topk_method")


def _family(config: dict[str, Any]) -> str:
    """A model with a type of its own may name a known class under `architectures`."""
    given = str(config.get("model_type"))
    classes = config.get("architectures")
    named = [_BY_ARCHITECTURE.get(str(name).lower()) for name in classes] if isinstance(classes, list) else []
    family = next((each for each in (given, _SAME_AS.get(given), *named) if each in FAMILIES), None)
    if family is None:
        fix = f"stepwire has {', '.join(FAMILIES)}. Relabel a model only if its layers are the same"
        raise SettingError("model_type", f'"{given}" is not a known architecture; {fix}')
    return family


def _refuse_if_it_shapes_the_model(family: str, key: str, name: str, value: Any) -> None:
    """A config.json has many keys that change neither parameters nor FLOPs. Those are passed over."""
    only_full_attention = (
        name == "layer_types" and isinstance(value, list) and set(map(str, value)) == {"full_attention"}
    )
    always_so = name == "attention_bias" and family in ("gpt2", "qwen2", "qwen2_moe")
    if str(value).lower() in _UNSET or only_full_attention or always_so or name in _MINOR_KEYS:
        return
    if readers := [other for other, keys in DEFAULTS.items() if name in keys]:
        fix = f"remove it, or use a model_type that does: {', '.join(readers)}"
        raise SettingError(key, f"a {family} model does not read it; {fix}")
    if near := get_close_matches(name, _SHAPE_KEYS, n=1, cutoff=0.9):
        raise SettingError(key, f"a {family} model does not read it; did you mean {near[0]}?")
    if _LIKE_A_SHAPE_KEY.search(name) and str(value).isdecimal():
        raise SettingError(
            key, f"a {family} model does not read it; remove it, or use the key that its config.json has"
        )


def shape_keys(config: dict[str, Any]) -> dict[str, Any]:
    """The keys that shape the model, under one name each, with every default filled in."""
    text_model = _TEXT_MODELS.get(str(config.get("model_type")))
    if text_model and isinstance(config.get("text_config"), dict):
        config = config["text_config"] | {"model_type": text_model}  # without the vision tower
    family = _family(config)
    keys = {**DEFAULTS[family], "model_type": family}
    for key, value in config.items():
        name = _OTHER_NAMES.get(key, str(key))
        if name not in _OF_EVERY_FAMILY and name not in DEFAULTS[family]:
            _refuse_if_it_shapes_the_model(family, key, name, value)
        elif value is not None or name in NULLABLE:
            keys[name] = value
    if keys.get("sliding_window") == 0:  # as transformers saves a qwen2_moe without one
        keys["sliding_window"] = None
    heads = str(keys.get("num_attention_heads"))
    usual = DEFAULTS[family].get("num_key_value_heads", 1)
    if "num_key_value_heads" not in config and heads.isdecimal() and int(heads) % usual:
        keys["num_key_value_heads"] = None  # the default cannot serve these heads, so each has its own
    if family == "gpt2" and str(keys.get("hidden_size")).isdecimal():
        keys.setdefault("intermediate_size", 4 * int(keys["hidden_size"]))
    return keys
