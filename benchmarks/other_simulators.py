"""Other simulators' own inputs and outputs, from the public samples."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.table import Table
from tests.support.harness import SAMPLES, STEPWIRE, ms, scratch, stepwire

# Each case's physical bound in ns, from the samples' CASES.md.
BOUNDS_NS = {
    "allreduce-ring4": 1_878_000,
    "allgather-switch4": 3_753_000,
    "allreduce-4x4-chunks4": 16_902_000,
    "allreduce-4x2-100km": 1_784_250,
    "overlap-switch8": 24_354_500,
    "alltoall-switch8": 4_376_000,
}


def _validated(folder, against, *importing):
    """Imported, run in virtual time and compared, with nothing edited between."""
    stepwire("import", *importing, "-o", folder / "lab.yaml")
    stepwire("run", folder / "lab.yaml", "--engine", "virtual", "--out", folder / "run")
    done = stepwire("compare", folder / "run", "--against", against, "--tolerance", "3%", "--json", allowed=(0, 5))
    return done.returncode, json.loads(done.stdout)


def _astra_case(name):
    case = SAMPLES / "astra-cases" / name
    files = "--network", case / "network.yml", "--system", case / "system.json", "--workload", case / "workload"
    with scratch() as folder:
        return _validated(folder, case / "stdout.txt", "astra-sim", *files)


def astra():
    table = Table("ASTRA-sim's cases (target: 3%)", "case", "ASTRA-sim", "physical bound", "measured", "error", "exit")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for (name, bound_ns), (code, found) in zip(BOUNDS_NS.items(), pool.map(_astra_case, BOUNDS_NS), strict=True):
            said = " ".join(each["text"] for each in found["impossible"])
            near = abs(found["measured_s"] * 1e9 / bound_ns - 1) < 0.03
            right = code == 5 and "7 times too fast" in said and "port gpu" in said if "alltoall" in name else not code
            times = map(ms, (found["predicted_s"], bound_ns / 1e9, found["measured_s"]))
            table.row(name, *times, f"{found['error']:+.2%}", str(code), met=near and right)


def hpcc():
    files = "--topology", SAMPLES / "ns3-topology/hpcc_topology.txt", "--flows", SAMPLES / "ns3-flow-fct/hpcc_flow.txt"
    with scratch() as folder:
        title = "HPCC's two flows (target: 3% from the shared port's 33.54 ms)"
        table = Table(title, "flow", "fct.txt, one way", "measured", "error")
        _, found = _validated(folder, SAMPLES / "ns3-flow-fct/hpcc_fct.txt", "ns3", *files)
        for flow in found["fct"]["worst"]:
            near = abs(flow["measured_s"] / (2 * 200e6 * 1.048 * 8 / 100e9) - 1) < 0.03  # both share one port
            table.row(flow["name"], ms(flow["predicted_s"]), ms(flow["measured_s"]), f"{flow['error']:+.1%}", met=near)
        _million(folder)


def _million(folder):
    table = Table("A million-line fct.txt (target: 10 s and 1 GB)", "its flows", "wall time", "memory")
    for title, sizes in (("the run's, 500,000 times", 1), ("all but two unmatched", 500_000)):
        with (folder / "fct.txt").open("w") as file:
            for n in range(1_000_000):
                size = 200_000_000 + n // 2 % sizes
                start = 2 * 10**9 + n // 2 * 10**8
                file.write(f"0b000{2 + n % 2}01 0b000101 10000 100 {size} {start} {33_000_000 + n} 16772160\n")
        start_s = time.monotonic()
        argv = [STEPWIRE, "compare", folder / "run", "--against", folder / "fct.txt"]
        _, status, used = os.wait4(subprocess.Popen(argv, stdout=subprocess.DEVNULL).pid, 0)
        wall_s = time.monotonic() - start_s
        peak = used.ru_maxrss * 1024
        met = os.waitstatus_to_exitcode(status) in (0, 5) and wall_s < 10 and peak < 1e9
        table.row(title, f"{wall_s:.1f} s", f"{peak / 1e6:.0f} MB", met=met)
