import os
import subprocess

import pytest

from tests.support.closed_forms import MIB, collective
from tests.support.command import stepwire_cli, table
from tests.support.harness import STEPWIRE, saved
from tests.support.processes import descendants, processes, wait_until
from tests.virtual.shared_boot import within_two_per_cent_above

pytestmark = pytest.mark.virtual


def test_points_run_side_by_side_and_a_killed_sweep_resumes(tmp_path):
    lab = saved(tmp_path, collective("all_reduce", 2, 16 * MIB, iterations=1, warmup=0).scenario)
    arguments = "sweep", lab, "--vary", "fabric.nic.rate=100Gb/s..400Gb/s:x2", "--baseline", lab
    arguments += "--engine", "virtual", "--out", (out := tmp_path / "sweep")
    cores = min(len(os.sched_getaffinity(0)), 3)
    with subprocess.Popen([STEPWIRE, *arguments], stderr=subprocess.DEVNULL) as sweep:
        try:
            wait_until(lambda: len(list(out.glob("points/*/.stepwire-*"))) == cores, "each core has a guest")
            family = descendants(sweep.pid)
            finished = wait_until(lambda: list(out.glob("points/*/summary.json")), "a point has finished", 200)
            family |= descendants(sweep.pid)
        finally:
            sweep.kill()
    wait_until(lambda: not family.keys() & processes().keys(), "its processes are gone", timeout_s=10)
    done = stepwire_cli(*arguments)
    assert done.returncode == 0, done.stderr
    rows = table(out / "sweep.csv")
    assert {f"points/{path.parent.name}" for path in finished} <= {row["folder"] for row in rows}
    for row, rate_bps in zip(rows, (100e9, 200e9, 400e9), strict=True):
        assert float(row["iteration_time_s"]) == within_two_per_cent_above(4e-6 + 8 * 16 * MIB / rate_bps)
    assert [float(row["slowdown"]) for row in rows] == pytest.approx([3.965, 1.988, 1], rel=0.01)
    assert len({row["byte_factor"] for row in rows}) == 1
