import signal
import subprocess
import sys
import tempfile

import pytest

from stepwire.emulator.engines.engine import environment
from stepwire.emulator.engines.live import isolated
from stepwire.monitoring.run_folder.reader import Run
from tests.support.closed_forms import MIB, collective
from tests.support.command import ROOT, stepwire_cli, summary_of, table
from tests.support.harness import STEPWIRE, saved
from tests.support.processes import wait_until
from tests.support.transport_forms import PLUG_INS

pytestmark = pytest.mark.live


def test_a_sweep_on_ray_survives_a_killed_worker_and_brings_its_folders_back(tmp_path):
    pytest.importorskip("ray", reason="the ray extra is not installed")
    transport = {"kind": "roce", "congestion_control": f"{PLUG_INS}/dcqcn_plug_in.py:Dcqcn"}
    lab = saved(tmp_path, collective("all_reduce", 2, 16 * MIB, iterations=2).scenario | {"transport": transport})
    out = tmp_path / "sweep"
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


def test_ctrl_c_gives_the_point_in_progress_a_verdict_and_the_sweep_its_table(tmp_path):
    path = saved(tmp_path, collective("all_reduce", 2, 256 * MIB, scale={"time": 100}).scenario)
    argv = [STEPWIRE, "sweep", path, "--vary", "iterations=1,1000,2", "--out", tmp_path / "sweep"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list(tmp_path.glob("sweep/points/*/records.jsonl"))) == 2, "the second point runs", 200)
        process.send_signal(signal.SIGINT)
        assert "The same command resumes the sweep" in process.communicate(timeout=100)[1]
    first, second, third = table(tmp_path / "sweep/sweep.csv")
    assert first["iteration_time_s"] and (tmp_path / "sweep/report.html").exists()
    assert (second["verdict"], third["verdict"]) == ("interrupted", "not run")
    assert Run(tmp_path / "sweep" / second["folder"]).manifest.label == "iterations = 1000"
    assert summary_of(tmp_path / "sweep" / second["folder"])["verdict"] == "failed"
