"""Compute times at one rate for all FLOPs: a share of a GPU's peak, or that of the user's own layer times."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo

from stepwire.errors import SettingError
from stepwire.gpus import PRESETS, GpuProfile
from stepwire.settings import Count, Settings, Share, Size, suggest
from stepwire.tabular import read_table
from stepwire.workloads.transformer.dimensions import Width
from stepwire.workloads.transformer.layer import Layer, weights
from stepwire.workloads.transformer.shape import Shape
from stepwire.workloads.transformer.times import Batch, BlockTimes, ComputeTimes, LayerTimes, PassTimes


def _preset(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.lower() not in PRESETS:
        raise ValueError(f'"{given}" is not a GPU preset; give {{peak_tflops: N}}, or {suggest(given, PRESETS)}')
    return {key: PRESETS[given.lower()][key] for key in ("peak_tflops", "memory")}


class GpuSettings(Settings):
    """A GPU's speed and memory.

    The default utilisation and backward ratio were measured on decoder layers on an H200.
    """

    peak_tflops: float = Field(ge=0.001)
    utilisation: Share = 0.58
    backward_ratio: float = Field(default=2.1, gt=0, le=100)
    memory: Size | None = None

    @property
    def flop_s(self) -> float:
        return 1 / (self.peak_tflops * 1e12 * self.utilisation)

    @property
    def profile(self) -> GpuProfile | None:
        """The profile of the preset that this is, unless the user gave figures of their own."""
        return next((GpuProfile.named(name) for name in PRESETS if GpuSettings(**_preset(name)) == self), None)


Gpu = Annotated[GpuSettings, BeforeValidator(_preset)]


class LayerRow(Settings):
    """One layer's measured times on one tensor-parallel shard. A column that is left out matches any value."""

    forward_ms: float = Field(gt=0)
    backward_ms: float = Field(gt=0)
    hidden: Width | None = None
    ffn: Width | None = None
    heads: Width | None = None
    kv_heads: Width | None = None
    tp: Count | None = None
    sequence: Width | None = None
    micro_batch: Count | None = None


def _table(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str):
        return [given] if isinstance(given, dict) else given
    path = (info.context or {}).get("folder", Path()) / Path(given).expanduser()
    rows = []
    for line, cells in read_table(path, ("forward_ms", "backward_ms")):
        try:
            rows.append(LayerRow.model_validate({key: cells[key] for key in LayerRow.model_fields if key in cells}))
        except ValidationError as error:
            column = str(error.errors()[0]["loc"][0])
            wanted = "a positive number" if column.endswith("_ms") else "a whole number in plain digits"
            problem = f'"{cells.get(column, "")}" is not {wanted}; correct it'
            raise ValueError(f"{path}:{line}: {column}: {problem}") from None
    return rows


LayerTable = Annotated[tuple[LayerRow, ...], BeforeValidator(_table), Field(min_length=1)]


def _at_one_rate(shape: Shape, sequence: int, flop_s: float, backward_ratio: float) -> ComputeTimes:
    """`flop_s` is one GPU's time for a micro-batch, for each forward FLOP of one whole sequence."""

    def both_ways(flops: float) -> PassTimes:
        return PassTimes(flops * flop_s, flops * flop_s * backward_ratio)

    def block(matmul_flops: float, other_flops: float, core_flops: float, redone_flops: float) -> BlockTimes:
        # The weights' gradients are half of the backward work on matrices.
        whole = both_ways(matmul_flops + other_flops)
        weights_s = both_ways(matmul_flops).backward_s / 2
        return BlockTimes(whole, both_ways(core_flops), weights_s, redone_flops * flop_s)

    def times(layer: Layer) -> LayerTimes:
        scores = layer.attention.score_flops(sequence)
        routed = 2 * sequence * layer.top_k * weights(layer.expert)
        attention = block(2 * sequence * weights(layer.attention.matrices + layer.router), scores, scores, scores)
        dense = 2 * sequence * weights(layer.dense)
        feed_forward = block(dense + routed, 0, routed, 0)._replace(
            expert_weights_s=both_ways(routed).backward_s / 2, shared_expert=both_ways(dense if routed else 0)
        )
        return LayerTimes(attention, feed_forward)

    head = both_ways(2 * sequence * shape.vocab_size * shape.hidden_size)
    return ComputeTimes(
        {layer: times(layer) for layer in set(shape.layers)}, PassTimes(0, 0), head, head.backward_s / 2
    )


def by_flops(shape: Shape, gpu: GpuSettings, batch: Batch) -> ComputeTimes:
    return _at_one_rate(shape, batch.sequence, batch.sequences * gpu.flop_s / (batch.tp * batch.cp), gpu.backward_ratio)


def by_table(shape: Shape, rows: Sequence[LayerRow], batch: Batch) -> ComputeTimes:
    """Take the times from the one matching row, without interpolating. The row stands for the model's mean layer."""
    tp = batch.tp
    sequence = batch.sequence
    micro_batch = batch.sequences
    heads = shape.num_attention_heads
    wanted = {"hidden": shape.hidden_size, "ffn": shape.intermediate_size, "heads": heads}
    wanted |= {
        "kv_heads": shape.num_key_value_heads or heads,
        "tp": tp,
        "sequence": sequence,
        "micro_batch": micro_batch,
    }

    def differences(row: LayerRow) -> list[str]:
        given = {key: getattr(row, key) for key in wanted}
        return [f"{key} {given[key]}" for key, value in wanted.items() if given[key] not in (None, value)]

    matching = {row for row in rows if not differences(row)}
    if len(matching) != 1:
        sought = ", ".join(f"{key} {value}" for key, value in wanted.items())
        nearest = "; ".join(", ".join(each) for each in sorted(map(differences, rows), key=len)[:3])
        fix = "keep one" if matching else f"add one. The nearest have: {nearest}"
        raise SettingError("layer_times", f"{len(matching)} rows fit {sought}; {fix}")
    row = matching.pop()
    forward_s = row.forward_ms / 1e3 * (1 if row.micro_batch else micro_batch)
    flops = fmean(layer.flops(sequence) for layer in shape.layers)
    return _at_one_rate(shape, sequence, forward_s / (flops * batch.cp), row.backward_ms / row.forward_ms)
