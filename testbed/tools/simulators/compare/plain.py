"""Predictions from any simulator, as CSV or JSON: flows by their ids, collectives by name, or iteration times."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any

from stepwire.tabular import column_name
from stepwire.testbed.tools.simulators.compare import nccl
from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import MEAN_ITERATION, Pair, SimulatorResult, only
from stepwire.testbed.tools.simulators.formats.text import TextFile, without_prefix

JSON_SIGNATURE = re.compile(r"\A\s*(\{|\[\s*[\[{\]])")
SIGNATURE = re.compile(r"\b(?:flow[ _]?id|iteration[ _]?time|collective\b)", re.IGNORECASE)
_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_FORMULA_GUARD = re.compile(r"^'(?=[=+@\t\r-])")  # which a run's own tables put before such a name
Rows = Sequence[tuple[int, Mapping[str, Any]]]


def _time_s(file: TextFile, line: int, row: Mapping[str, Any], stem: str) -> float:
    given = [unit for unit in _UNITS if f"{stem}_{unit}" in row]
    if len(given) != 1:
        problem = f"one of {', '.join(f'{stem}_{unit}' for unit in _UNITS)} is needed, and this has {len(given)}"
        raise file.error(line, f"{problem}; name the unit, and give every row a value")
    name = f"{stem}_{given[0]}"
    return file.number(line, row[name], name, positive=True) / _UNITS[given[0]]


def _by(file: TextFile, rows: Rows, key: str, stem: str) -> dict[str, list[tuple[int, float]]]:
    """The rows' times by name. A name may appear once for each iteration or group."""
    found = defaultdict(list)
    seen: dict[object, int] = {}
    for line, row in rows:
        if key not in row:
            raise file.error(line, f"this has no {key}; add one")
        name = _FORMULA_GUARD.sub("", str(row[key])).lower()
        once = (name, str(row.get("iteration")), str(row.get("group")))
        if once in seen:
            raise file.error(line, f'"{row[key]}" is on line {seen[once]} too; keep one, or add the column iteration')
        seen[once] = line
        found[name].append((line, _time_s(file, line, row, stem)))
    return found


def _result(
    file: TextFile, run: MeasuredRun, kind: str, iterations: Rows, collectives: Rows, flows: Rows
) -> SimulatorResult:
    without_iterations = "p99" if flows else "collectives"
    result = SimulatorResult(kind, "the predicted", on=None if iterations else without_iterations)
    unmatched = []
    if iterations:
        for place, (line, row) in enumerate(iterations):
            number = file.whole(line, row.get("iteration", place), "iteration")
            if number in result.iterations_s:
                raise file.error(line, f"iteration {number} is given twice; keep one")
            result.iterations_s[number] = _time_s(file, line, row, "iteration_time")
        if run.manifest.effects and len(iterations) > 1:  # a median would hide what an event cost
            result.whole = Pair(MEAN_ITERATION, fmean(run.iterations_s.values()), fmean(result.iterations_s.values()))
        else:
            result.set_iteration(run, median(result.iterations_s.values()))
        result.iterations_s = result.iterations_s if len(iterations) > 1 else {}
    known = {name.strip().lower(): each for name, each in run.collectives.items()} if collectives else {}
    for name, each in _by(file, collectives, "collective", "time").items():
        if ours := known.get(name):
            result.collectives.append(Pair(ours.name, ours.time_s, median(time_s for _, time_s in each)))
        else:
            unmatched.append(f"line {each[0][0]}: {name}")
    for flow_id, each in _by(file, flows, "flow_id", "fct").items():
        if flow_id in run.flows:
            result.flows_s[flow_id] = [time_s for _, time_s in each]
            result.flow_lines[flow_id] = each[0][0]
        else:
            unmatched.append(f"line {each[0][0]}: {flow_id}")
    for line, row in flows:
        plan = run.run.planned.get(str(row["flow_id"]).lower())
        if plan and "bytes" in row and file.number(line, row["bytes"], "bytes") != plan.bytes:
            raise file.error(line, f"the run's {plan.flow_id} has {plan.bytes:,} bytes; predict the same scenario")
    if not (result.whole or result.collectives or result.flows_s):
        line = (flows or collectives or [(1, {})])[0][0]
        raise file.error(line, "nothing here is in the run; use the ids and names that `stepwire export plan` gives")
    result.not_in_run(unmatched)
    return result


def read_csv(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    headers = (
        [column_name(cell) for cell in re.split(r"[,;\t|]", without_prefix(line))]
        for line in file.lines[:200]
        if SIGNATURE.search(line)
    )
    keys = ("flow_id", *(f"iteration_time_{unit}" for unit in _UNITS), "collective")
    if (key := next((key for header in headers for key in keys if key in header), None)) is None:
        raise file.error(1, "no line is a header with flow_id and fct_s, or with iteration_time_s; add one")
    if not (rows := file.table(key)):
        raise file.error(len(file.lines), "the file ends after its header; give all of it")
    result = _result(
        file,
        only(runs),
        "csv",
        iterations=rows if key.startswith("iteration_time") else [],
        collectives=rows if key == "collective" else [],
        flows=rows if key == "flow_id" else [],
    )
    if not file.text.endswith("\n"):
        result.notes.append("The file's last line has no end. If it was cut short there, its last value is wrong.")
    return result


def _entries(file: TextFile, given: Any, key: str, value: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """The entries of a JSON list of objects, or of a mapping from names to seconds."""
    entries = [{key: name, value: each} for name, each in given.items()] if isinstance(given, dict) else given
    line = 1
    at = 0
    for entry in entries if isinstance(entries, list) else [None]:
        if not isinstance(entry, dict):
            raise file.error(line, f'this must be a list like [{{"{key}": "...", "{value}": 0.001}}]; correct it')
        entry = {name.lower(): each for name, each in entry.items()}
        found = file.text.find(f'"{entry.get(key)}"', at)
        if found >= 0:
            line = line + file.text.count("\n", at, found)
            at = found
        yield line, entry


def read_json(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    given = file.json()
    data: dict[str, Any] = {"flows": given} if isinstance(given, list) else {k.lower(): v for k, v in given.items()}
    if "results" in data and data.keys() & {"nccl_version", "args", "config"}:
        return nccl.read_json(file, data, runs)
    models = data.get("predicted") if "iteration_time_s" not in data else None
    model = list(models.values())[-1] if isinstance(models, dict) and models else None  # the most detailed
    if isinstance(model, dict):
        each_s = model.get("iteration_times_s")  # of `predict --json`
        data = {"iteration_time_s": each_s or model.get("iteration_time_s")}
    line = file.line_of("iteration_time")
    iterations: list[tuple[int, Mapping[str, Any]]] = []
    for key in data:
        if key.startswith("iteration_time") and key != "iteration_times_s":
            if iterations:
                raise file.error(line, "the iteration time is given in two units; keep one")
            given = data[key].get("median") if isinstance(data[key], dict) else data[key]
            iterations = [(line, {key: each}) for each in (given if isinstance(given, list) else [given])]
    collectives = list(_entries(file, data.get("collectives", []), "collective", "time_s"))
    flows = list(_entries(file, data.get("flows", []), "flow_id", "fct_s"))
    if not (iterations or collectives or flows):
        raise file.error(
            1, 'this has no iteration_time_s, flows or collectives; write it like {"iteration_time_s": 0.5}'
        )
    return _result(file, only(runs), "json", iterations, collectives, flows)
