"""ASTRA-sim and HPCC's ns-3 on the files that `export` writes. Build those programs yourself, and name them.

STEPWIRE_ASTRA_SIM is the analytical, congestion-unaware program. STEPWIRE_NS3 is HPCC's scratch/third.
"""

import json
import os
import subprocess
import sys
from functools import partial

from benchmarks.table import Table
from tests.support import roce_cases
from tests.support.closed_forms import NIC
from tests.support.design_cases import SCALE_UP, four_layers
from tests.support.harness import ms, saved, scratch, stepwire

_ONCE = {"iterations": 1, "warmup": 0}
_SWITCH = {"kind": "dims", "dims": [{"shape": "switch", "size": 8, **NIC}]}
_TWO_LEVELS = {
    "kind": "dims",
    "dims": [{"shape": "switch", "size": 4, **SCALE_UP}, {"shape": "switch", "size": 2, **NIC}],
}
_CALL = {"kind": "collective", "size": "256 MiB"}
_FOR_ASTRA_SIM = {
    "ring all-reduce": (_SWITCH, _CALL | {"op": "all_reduce"}),
    "ring all-gather": (_SWITCH, _CALL | {"op": "all_gather"}),
    "halving-doubling": (_SWITCH, _CALL | {"op": "all_reduce", "algorithm": "halving-doubling"}),
    "hierarchical, 4 chunks": (_TWO_LEVELS, _CALL | {"op": "all_reduce", "algorithm": "hierarchical", "chunks": 4}),
    "data parallelism": (_SWITCH, four_layers()),
    "a pipeline": (_SWITCH, four_layers(parallel={"pp": 2, "dp": 4}, micro_batches=2, overlap=False)),
}
_ASTRA_SIM_FILES = {
    "workload": "workload",
    "system": "system.json",
    "network": "network.yml",
    "remote-memory": "remote_memory.json",
    "comm-group": "groups.json",
}
_FOR_NS3 = {
    f"{name}, {control}": case(10_000, congestion_control=control, switch_buffer="4 MiB")
    for control in ("none", "dcqcn", "hpcc", "timely")
    for name, case in (("4 to 1", partial(roce_cases.incast, 4)), ("victim", roce_cases.victim))
}


def _program(variable):
    return os.environ.get(variable) or sys.exit(f"set {variable} to the program")


def _compared(folder, lab, output):
    stepwire("run", lab, "--engine", "virtual", "--out", folder / "run")
    return json.loads(stepwire("compare", folder / "run", "--against", output, "--json", allowed=(0, 4, 5)).stdout)


def astra_sim_on_exports():
    table = Table("ASTRA-sim on exported files (target: 3%)", "case", "ASTRA-sim", "measured", "error")
    for name, (fabric, workload) in _FOR_ASTRA_SIM.items():
        with scratch() as folder:
            lab = saved(folder, {"fabric": fabric, "workload": workload} | _ONCE)
            stepwire("export", "astra-sim", lab, "-o", folder / "files")
            given = {key: file for key, file in _ASTRA_SIM_FILES.items() if any(folder.glob(f"files/{file}*"))}
            argv = [_program("STEPWIRE_ASTRA_SIM"), *(f"--{key}-configuration={file}" for key, file in given.items())]
            (folder / "stdout.txt").write_bytes(subprocess.check_output(argv, cwd=folder / "files", timeout=600))
            found = _compared(folder, lab, folder / "stdout.txt")
        times = ms(found["predicted_s"]), ms(found["measured_s"])
        table.row(name, *times, f"{found['error']:+.1%}", met=abs(found["error"]) <= 0.03)


def ns3_on_exports():
    table = Table("ns-3 on exported files (target: 10%)", "case", "flows matched", "median FCT", "longest FCT")
    for name, scenario in _FOR_NS3.items():
        with scratch() as folder:
            lab = saved(folder, scenario)
            stepwire("export", "ns3", lab, "-o", folder / "files")
            subprocess.check_output([_program("STEPWIRE_NS3"), "config.txt"], cwd=folder / "files", timeout=600)
            fcts = _compared(folder, lab, folder / "files/fct.txt")["fct"]
        errors = [each["error"] for each in fcts["percentiles"] if each["name"].endswith(("p50", "max"))]
        table.row(name, str(fcts["matched"]), *map("{:+.1%}".format, errors), met=max(map(abs, errors)) <= 0.1)
