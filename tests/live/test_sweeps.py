import subprocess
import sys
import tempfile

import pytest

from benchmarks.cases import MIB, collective
from benchmarks.harness import saved
from stepwire.emulator.engines.engine import environment
from stepwire.emulator.engines.live import isolated
from tests.support import ROOT, stepwire_cli, summary_of, table

pytestmark = pytest.mark.live


def test_a_sweep_on_ray_survives_a_killed_worker_and_brings_its_folders_back(tmp_path):
    pytest.importorskip("ray", reason="the ray extra is not installed")
    lab, out = saved(tmp_path, collective("all_reduce", 2, 16 * MIB, iterations=2).scenario), tmp_path / "sweep"
    argv = [
        sys.executable,
        "-m",
        "tests.live.ray_cluster",
        lab,
        "--vary",
        "fabric.nic.rate=100Gb/s,400Gb/s",
        "--out",
        out,
    ]
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        env = environment() | {"RAY_TMPDIR": short, "TMPDIR": short}
        done = subprocess.run(isolated(argv), cwd=ROOT, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode in (0, 4), done.stdout + done.stderr
    for row, rate_bps in zip(table(out / "sweep.csv"), (100e9, 400e9), strict=True):
        assert summary_of(out / row["folder"])["iteration_time_s"]["min"] > 8 * 16 * MIB / rate_bps
        assert (out / row["folder"] / "logs/rank-1.log").is_file()


def test_a_list_of_sizes_prints_the_table_of_nccl_tests(tmp_path):
    lab = saved(tmp_path, collective("all_gather", 2, MIB, iterations=1).scenario)
    done = stepwire_cli("run", lab, "--set", "workload.size=[8 B, 1 GB]", "--out", tmp_path / "run")
    assert done.returncode in (0, 4), done.stderr
    assert "busbw (GB/s)" in done.stdout and stepwire_cli("report", tmp_path / "run").returncode == 0
    small, large = summary_of(tmp_path / "run")["sizes"]
    assert small["time_s"] > 2e-6 and large["busbw_bytes_per_s"] == large["algbw_bytes_per_s"] / 2 < 50e9
