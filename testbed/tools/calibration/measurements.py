"""Reads what a user measured: nccl-tests' output, a profile, a table of step times, or a Megatron log."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from stepwire.errors import InputError
from stepwire.tabular import column_name
from stepwire.testbed.scenario.building.servers import first_rank_of_server
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.calibration import megatron_log
from stepwire.testbed.tools.calibration.profiles import quickest_times_s
from stepwire.testbed.tools.simulators.formats import nccl_tests
from stepwire.testbed.tools.simulators.formats.nccl_tests import SPLIT, NcclLog, Row, misfit
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.units import format_size
from stepwire.workloads.kinds.llm.degrees import KINDS
from stepwire.workloads.kinds.llm.settings import LlmSettings
from stepwire.workloads.profiler.files import holds_a_profile

_TELLING_BUS_FACTOR = 1.9  # beyond about 16 ranks, two decimals cannot tell how many there are
_OPS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast")
_LEAST_PRINTED = 0.005  # GB/s, with two decimals
_MOST_IN_A_HOST = 16  # GPUs; a larger server is an NVLink domain of several hosts
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|mean|average)s?:?", re.IGNORECASE)
_STEP_COLUMNS = {"step_seconds": 1.0, "step_s": 1.0, "step_ms": 1e-3}
_SETTING_COLUMNS = (
    {key: f"workload.{key}" for key in LlmSettings.model_fields}
    | {kind: f"workload.parallel.{kind}" for kind in KINDS}
    | dict.fromkeys(("servers", "nodes", "num_nodes"), "fabric.servers")
    | dict.fromkeys(("global_batch_size", "gbs"), "workload.global_batch")
    | dict.fromkeys(("micro_batch_size", "mbs"), "workload.micro_batch")
    | dict.fromkeys(("seq_length", "seq_len", "sequence_length"), "workload.sequence")
    | dict.fromkeys(("tensor_model_parallel_size", "tensor_parallel_size"), "workload.parallel.tp")
    | dict.fromkeys(("pipeline_model_parallel_size", "pipeline_parallel_size"), "workload.parallel.pp")
    | {"context_parallel_size": "workload.parallel.cp", "expert_model_parallel_size": "workload.parallel.ep"}
)
_LIKE_A_SETTING = re.compile(r"batch|seq|parallel|gpus|world|layers|hidden|precision|accum|^(vp|vpp|bs)$")


class Measurement(NamedTuple):
    place: str  # the file and line
    name: str
    time_s: float
    settings: Mapping[str, Any]  # that make the scenario into what was measured
    is_step: bool


def _in_domains(hosts: list[int], domain_gpus: int) -> list[int]:
    """The GPUs in each NVLink domain, where hosts fill one domain after another."""
    counts: list[int] = []
    for gpus in hosts:
        if counts and counts[-1] + gpus <= domain_gpus:
            counts[-1] += gpus
        else:
            counts.append(gpus)
    return counts


def _group(file: TextFile, log: NcclLog, scenario: Scenario) -> list[int]:
    """The fabric's ranks that stand for the log's: as many GPUs on as many servers."""
    servers: defaultdict[int, list[int]] = defaultdict(list)
    for rank, first in enumerate(first_rank_of_server(scenario.fabric)):
        servers[first].append(rank)
    row = log.rows[-1]
    each = len(servers[0])
    if len(log.hosts) > log.ranks:
        raise file.error(row.line, "the test was split into several communicators; give one that ran on all its ranks")
    ranks = log.ranks or (round(row.pieces) if row.is_split else scenario.ranks)
    bus_factor = row.busbw / max(row.algbw, _LEAST_PRINTED)
    if not log.ranks and not row.is_split and row.reduces and 1 <= bus_factor < _TELLING_BUS_FACTOR:
        ranks = round(2 / (2 - bus_factor))
    hosts = list(Counter(log.hosts).values())
    gpu = scenario.fabric.gpu
    spans_hosts = each > _MOST_IN_A_HOST or (gpu is not None and gpu.preset == "gb200")
    counts = (_in_domains(hosts, each) if spans_hosts else hosts) or [
        min(ranks - first, each) for first in range(0, ranks, each)
    ]
    if len(counts) > len(servers) or max(counts) > each or ranks < 2:
        its = f"{len(counts)} x {max(counts)}"
        ours = f"{len(servers)} x {each}"
        raise file.error(row.line, f"this ran on {its} GPUs, and the fabric has {ours}; describe the whole cluster")
    return [rank for members, count in zip(servers.values(), counts, strict=False) for rank in members[:count]]


def _op(file: TextFile, log: NcclLog, row: Row, ranks: int, scenario: Scenario) -> str:
    """The collective that fits the row's columns. Where several do, the file's name or the scenario decides."""
    if not (fitting := [op for op in _OPS if not misfit(row, op, ranks, log.ranks)]):
        why = misfit(row, row.named if row.named in _OPS else _OPS[2 if row.is_split else 0], ranks, log.ranks)
        raise file.error(row.line, f"{why}, which is none of {', '.join(_OPS)} on {ranks} ranks; leave it out")
    letters = re.sub("[^a-z]", "", file.path.name.lower())
    in_name = [op for op in fitting if op.replace("_", "") in letters]
    for ops in (fitting, in_name, [op for op in fitting if op == getattr(scenario.settings.workload, "op", None)]):
        if len(ops) == 1:
            return ops[0]
    raise file.error(row.line, f"this could be {' or '.join(fitting)}; put the collective in the file's name")


def _collectives(file: TextFile, log: NcclLog, scenario: Scenario) -> Iterator[Measurement]:
    if not log.rows:
        raise file.error(len(file.lines), "the test printed no times; give all of its output")
    group = _group(file, log, scenario)
    for row in log.rows:
        op = _op(file, log, row, len(group), scenario)
        if op not in SPLIT or row.size_bytes >= len(group):
            step = {"op": op, "size": f"{row.size_bytes} B", "groups": [group]}
            name = f"{op} of {format_size(row.size_bytes)} on {len(group)} GPUs"
            workload = {"kind": "steps", "algorithm": "nccl", "steps": [step]}
            yield Measurement(f"{file.path}:{row.line}", name, row.time_s, {"workload": workload}, is_step=False)


def _check_is_a_repeat(file: TextFile, line: int, cells: Mapping[str, str], first: Mapping[str, str]) -> None:
    for key, value in cells.items():
        if _LIKE_A_SETTING.search(key) and value != first.get(key):
            problem = f"this row differs from an earlier one in {key}, which names no setting, so it is no repeat"
            fix = "name the column for a key of the workload, like global_batch or sequence, or remove it"
            raise file.error(line, f"{problem}; {fix}")


def _table_of_steps(file: TextFile, column: str, notes: list[str]) -> Iterator[Measurement]:
    """Rows with the same settings are repeats, and their median counts."""
    rows = file.table(column)
    repeats: dict[tuple[tuple[str, str], ...], list[tuple[int, float]]] = defaultdict(list)
    firsts: dict[object, Mapping[str, str]] = {}
    for line, cells in rows:
        if summary := next((cell for cell in cells.values() if _SUMMARY.fullmatch(cell)), None):
            notes.append(f'{file.path}:{line}: the row "{summary}" is no measurement, and was skipped.')
            continue
        time_s = file.number(line, cells.get(column, ""), column, positive=True) * _STEP_COLUMNS[column]
        given = tuple(cell for cell in cells.items() if cell[0] in _SETTING_COLUMNS)
        _check_is_a_repeat(file, line, cells, firsts.setdefault(given, cells))
        repeats[given].append((line, time_s))
    if ignored := sorted({key for _, cells in rows for key in cells} - {column, *_SETTING_COLUMNS}):
        notes.append(f"{file.path}: these columns name no setting, and were ignored: {', '.join(ignored)}.")
    for given, each in repeats.items():
        name = "a step" + (" with " if given else "") + ", ".join(f"{key} {value}" for key, value in given)
        settings: dict[str, str | None] = {_SETTING_COLUMNS[key]: value for key, value in given}
        if "workload.global_batch" in settings:  # in place of the scenario's own way to give its batch
            settings.setdefault("workload.micro_batches", None)
        elif "workload.micro_batches" in settings:
            settings["workload.global_batch"] = None
        yield Measurement(f"{file.path}:{each[0][0]}", name, median(s for _, s in each), settings, is_step=True)


def _step_column(file: TextFile) -> str | None:
    names = {column_name(cell) for line in file.lines[:100] for cell in re.split(r"[,;\t|]", line)}
    return next((column for column in _STEP_COLUMNS if column in names), None)


def _steps(file: TextFile, scenario: Scenario, notes: list[str]) -> list[Measurement]:
    workload = scenario.settings.workload
    is_log = megatron_log.has_steps(file)
    column = None if is_log else _step_column(file)
    if not (is_log or column):
        return []
    if not isinstance(workload, LlmSettings):
        raise InputError(f"{file.path}: step times need the job that was timed; give the scenario an llm workload")
    if column:
        return list(_table_of_steps(file, column, notes))
    step = megatron_log.logged_step(file, workload, scenario.whole_plan.ranks, notes)
    return [Measurement(f"{file.path}:{step.line}", "a step", step.time_s, step.settings, is_step=True)]


def _of_a_profile(path: Path, scenario: Scenario, notes: list[str]) -> Iterator[Measurement]:
    for call, time_s in quickest_times_s(path, scenario.whole_plan.ranks, notes).items():
        step = {"op": call.op, "size": f"{call.size_bytes} B", "groups": list(map(list, call.groups))}
        name = f"{call.op} of {format_size(call.size_bytes)} on {len(call.groups[0])} GPUs"
        workload = {"kind": "steps", "algorithm": "nccl", "steps": [step]}
        yield Measurement(str(path), name, time_s, {"workload": workload}, is_step=False)


def read_measurements(path: Path, scenario: Scenario, notes: list[str]) -> list[Measurement]:
    if holds_a_profile(path):
        return list(_of_a_profile(path, scenario, notes))
    file = TextFile(path)
    log = None
    if file.text.lstrip().startswith("{") and '"results"' in file.text:
        log = nccl_tests.read_json_log(file, file.json())
    elif nccl_tests.SIGNATURE.search(file.text):
        log = nccl_tests.read_log(file)
    if log:
        notes += (f"{path}: {note}" for note in log.notes)
        return list(_collectives(file, log, scenario))
    if not (steps := _steps(file, scenario, notes)):
        kinds = "the output of nccl-tests, a profile, a Megatron log, or a table with a step_seconds column and a row"
        raise InputError(f"{path}: no measured time was found; give {kinds}")
    return steps
