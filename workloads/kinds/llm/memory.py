"""An estimate of the memory that training needs on a GPU. It leaves out buffers, workspaces and fragmentation."""

from collections.abc import Sequence

from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import parameters_of, shards
from stepwire.workloads.kinds.llm.schedules.passes import peak_in_flight
from stepwire.workloads.transformer.layer import Layer

PARAMETER_BYTES = 2
OPTIMIZER_BYTES = 12  # for the fp32 parameter and Adam's two moments
# What a layer keeps for its backward pass, from Korthikanti et al. (2022), section 4.
_OUTER_VALUES = 5  # for each token and unit of width: two norms' inputs and outputs, and two dropout masks
_SCORE_BYTES = 5  # for each attention score, unless attention is flash or is recomputed
_LOGIT_BYTES = 4


def _state_bytes(config: TrainingConfig, stage: int, kind: str) -> float:
    """ZeRO 1 shards the optimizer's state, ZeRO 2 also the gradients, and ZeRO 3 also the parameters."""
    sizes = [OPTIMIZER_BYTES, config.gradient_bytes, PARAMETER_BYTES]
    sharded = config.zero if config.zero < 3 or config.reshard else 1
    each_bytes = sum(sizes[:sharded]) / shards(config, stage, kind) + sum(sizes[sharded:])
    return each_bytes * parameters_of(config.parts(stage), kind)


def _layer_bytes(config: TrainingConfig, layer: Layer, with_scores: bool) -> float:
    batch = config.batch
    attention = layer.attention
    inner = attention.query_width + attention.key_value_width + attention.value_width
    for matrices, count in ((layer.dense, 1), (layer.expert, layer.top_k)):
        inner += count * (matrices[0].outputs + matrices[1].inputs) if matrices else 0
    values = (
        batch.own_tokens * (_OUTER_VALUES + layer.top_k) * config.shape.hidden_size + batch.tokens * inner / batch.tp
    )
    scores = batch.tokens * batch.sequence * attention.heads / batch.tp if with_scores else 0
    return values * config.value_bytes + scores * _SCORE_BYTES


def _kept_bytes(config: TrainingConfig, parts: Sequence[Part]) -> float:
    layers = [config.shape.layers[part.layer] for part in parts if part.layer is not None]
    if config.recompute == "full":
        return len(layers) * config.batch.own_tokens * config.shape.hidden_size * config.value_bytes
    with_scores = config.recompute == "none" and not config.flash_attention
    return sum(_layer_bytes(config, layer, with_scores) for layer in layers)


def _for_weights_bytes(config: TrainingConfig, parts: Sequence[Part]) -> float:
    """Each matmul's input and its output's gradient: about a layer's activations without scores (Qi et al., 2024)."""
    layers = [config.shape.layers[part.layer] for part in parts if part.layer is not None]
    return sum(_layer_bytes(config, layer, with_scores=False) for layer in layers)


def stage_memory_bytes(config: TrainingConfig, stage: int) -> float:
    chunks = [config.chunk_parts(stage, chunk) for chunk in range(config.schedule.model_chunks)]
    kept = [_kept_bytes(config, parts) for parts in chunks]
    for_weights = [_for_weights_bytes(config, parts) for parts in chunks]
    passing = [0.0]  # needed only while one part computes
    if config.recompute == "full":
        passing += [_layer_bytes(config, layer, not config.flash_attention) for layer in config.times.layers]
    if any(part.name == "head" for parts in chunks for part in parts):
        passing.append(_LOGIT_BYTES * config.batch.tokens * config.shape.vocab_size / config.batch.tp)
    state_bytes = _state_bytes(config, stage, "dense") + _state_bytes(config, stage, "expert")
    return state_bytes + peak_in_flight(config.turns(stage), kept, for_weights) + max(passing)
