"""Small cases of benchmarks/interruptions.py and benchmarks/start_up_and_growth.py, and the demo."""

import json
import subprocess
from operator import itemgetter

import psutil
import pytest

from benchmarks.busy_machine import UNPRIVILEGED
from benchmarks.interruptions import filled, killed
from benchmarks.start_up_and_growth import own_start, stock_start
from tests.support.closed_forms import MIB, NIC, collective
from tests.support.command import stepwire_cli, table
from tests.support.harness import STEPWIRE, saved
from tests.support.processes import wait_until

pytestmark = pytest.mark.live


def test_a_full_disk_fails_the_run_and_harms_nothing(tmp_path):
    assert filled(tmp_path) == []


@pytest.mark.parametrize(
    ("command", "after_s", "choose"),
    [
        ("run, live", 0.4, None),
        ("run, live", 3, None),
        ("run, live", 5, itemgetter(-1)),
        ("sweep", 4, None),
        ("a script", 3, None),
    ],
)
def test_a_kill_leaves_nothing(tmp_path, command, after_s, choose):
    assert killed(tmp_path, command, after_s, choose) == []


@pytest.mark.parametrize("helper", ["stepwire-watcher", "stepwire-remover"])
def test_a_sweep_that_is_ended_after_its_points_helper_was_killed_leaves_nothing(tmp_path, helper):
    def innermost(family):
        wait_until(lambda: list(tmp_path.rglob("records.jsonl")), "the point is running")
        return [each for each in family[0].parent().children(recursive=True) if helper in each.cmdline()][-1]

    assert killed(tmp_path, "sweep", 4, innermost) == []


def test_a_run_whose_node_is_killed_says_so(tmp_path):
    lab = saved(tmp_path, collective("all_reduce", 2, 2**28, iterations=500).scenario)
    argv = [STEPWIRE, "run", lab, "--out", tmp_path / "run"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "iteration" in line)
        next(each for each in psutil.Process(process.pid).children(recursive=True) if each.name() == "sleep").kill()
        errors = process.stderr.read()
    assert process.returncode == 1
    assert "the process of an emulated node has gone" in errors and "Traceback" not in errors


def test_forked_ranks_take_less_memory_than_an_interpreter_each():
    (*_, theirs), (*_, ours) = stock_start(4), own_start(4)
    assert 0 < ours < theirs


def test_a_run_needs_no_root_and_no_name_reaches_a_shell(tmp_path):
    if subprocess.run([*UNPRIVILEGED, STEPWIRE, "doctor"], capture_output=True, text=True).stdout.startswith(
        "live engine: not"
    ):
        pytest.skip("this machine allows no user namespaces, or keeps /dev/net/tun from them")
    names = [
        f"$(touch {tmp_path}/ran)",
        f"`touch {tmp_path}/ran`",
        f"x'; touch {tmp_path}/ran; '\"\ntouch {tmp_path}/ran",
    ]
    links = [{"a": name, "b": names[2], **NIC} for name in names[:2]]
    fabric = {"kind": "graph", "gpus": names[:2], "switches": names[2:], "links": links}
    workload = {"kind": "flows", "flows": [{"src": 0, "dst": 1, "size": f"{MIB} B", "name": names[0]}]}
    argv = [*UNPRIVILEGED, STEPWIRE, "run", saved(tmp_path, {"fabric": fabric, "workload": workload}), "--out", "run"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode in (0, 4), done.stderr
    assert table(tmp_path / "run/flows.csv")[0]["collective"] == names[0]
    assert not (tmp_path / "ran").exists()


def test_the_demo_ends_on_a_page_of_its_four_runs(tmp_path):
    workload = "workload={kind: steps, steps: [{compute: 10 ms}, {op: send, src: 0, dst: 4, size: 1 GB}]}"
    quick = "--set", workload, "--set", "iterations=2", "--set", "nccl=tuned"
    done = stepwire_cli("demo", *quick, "--out", tmp_path / "demo", "--json")
    assert done.returncode in (0, 4), done.stderr
    runs = json.loads(done.stdout)["runs"]
    # The compute, and some microseconds for NCCL to start its send.
    waits_s = pytest.approx(0.01, abs=1e-4)
    assert [(run["iterations"], run["computed_wait_s"]) for run in runs.values()] == [(2, waits_s)] * 4
    assert all(run["network_time_s"] > 0.02 for run in runs.values())
    times_s = {name: run["iteration_time_s"]["min"] - run["computed_wait_s"] for name, run in runs.items()}
    assert times_s["rail"] > 0.02 and times_s["circuits"] > 0.02 and times_s["two-sites"] > 0.02 + 0.0019
    # Only the first iteration waits for the circuit, which then stays up. NCCL's wait passes while it switches.
    assert runs["circuits"]["iteration_time_s"]["max"] > 0.01 + 0.02 + 0.025
    page = (tmp_path / "demo/report.html").read_text()
    assert "4 runs side by side" in page and all(f">{name}</a>" in page for name in times_s)
