"""Transports, folding, large jobs and the tools at ten times their usual size."""

import json
import time
from functools import partial
from math import isclose

from benchmarks.real_clusters import nccl_tests_output
from benchmarks.table import Table
from tests.support.closed_forms import GIB, MIB, collective, incast
from tests.support.design_cases import h100s, two_sites
from tests.support.harness import saved, scratch, stepwire

_VIRTUAL = "--engine", "virtual"
_ONCE = {"iterations": 1, "warmup": 0}


def _incast(transport, folder, size):
    case = incast(4, size * 32 * MIB, transport=transport, **_ONCE)
    done = stepwire("run", saved(folder, case.scenario), *_VIRTUAL, "--out", folder / "run", "--json")
    return json.loads(done.stdout)["iteration_time_s"]["min"] >= case.textbook_s


def _folding(folder, size):
    case = collective("all_reduce", size * 512, 16 * GIB, **_ONCE)
    done = stepwire("run", saved(folder, case.scenario), "--fold", *_VIRTUAL, "--out", folder / "run", "--json")
    return abs(json.loads(done.stdout)["iteration_time_s"]["min"] / case.textbook_s - 1) < 0.02


def _search(folder, size):
    vary = f"fabric.nic.rate=100Gb/s..{99 + size * 20}Gb/s:1Gb/s"
    done = stepwire("search", "ring-all-reduce", "--vary", vary, "--out", folder / "search", "--json")
    return len(json.loads(done.stdout)["candidates"]) == size * 20


def _calibration(folder, size):
    sizes = [round(2 ** (10 + 22 * n / (size * 20)) / 64) * 64 for n in range(size * 20)]
    times_s = {each: 50e-6 + each / 30e9 for each in sizes}
    (folder / "log.txt").write_text(nccl_tests_output("all_reduce", 2, times_s))
    scenario = collective("all_reduce", 2, MIB, "direct").scenario | {"fabric": h100s(16, gpus_per_server=1)}
    del scenario["workload"]["algorithm"]
    done = stepwire("calibrate", saved(folder, scenario), "--against", folder / "log.txt", "--json")
    return json.loads(done.stdout)["left_out_error"]["median"] < 0.1


def _predicted(folder, scenario):
    return json.loads(stepwire("predict", saved(folder, scenario), "--json").stdout)


def _windows(folder, size):
    """A send has two channels, and each has eight slots of 128 KiB under way in a round trip."""
    steps = [{"op": "send", "src": 0, "dst": 1, "size": f"{size * 16} MiB"}]
    fabric = two_sites(h100s(8, gpus_per_server=1), distance="1000 km", rate="400 Gb/s")
    scenario = {"fabric": fabric, "workload": {"kind": "steps", "steps": steps}} | _ONCE
    done = stepwire("run", saved(folder, scenario), *_VIRTUAL, "--out", folder / "run", "--json")
    round_trips = size * 16 / 2 - 0.5
    return isclose(json.loads(done.stdout)["iteration_time_s"]["min"], round_trips * 2 * 4.897e-3, rel_tol=0.03)


def _experts(folder, size):
    workload = {"kind": "llm", "model": "qwen3-235b-a22b", "parallel": {"pp": 8, "ep": 32}, "micro_batches": 16}
    summary = _predicted(folder, {"fabric": h100s(size * 512), "workload": workload})
    least_s = max(summary["bound"]["iteration_time_s"], summary["compute_time_s"])
    return summary["best"]["model"] == "flow" and summary["best"]["iteration_time_s"] >= least_s


def _explanation(folder, size):
    workload = {"kind": "llm", "model": "llama-3.1-8b", "parallel": {"pp": 4}, "schedule": "zero-bubble"}
    lab = saved(folder, {"fabric": h100s(16), "workload": workload | {"micro_batches": size * 16}})
    explained = json.loads(stepwire("explain", lab, "--json").stdout)
    parts = "compute_s", "sending_s", "queueing_s", "delay_s", "switching_s", "software_s"
    return isclose(sum(explained["critical_path"][part] for part in parts), explained["iteration_time_s"], rel_tol=1e-6)


def _trace(folder, size):
    """Further servers are further replicas, which compute as long as the recorded ones."""
    recorded = json.loads(stepwire("predict", "script-llama", "--json").stdout)
    stepwire("export", "trace", "script-llama", "-o", folder / "trace.json")
    replayed = _predicted(folder, {"fabric": h100s(size * 64), "workload": {"kind": "replay", "trace": "trace.json"}})
    is_as_long = isclose(replayed["compute_time_s"], recorded["compute_time_s"], rel_tol=0.05)
    return is_as_long and replayed["best"]["iteration_time_s"] >= replayed["bound"]["iteration_time_s"]


CASES = {
    "RoCE: a 4-to-1 incast of 32 MiB each": partial(_incast, "roce"),
    "Ultra Ethernet: the same": partial(_incast, "uec"),
    "NCCL's windows: 16 MiB over 1,000 km": _windows,
    "experts: Qwen3-235B on 512 GPUs": _experts,
    "explain: zero-bubble, 16 micro-batches": _explanation,
    "fake tensors: a trace replayed on 64 GPUs": _trace,
    "folding: a ring of 512 GPUs": _folding,
    "search: 20 candidates": _search,
    "calibrate: 20 sizes": _calibration,
}


def tenfold():
    table = Table(
        "Ten times the size (target: right, in ten times the time)", "usual case", "its time", "tenfold", "right"
    )
    for name, case in CASES.items():
        right = []
        walls_s = []
        for size in (1, 10):
            with scratch() as folder:
                start_s = time.monotonic()
                right.append(case(folder, size))
                walls_s.append(time.monotonic() - start_s)
        shown = *(f"{each:.1f} s" for each in walls_s), "yes" if all(right) else "no"
        table.row(name, *shown, met=all(right) and walls_s[1] <= 10 * walls_s[0])
