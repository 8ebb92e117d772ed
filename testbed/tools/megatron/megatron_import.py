"""`import megatron`: a job's scenario, from its launch script or its log, on another scenario's fabric."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwire.errors import InputError, SettingError
from stepwire.testbed.scenario.parsing.parser import parse
from stepwire.testbed.tools.megatron.arguments import Arguments, read_arguments
from stepwire.testbed.tools.megatron.ignored import ignored_arguments, may_change_the_time
from stepwire.testbed.tools.megatron.job import job_of
from stepwire.testbed.tools.megatron.model import model_of
from stepwire.testbed.tools.megatron.shell_words import unknown_in
from stepwire.testbed.tools.simulators.formats.scenario_output import Imported
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.workloads.plan.nccl_settings import NcclSettings

_ANY_WORKLOAD = {"workload": {"kind": "steps", "steps": [{"compute": "1 ms"}]}}
_BYTES = ("buffsize", "p2p_net_chunksize")


def _nccl(variables: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """The `nccl` keys that a script's variables set, and NCCL's other variables that could change the time."""
    keys: dict[str, Any] = {}
    others = []
    for variable in filter(may_change_the_time, variables):
        key = variable.removeprefix("NCCL_").lower()
        value = variables[variable]
        if key not in NcclSettings.model_fields or unknown_in(value) or not value:
            others.append(variable)
        elif value.isdecimal():
            keys[key] = f"{value} B" if key in _BYTES else int(value)
        else:
            keys[key] = value
    return keys, others


def _stated_gpus(arguments: Arguments) -> int | None:
    factors = [arguments.peek(name) for name in (("world_size",) if arguments.is_log else ("nnodes", "nproc_per_node"))]
    if not all(factor.isdecimal() and len(factor) < 9 for factor in factors):
        return None
    return int(factors[0]) * (1 if arguments.is_log else int(factors[1]))


def import_megatron(
    path: Path, fabric: str, variables: Mapping[str, str], vocabulary: int | None, notes: list[str]
) -> Imported:
    arguments = read_arguments(TextFile(path), variables, notes)
    model = model_of(arguments, vocabulary, notes)
    workload = {"kind": "llm", "stack": "megatron", "model": model, **job_of(arguments, notes)}
    nccl, other_variables = _nccl(arguments.environment)
    if ignored := [*ignored_arguments(arguments), *other_variables]:
        notes.append(f"Ignored: these could change the time: {', '.join(ignored)}.")

    borrowed = parse(fabric, _ANY_WORKLOAD).settings
    try:
        built = borrowed.fabric.build(borrowed.seed)
    except SettingError as error:
        raise InputError(f"{fabric}: fabric: {error}") from None
    if (stated := _stated_gpus(arguments)) not in (None, built.gpus):
        notes.append(f"Assumed: data parallelism fills the fabric's {built.gpus:,} GPUs. The file is for {stated:,}.")
    if built.gpu is None:
        notes.append(
            "Assumed: compute is an H200's, and collectives are the textbook's. `fabric.gpu` names a real GPU."
        )
    settings = borrowed.model_dump(mode="json", include={"fabric", "transport", "nccl"}, exclude_defaults=True)
    for section in (settings["fabric"], settings["fabric"].get("site", {})):
        if "gpu" in section and built.gpu and built.gpu.is_its_preset:
            section["gpu"] = built.gpu.preset
    if nccl:
        settings["nccl"] = nccl
    return Imported(settings | {"workload": workload})
