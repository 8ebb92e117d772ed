"""Measured against each model, over fabrics, workloads and engines; and one scenario at three scales."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.table import Table
from tests.support.closed_forms import NIC
from tests.support.harness import ms, run, saved, scratch, stepwire, study

_SERVERS = {"gpus_per_server": 2, "scale_up": {"rate": "3600 Gb/s", "delay": "500 ns"}, "nic": NIC}
FABRICS = {
    "rail": {"kind": "rail", "servers": 4, **_SERVERS},
    "leaf-spine, 2:1": {
        "kind": "leaf-spine",
        "leaves": 2,
        "gpus_per_leaf": 4,
        "spines": 2,
        "oversubscription": 2,
        "nic": NIC,
    },
    "torus": {"kind": "dims", "dims": [{"shape": "ring", "size": size, **NIC} for size in (4, 2)]},
    "circuits": {"kind": "ocs", "servers": 4, **_SERVERS, "ocs": {"ports_per_gpu": 2, "switch_time": "5 ms"}},
    "two sites": {
        "kind": "sites",
        "sites": 2,
        "site": {"kind": "rail", "servers": 2, **_SERVERS},
        "long_haul": {"distance": "400 km", "transceiver": "400ZR+", "wavelengths": 2},
    },
}
_GIB = {"kind": "collective", "size": "1 GiB"}
WORKLOADS = {
    "ring all-reduce": _GIB | {"op": "all_reduce"},
    "hierarchical": _GIB | {"op": "all_reduce", "algorithm": "hierarchical", "chunks": 4},
    "all-to-all": _GIB | {"op": "all_to_all", "algorithm": "direct"},
    "Llama 3D": {
        "kind": "llm",
        "model": "llama-3.1-8b",
        "parallel": {"dp": 2, "tp": 2, "pp": 2, "sharded": True},
        "micro_batches": 4,
    },
}
_TOLERANCES = {"virtual": 0.03, "live": 0.05}


def _measured(scenario, engine):
    """The run, and the wall time that `check` expected."""
    with scratch() as folder:
        checked = stepwire("check", saved(folder, scenario), "--engine", engine, "--json")
    return run(scenario, engine), json.loads(checked.stdout)["wall_time_s"]


def _error(outcome, model):
    return outcome.summary["predicted"][model]["iteration_time_s"] / outcome.time_s - 1


def matrix(engine):
    cases = [(fabric, workload) for fabric in FABRICS for workload in WORKLOADS]
    scenarios = [{"fabric": FABRICS[a], "workload": WORKLOADS[b], "iterations": 1} for a, b in cases]
    columns = "fabric", "workload", "measured", "alpha-beta", "flow model", "verdict", "wall time: expected, taken"
    table = Table(f"The models' errors, {engine} (target: {_TOLERANCES[engine]:.0%})", *columns)
    found = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if engine == "virtual" else 1) as pool:
        for case, (outcome, expected_s) in zip(
            cases, pool.map(_measured, scenarios, [engine] * len(cases)), strict=True
        ):
            found.append((case, _error(outcome, "alpha_beta"), _error(outcome, "flow"), expected_s / outcome.wall_s))
            mark = " *" * ("leaves_out" in outcome.summary["predicted"]["alpha_beta"])
            shown = ms(outcome.time_s), f"{found[-1][1]:+.1%}{mark}", f"{found[-1][2]:+.1%}", outcome.verdict
            met = outcome.valid and abs(found[-1][2]) < _TOLERANCES[engine] and 0.5 < found[-1][3] < 2
            table.row(*case, *shown, f"{expected_s:.0f} s, {outcome.wall_s:.0f} s", met=met)
    for index, title in ((1, "alpha-beta"), (2, "the flow model")):
        worst = max(found, key=lambda row, index=index: abs(row[index]))
        middle = median(abs(row[index]) for row in found)
        print(f"\n{title}: median {middle:.1%}, worst {worst[index]:+.1%} ({', '.join(worst[0])})")
    print(f"\ncheck expects {min(row[3] for row in found):.2f} to {max(row[3] for row in found):.2f} of the wall time")


def scales():
    table = Table(
        "llama-3d at three scales (target: within 3%)", "engine", "bytes /", "time x", "measured", "from the first"
    )
    times_s = []
    for engine, byte_factor, time_factor in (("virtual", 512, 30), ("virtual", 2048, 10), ("live", 8192, 12)):
        scale = f"scale={{bytes: {byte_factor}, time: {time_factor}}}"
        outcome = run("llama-3d", engine, "--set", scale, "--set", "iterations=1")
        times_s.append(outcome.time_s)
        shown = str(byte_factor), str(time_factor), ms(outcome.time_s), f"{outcome.time_s / times_s[0] - 1:+.2%}"
        table.row(engine, *shown, met=outcome.valid and max(times_s) / min(times_s) < 1.03)


def studies():
    """Those that no other benchmark runs."""
    for name in ("spines", "distance", "themis"):
        found = study(name, "virtual")
        across, line = found["keys"]
        places = list(dict.fromkeys(point[across] for point in found["points"]))
        table = Table(f"`study {name}` by {across} (target: 3% from the flow model)", line, *places, "worst error")
        for value in dict.fromkeys(point[line] for point in found["points"]):
            points = [point for point in found["points"] if point[line] == value]
            worst = max((point["error"] for point in points), key=abs)
            table.row(
                value, *(ms(point["iteration_time_s"]) for point in points), f"{worst:+.1%}", met=abs(worst) < 0.03
            )
