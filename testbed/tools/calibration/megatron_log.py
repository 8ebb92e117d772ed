"""A step's time from the log of Megatron or one of its forks, for the job that the log says it is."""

import re
from collections import defaultdict
from statistics import median
from typing import Any, NamedTuple

from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.workloads.kinds.llm.settings import LlmSettings

# Megatron-DeepSpeed may give seconds. Primus adds the mean so far, after a slash.
_STEP = re.compile(r"elapsed\s+time\s+per\s+iteration\s+\((m?s)\)\s*:\s*([^\s|/]+)", re.IGNORECASE)
_BATCH = re.compile(r"global\s+batch\s+size\s*:\s*([^\s|]+)", re.IGNORECASE)
_UNITS_S = {"ms": 1e-3, "s": 1.0}
# As the opening line gives them, or the list of arguments.
_STATED = {
    "the GPU count": r"world[\s_]size",
    "parallel.tp": r"(?<![\w-])tensor[-_]model[-_]parallel[\s_]size",
    "parallel.pp": r"(?<![\w-])pipeline[-_]model[-_]parallel[\s_]size",
    "parallel.cp": r"(?<![\w-])context[-_]parallel[\s_]size",
    "parallel.ep": r"(?<![\w-])expert_model_parallel_size",
    "sequence": r"(?<![\w-])seq_length",
    "micro_batch": r"(?<![\w-])micro_batch_size",
    "model.num_hidden_layers": r"(?<![\w-])num_layers",
    "model.hidden_size": r"(?<![\w-])hidden_size",
}


class LoggedStep(NamedTuple):
    line: int
    time_s: float
    settings: dict[str, Any]  # that make the scenario into the logged job


def has_steps(file: TextFile) -> bool:
    return _STEP.search(file.text) is not None


def _check_same_job(file: TextFile, workload: LlmSettings, ranks: int) -> None:
    degrees = {f"parallel.{kind}": getattr(workload.parallel, kind, 1) for kind in ("tp", "pp", "cp", "ep")}
    shape = {f"model.{key}": getattr(workload.model, key) for key in ("num_hidden_layers", "hidden_size")}
    ours = {
        "the GPU count": ranks,
        "sequence": workload.sequence,
        "micro_batch": workload.micro_batch,
        **degrees,
        **shape,
    }
    for key, name in _STATED.items():
        place = r"(?:using\s+|^\s*)" if key == "the GPU count" else ""
        stated = re.search(rf"{place}{name}(?:\s*:|\s+\.{{2,}})\s*(\d+)", file.text, re.MULTILINE)
        if stated and int(stated[1]) != ours[key]:
            problem = f"{key} is {stated[1]} in this log, and {ours[key]} in the scenario"
            raise file.error(file.line_of(stated[0].strip()), f"{problem}; describe the job that was timed")


def logged_step(file: TextFile, workload: LlmSettings, ranks: int, notes: list[str]) -> LoggedStep:
    """The median of the steps that have the scenario's batch, or else of those with the log's last batch."""
    _check_same_job(file, workload, ranks)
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
    settings = {}
    if batch != wanted:
        settings = {"workload.global_batch": batch, "workload.micro_batches": None}
        notes.append(f"{file.path}: the log's global batch of {batch} is used, and not the scenario's {wanted}.")
    if len(by_batch) > 1:
        notes.append(f"{file.path}: the batch changes. Only the steps with a global batch of {batch} are used.")
    return LoggedStep(by_batch[batch][0][0], median(time_s for _, time_s in by_batch[batch]), settings)
