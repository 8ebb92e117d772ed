"""Megatron's arguments as the keys of a config.json, in the family whose layers are most like them."""

import re
from typing import Any

from stepwire.testbed.tools.megatron.arguments import Arguments
from stepwire.workloads.transformer.presets import MODELS

_MAX_LAYERS = 4096
_VOCABULARIES = {"GPT2BPETokenizer": 50_257, "Llama2Tokenizer": 32_000, "Llama3Tokenizer": 128_256}
_OTHER_ARCHITECTURES = ("hybrid_override_pattern", "hybrid_layer_pattern", "is_hybrid_model", "decoder_seq_length")
_LATENT = {
    "kv_lora_rank": ("kv_lora_rank", 32),
    "qk_nope_head_dim": ("qk_head_dim", 128),
    "qk_rope_head_dim": ("qk_pos_emb_head_dim", 64),
    "v_head_dim": ("v_head_dim", 128),
}


def _vocabulary(arguments: Arguments, shape: dict[str, Any], given: int | None, notes: list[str]) -> int:
    """Megatron pads it, so that each tensor rank has a round share."""
    multiple = arguments.number("make_vocab_size_divisible_by") or 128
    multiple *= arguments.number("tensor_model_parallel_size") or 1
    if padded := arguments.number("padded_vocab_size"):
        return padded
    size = given or arguments.number("vocab_size")
    if size is None:
        tokenizer = arguments.peek("tokenizer_type") or ("GPT2BPETokenizer" if "merge_file" in arguments else "")
        sizes = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
        like = next((name for name, each in MODELS.items() if all(each.get(k) == shape[k] for k in sizes)), None)
        if not (like or tokenizer in _VOCABULARIES):
            raise arguments.error("vocab_size", "is left to the tokenizer; give the import --vocab-size")
        size = _VOCABULARIES.get(tokenizer) or MODELS[str(like)]["vocab_size"]
        source = tokenizer if tokenizer in _VOCABULARIES else like
        notes.append(f"Assumed: a vocabulary of {size:,}, as in {source}. `--vocab-size` gives another.")
    return -(-size // multiple) * multiple


def _dense_layers(arguments: Arguments, layers: int) -> list[int]:
    """`moe_layer_freq` is a period, or a sum of repeated lists such as [0]*3+[1]*58."""
    pattern = "".join((arguments.text("moe_layer_freq") or "1").split())
    if re.fullmatch(r"[1-9]\d{0,5}", pattern):
        return [layer for layer in range(layers) if layer % int(pattern)]
    before = ""
    while pattern != before and len(pattern) < 4 * _MAX_LAYERS:
        before = pattern
        pattern = re.sub(r"\[([01,]+)\]\*(\d{1,4})", lambda m: f"[{','.join([m[1]] * int(m[2]))}]", pattern, count=1)
        pattern = re.sub(r"\]\+\[(?=[01,]+\](?!\*))", ",", pattern)
        pattern = re.sub(r"\((\[[01,]+\])\)", r"\1", pattern)
    marks = pattern.strip("[]").split(",")
    if len(marks) != layers or set(marks) - {"0", "1"}:
        raise arguments.error("moe_layer_freq", f"must give a 0 or a 1 for each of the {layers} layers; correct it")
    return [layer for layer, mark in enumerate(marks) if mark == "0"]


def _like_deepseeks(
    arguments: Arguments, width: int, shared: int, dense: list[int], notes: list[str]
) -> dict[str, Any]:
    if dense != list(range(len(dense))):
        notes.append(f"Assumed: the {len(dense)} dense layers come first, since this family has them nowhere else.")
    if shared % width:
        arguments.not_used("moe_shared_expert_intermediate_size")
    return {
        "n_shared_experts": round(shared / width),
        "first_k_dense_replace": len(dense),
        "n_group": arguments.number("moe_router_num_groups") or 1,
        "topk_group": arguments.number("moe_router_group_topk") or 1,
    }


def _latent_attention(arguments: Arguments) -> dict[str, Any]:
    keys = {key: arguments.number(name) or usual for key, (name, usual) in _LATENT.items()}
    return {"model_type": "deepseek_v3", "q_lora_rank": arguments.number("q_lora_rank"), **keys}


def _mixture(arguments: Arguments, shape: dict[str, Any], is_gated: bool, notes: list[str]) -> dict[str, Any]:
    width = arguments.number("moe_ffn_hidden_size") or shape["intermediate_size"]
    shared = arguments.number("moe_shared_expert_intermediate_size") or 0
    dense = _dense_layers(arguments, shape["num_hidden_layers"])
    keys: dict[str, Any] = {
        "num_local_experts": arguments.needed("num_experts"),
        "num_experts_per_tok": arguments.number("moe_router_topk") or 2,
    }
    if not is_gated:
        notes.append("Assumed: feed-forward blocks are gated, and two thirds as wide, which keeps their parameters.")
        width = width * 2 // 3
        shared = shared * 2 // 3
        keys["intermediate_size"] = shape["intermediate_size"] * 2 // 3
    keys["moe_intermediate_size"] = width
    has_norms = arguments.is_on("qk_layernorm")
    has_biases = arguments.is_on("add_qkv_bias")
    if arguments.is_on("multi_latent_attention"):
        return keys | _latent_attention(arguments) | _like_deepseeks(arguments, width, shared, dense, notes)
    if arguments.is_on("moe_router_num_groups"):
        own = {"model_type": "glm4_moe", "use_qk_norm": has_norms, "attention_bias": has_biases}
        return keys | own | _like_deepseeks(arguments, width, shared, dense, notes)
    if dense:
        keys["mlp_only_layers"] = dense
    if has_norms and not shared:
        return keys | {"model_type": "qwen3_moe"}
    if shared or dense or has_biases:
        return keys | {"model_type": "qwen2_moe", "shared_expert_intermediate_size": shared, "qkv_bias": has_biases}
    return keys | {"model_type": "mixtral", "intermediate_size": keys.pop("moe_intermediate_size")}


def _dense(arguments: Arguments, shape: dict[str, Any], is_gated: bool) -> dict[str, Any]:
    if arguments.is_on("multi_latent_attention"):
        return _latent_attention(arguments) | {"first_k_dense_replace": shape["num_hidden_layers"]}
    if not is_gated:
        is_rotary = arguments.is_on("use_rotary_position_embeddings")
        is_learned = arguments.text("position_embedding_type") in (None, "learned_absolute") and not is_rotary
        positions = arguments.number("max_position_embeddings") if is_learned else None
        return {"model_type": "gpt2", "max_position_embeddings": positions or 1}
    if arguments.is_on("qk_layernorm"):
        return {"model_type": "qwen3"}
    return {"model_type": "qwen2" if arguments.is_on("add_qkv_bias") else "llama"}


def model_of(arguments: Arguments, vocabulary: int | None, notes: list[str]) -> dict[str, Any]:
    for name in _OTHER_ARCHITECTURES:
        if arguments.is_on(name):
            raise arguments.error(name, "makes another model than a transformer's decoder; record the job as a script")
    hidden = arguments.needed("hidden_size")
    heads = arguments.needed("num_attention_heads")
    layers = arguments.needed("num_layers")
    if layers > _MAX_LAYERS:
        raise arguments.error("num_layers", f"is over {_MAX_LAYERS:,}; correct it")
    is_gated = arguments.is_on("swiglu") | arguments.is_on("quick_geglu")
    groups = arguments.number("num_query_groups") or 1
    usual_width = 8 * hidden // 3 // 64 * 64 if is_gated else 4 * hidden
    shape: dict[str, Any] = {
        "model_type": "",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": arguments.number("ffn_hidden_size") or usual_width,
        "num_attention_heads": heads,
        "num_key_value_heads": groups if arguments.is_on("group_query_attention") else heads,
        "head_dim": arguments.number("kv_channels") or max(hidden // heads, 1),
        "tie_word_embeddings": not arguments.is_on("untie_embeddings_and_output_weights"),
    }
    shape["vocab_size"] = _vocabulary(arguments, shape, vocabulary, notes)
    if arguments.is_on("num_experts") and arguments.peek("num_experts").strip("[]") != "1":
        return shape | _mixture(arguments, shape, is_gated, notes)
    return shape | _dense(arguments, shape, is_gated)
