"""RoCE, folding, search and calibration at ten times their usual size."""

import json
import time

from benchmarks.real_clusters import nccl_tests_output
from benchmarks.table import Table
from tests.support.closed_forms import GIB, MIB, collective, incast
from tests.support.design_cases import h100s
from tests.support.harness import saved, scratch, stepwire

_VIRTUAL = "--engine", "virtual"
_ONCE = {"iterations": 1, "warmup": 0}


def _roce(folder, size):
    case = incast(4, size * 32 * MIB, transport="roce", **_ONCE)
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


CASES = {
    "RoCE: a 4-to-1 incast of 32 MiB each": _roce,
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
