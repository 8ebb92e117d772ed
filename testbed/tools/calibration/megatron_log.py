"""A step's time from the log of Megatron or one of its forks, for the job that the log says it is."""

import json
import re
from collections import defaultdict
from statistics import median
from typing import Any, NamedTuple

from stepwire.testbed.tools.megatron.arguments import Arguments, logged_arguments
from stepwire.testbed.tools.megatron.job import DEGREES, settings_of
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.workloads.kinds.llm.settings import LlmSettings

# Megatron-DeepSpeed may give seconds. Primus adds the mean so far, after a slash.
_STEP = re.compile(r"elapsed\s+time\s+per\s+iteration\s+\((m?s)\)\s*:\s*([^\s|/]+)", re.IGNORECASE)
_BATCH = re.compile(r"global\s+batch\s+size\s*:\s*([^\s|]+)", re.IGNORECASE)
_UNITS_S = {"ms": 1e-3, "s": 1.0}
_IN_EVERY_LIST = ("num_layers", "bf16", "fp16")


class LoggedStep(NamedTuple):
    line: int
    time_s: float
    settings: dict[str, Any]  # that make the scenario into the logged job


def has_steps(file: TextFile) -> bool:
    return _STEP.search(file.text) is not None


def _check_same_job(arguments: Arguments, workload: LlmSettings, ranks: int) -> None:
    degrees = workload.degrees(ranks)
    ours = {
        "world_size": ("the GPU count", ranks),
        **{name: (f"parallel.{kind}", getattr(degrees, kind)) for kind, name in DEGREES.items()},
        "seq_length": ("sequence", workload.sequence),
        "micro_batch_size": ("micro_batch", workload.micro_batch),
        "num_layers": ("model.num_hidden_layers", workload.model.num_hidden_layers),
        "hidden_size": ("model.hidden_size", workload.model.hidden_size),
    }
    if degrees.ep > 1:
        ours["expert_tensor_parallel_size"] = ("parallel.etp", degrees.etp)
    for name, (key, value) in ours.items():
        if (stated := arguments.number(name)) not in (None, value):
            problem = f"{key} is {stated} in this log, and {value} in the scenario"
            fix = "describe the job that was timed, as `stepwire import megatron` does"
            raise arguments.file.error(arguments.line(name), f"{problem}; {fix}")


def _own_settings(arguments: Arguments, workload: LlmSettings, notes: list[str]) -> dict[str, Any]:
    """How the job was run, where the log has the whole list of arguments and the scenario says otherwise."""
    if "end of arguments" not in arguments.file.text or not all(name in arguments for name in _IN_EVERY_LIST):
        return {}
    written = workload.model_dump(mode="json")
    own = {key: value for key, value in settings_of(arguments, notes).items() if written[key] != value}
    if own:
        listed = ", ".join(f"{key}: {json.dumps(value)}" for key, value in own.items()).replace('"', "")
        notes.append(f"{arguments.file.path}: the log's own settings are used: {listed}.")
    return {f"workload.{key}": value for key, value in own.items()}


def logged_step(file: TextFile, workload: LlmSettings, ranks: int, notes: list[str]) -> LoggedStep:
    """The median of the steps that have the scenario's batch, or else of those with the log's last batch."""
    arguments = logged_arguments(file)
    _check_same_job(arguments, workload, ranks)
    wanted = workload.sequences(ranks)
    steps = []
    for number, line in enumerate(file.lines, 1):
        if step := _STEP.search(line):
            time_s = file.number(number, step[2], "the step's time", positive=True) * _UNITS_S[step[1].lower()]
            stated = _BATCH.search(line)
            steps.append((file.whole(number, stated[1], "the batch") if stated else wanted, number, time_s))
    if len(steps) == 1:
        notes.append(f"{file.path}: its only step may include the warm-up. Give a longer log.")
    by_batch: defaultdict[int, list[tuple[int, float]]] = defaultdict(list)
    for batch, number, time_s in steps[1:] or steps:  # the first includes start-up and compilation
        by_batch[batch].append((number, time_s))
    batch = wanted if wanted in by_batch else steps[-1][0]
    settings = _own_settings(arguments, workload, notes)
    if batch != wanted:
        settings |= {"workload.global_batch": batch, "workload.micro_batches": None}
        notes.append(f"{file.path}: the log's global batch of {batch} is used, and not the scenario's {wanted}.")
    if len(by_batch) > 1:
        notes.append(f"{file.path}: the batch changes. Only the steps with a global batch of {batch} are used.")
    return LoggedStep(by_batch[batch][0][0], median(time_s for _, time_s in by_batch[batch]), settings)
