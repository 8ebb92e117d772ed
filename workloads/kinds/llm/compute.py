"""How long a layer takes: from its FLOPs and a GPU's rate, or from the user's own measurements."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo

from stepwire.errors import SettingError
from stepwire.settings import Count, Settings, Share, Size, suggest
from stepwire.tabular import read_table
from stepwire.workloads.kinds.llm import presets
from stepwire.workloads.kinds.llm.shape import Shape, Width


def _preset(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.lower() not in presets.GPUS:
        raise ValueError(f'"{given}" is not a GPU preset; give {{peak_tflops: N}}, or {suggest(given, presets.GPUS)}')
    return presets.GPUS[given.lower()]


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
    path, rows = (info.context or {}).get("folder", Path()) / Path(given).expanduser(), []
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


class Times(NamedTuple):
    """Compute times for one micro-batch on one shard."""

    layer_forward_s: float
    head_forward_s: float
    backward_ratio: float


def by_flops(shape: Shape, gpu: GpuSettings, tp: int, sequence: int, micro_batch: int) -> Times:
    flop_s = micro_batch * gpu.flop_s / tp
    return Times(shape.layer_flops(sequence) * flop_s, shape.head_flops(sequence) * flop_s, gpu.backward_ratio)


def by_table(shape: Shape, rows: Sequence[LayerRow], tp: int, sequence: int, micro_batch: int) -> Times:
    """Take the times from the one matching row, without interpolating. The head runs at the layer's FLOP rate."""
    heads = shape.num_attention_heads
    wanted = {"hidden": shape.hidden_size, "ffn": shape.intermediate_size, "heads": heads}
    wanted |= {
        "kv_heads": shape.num_key_value_heads or heads,
        "tp": tp,
        "sequence": sequence,
        "micro_batch": micro_batch,
    }

    def differences(row: LayerRow) -> list[str]:
        return [f"{key} {given}" for key, value in wanted.items() if (given := getattr(row, key)) not in (None, value)]

    matching = {row for row in rows if not differences(row)}
    if len(matching) != 1:
        sought = ", ".join(f"{key} {value}" for key, value in wanted.items())
        nearest = "; ".join(", ".join(each) for each in sorted(map(differences, rows), key=len)[:3])
        fix = "keep one" if matching else f"add one. The nearest have: {nearest}"
        raise SettingError("layer_times", f"{len(matching)} rows fit {sought}; {fix}")
    row = matching.pop()
    forward_s = row.forward_ms / 1e3 * (1 if row.micro_batch else micro_batch)
    head_s = forward_s * shape.head_flops(sequence) / shape.layer_flops(sequence)
    return Times(forward_s, head_s, row.backward_ms / row.forward_ms)
