"""Parses the layer-by-layer text workloads of ASTRA-sim 1 and SimAI."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stepwire.settings import suggest
from stepwire.testbed.tools.simulators.formats.text import TextFile

_LAYER_FIELDS = 12
STRATEGIES = (
    *("DATA", "MODEL", "MICRO", "HYBRID_DATA_MODEL", "HYBRID_MODEL_DATA", "HYBRID_CUSTOMIZED", "HYBRID_TRANSFORMER"),
    *("HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_DLRM", "HYBRID_DLRM_ENHANCED", "DISTRIBUTED_INFERENCE"),
)
_OPS = {
    "NONE": "",
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "ALLTOALL": "all_to_all",
    "REDUCESCATTER": "reduce_scatter",
    "BROADCAST": "broadcast",
}
_NUMBERS = ("model_parallel_npu_group", "ep", "pp", "vpp", "ga", "all_gpus", "pp_comm")
_LISTS = ("checkpoints", "checkpoint_initiates")


class Part(NamedTuple):
    """A layer's forward pass, input gradient or weight gradient."""

    compute_s: float
    op: str  # empty for none
    size_bytes: int
    experts: str  # "", "ep" or "dp_ep"


class Layer(NamedTuple):
    line: int
    name: str
    parts: dict[str, Part]  # "fwd", "ig" and "wg"
    update_s: float
    strategy: str


@dataclass
class Layers:
    file: TextFile
    line: int  # of the header
    strategy: str
    numbers: dict[str, int] = field(default_factory=dict)
    lists: dict[str, list[int]] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)


def _header(file: TextFile, line: int, words: list[str]) -> Layers:
    read = Layers(file, line, words[0].upper())
    rest = " ".join(words[1:]).replace(":", " ").lower().split()

    def take(what: str, least: int = 0) -> int:
        return file.whole(line, rest.pop(0) if rest else "", what, least)

    if "DLRM" in read.strategy:
        read.numbers["last_bottom"] = take("the last bottom layer")
    while rest:
        key = rest.pop(0)
        if key in _LISTS:
            length = take(key)
            read.lists[key] = [take(key) for _ in range(length)]
        elif key in _NUMBERS:
            read.numbers[key] = int(file.number(line, rest.pop(0), key)) if key == "pp_comm" and rest else take(key, 1)
        else:
            raise file.error(line, f'"{key}" is not a key of the header; {suggest(key, _NUMBERS + _LISTS)}')
    if "TRANSFORMER" in read.strategy and "model_parallel_npu_group" not in read.numbers:
        raise file.error(line, "the header has no model_parallel_NPU_group; add it")
    return read


def _part(file: TextFile, line: int, compute: str, kind: str, size: str) -> Part:
    name, _, experts = kind.upper().partition("_")
    if name not in _OPS or experts not in ("", "EP", "DP_EP"):
        raise file.error(line, f'"{kind}" is not a collective; use one of: {", ".join(_OPS)}')
    size_bytes = file.whole(line, size, "a size")
    return Part(file.number(line, compute, "a compute time") / 1e9, _OPS[name], size_bytes, experts.lower())


def read_layers(file: TextFile, notes: list[str]) -> Layers:
    rows = list(file.rows())
    first = next((index for index, (_, words) in enumerate(rows) if words[0].upper() in STRATEGIES), None)
    if first is None or len(rows) < first + 2:
        problem = "this is not a workload: it must start with a strategy, such as DATA, and the number of layers"
        raise file.error(rows[first or 0][0] if rows else 1, problem)
    read = _header(file, *rows[first])
    line, words = rows[first + 1]
    rest = rows[first + 2 :]
    count = file.whole(line, " ".join(words), "the number of layers", least=1)
    if len(rest) < count:
        raise file.error(len(file.lines), f"the file ends after {len(rest)} of its {count} layers; give all of it")
    if len(rest) > count:
        notes.append(f"Ignored: the {len(rest) - count} lines after the {count} layers that the workload declares.")
    has_own_strategies = read.strategy == "HYBRID_CUSTOMIZED"
    width = _LAYER_FIELDS + 1 if has_own_strategies else _LAYER_FIELDS
    for line, words in rest[:count]:
        if len(words) != width:
            raise file.error(line, f"a layer has {width} fields, and this has {len(words)}; correct the line")
        parts = {name: _part(file, line, *words[at : at + 3]) for name, at in (("fwd", 2), ("ig", 5), ("wg", 8))}
        strategy = words[-1].upper() if has_own_strategies else read.strategy
        if has_own_strategies and strategy not in STRATEGIES[:5]:
            raise file.error(line, f'"{words[-1]}" is not a layer\'s strategy; use one of: {", ".join(STRATEGIES[:5])}')
        read.layers.append(
            Layer(line, words[0], parts, file.number(line, words[11], "the update time") / 1e9, strategy)
        )
    index = next((each for some in read.lists.values() for each in some if each >= count), None)
    if index is not None:
        raise file.error(read.line, f"there is no layer {index} to checkpoint; use 0 to {count - 1}")
    return read


def collective_name(index: int, layer: str, part: str) -> str:
    """The name by which `compare` finds a layer's collective again. Layers' own names are not unique."""
    return f"{index} {layer} {part}"
