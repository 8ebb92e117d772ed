"""Detects the format of a file of predictions from its content."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from stepwire.errors import InputError
from stepwire.monitoring.run_folder.files import MANIFEST, SUMMARY
from stepwire.monitoring.views.causes import why_each_is_slower
from stepwire.testbed.tools.simulators.compare import astra, fct, nccl, plain, profile, simai
from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun, measured_in
from stepwire.testbed.tools.simulators.compare.simulator_result import (
    MEAN_ITERATION,
    MEDIAN_ITERATION,
    Pair,
    SimulatorResult,
)
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.workloads.profiler.files import holds_a_profile

_READERS = {
    "ns-3's fct.txt": (fct.SIGNATURE, fct.read),
    "ASTRA-sim's output": (astra.SIGNATURE, astra.read),
    "SimAI's EndToEnd.csv": (simai.SIGNATURE, simai.read),
    "nccl-tests' output": (nccl.SIGNATURE, nccl.read),
}
_SNIFF_CHARACTERS = 2**20  # characters at each end


def _another_run(folder: Path, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    others = measured_in(folder)
    result = SimulatorResult("run", "the other run's")
    if others[0].manifest.ranks != runs[0].manifest.ranks:
        counts = f"it has {others[0].manifest.ranks} ranks, and the run {runs[0].manifest.ranks}"
        raise InputError(f"{folder}: {counts}; `stepwire report` sets unlike runs side by side")
    ours, theirs = (
        {(name, each.op, each.size_bytes): each for run in some for name, each in run.collectives.items()}
        for some in (runs, others)
    )
    several = len(runs) > 1 or len(others) > 1
    unmatched = [key[0] for key in theirs if key not in ours]
    for key in theirs:
        if key in ours:
            result.collectives.append(
                Pair(f"{key[0]} {key[2]} B" if several else key[0], ours[key].time_s, theirs[key].time_s)
            )
    if several:
        result.on = "collectives"
    else:
        (run,) = runs
        (other,) = others
        result.whole = Pair(MEDIAN_ITERATION, run.typical_s, other.typical_s)
        result.iterations_s = other.iterations_s
        paths = {"this run": run.summary["critical_path"], "the other run": other.summary["critical_path"]}
        result.why = next(iter(why_each_is_slower({name: path for name, path in paths.items() if path})), None)
        if run.manifest.effects or other.manifest.effects:  # a median would hide what an event cost
            both = run.iterations_s.keys() & other.iterations_s.keys()
            result.whole = Pair(MEAN_ITERATION, *(fmean(each.iterations_s[n] for n in both) for each in (run, other)))
        else:
            result.compute(run, other.summary["compute_time_s"] or 0.0)
        for flow_id, flows in other.flows.items():
            a = run.run.planned.get(flow_id)
            b = other.run.planned.get(flow_id)
            if a and b and a.bytes == b.bytes and flow_id in run.flows:
                result.flows_s[flow_id] = [flow.fct_s for flow in flows]
            else:
                unmatched.append(flow_id)
    result.not_in_run(unmatched)
    for other in others:
        if other.summary["verdict"] != "valid":
            result.is_sound = False
            result.notes.append(f"The other run is {other.summary['verdict']}: {other.summary['reasons'][0]}")
    return result


def read_result(path: Path, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    if not (path / MANIFEST).exists() and not (path / "points").is_dir() and holds_a_profile(path):
        return profile.read(path, runs)
    if path.is_dir() or (path.name == SUMMARY and path.with_name(MANIFEST).is_file()):
        return _another_run(path if path.is_dir() else path.parent, runs)
    file = TextFile(path)
    ends = (
        file.text
        if len(file.text) < 2 * _SNIFF_CHARACTERS
        else f"{file.text[:_SNIFF_CHARACTERS]}\n{file.text[-_SNIFF_CHARACTERS:]}"
    )
    found = {name: match for name, (sign, _) in _READERS.items() if (match := sign.search(ends))}
    if len(found) > 1:
        line = file.line_of(max(found.values(), key=lambda match: match.start())[0])
        raise file.error(line, f"this holds both {' and '.join(found)}; give them one at a time")
    if found:
        _, read = _READERS[next(iter(found))]
        return read(file, runs)
    if plain.JSON_SIGNATURE.search(ends):
        return plain.read_json(file, runs)
    if plain.SIGNATURE.search(ends):
        return plain.read_csv(file, runs)
    known = f"{', '.join(_READERS)}, or a CSV or JSON file with flow_id and fct_s, or with iteration_time_s"
    raise file.error(1, f"its format is not recognised; give all of {known}")
