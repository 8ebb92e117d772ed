"""The guest as users meet it: who can run it, what it can touch, and how it ends."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stepwire
from stepwire import RunError
from stepwire.emulator.engines import ENGINES, virtual
from stepwire.emulator.engines.engine import Launch
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Stage
from tests.emulator.link_contract.suite import run_inside
from tests.support.closed_forms import GIB, collective, star
from tests.support.command import running, stepwire_cli, summary_of
from tests.support.harness import STEPWIRE, hogs, saved
from tests.support.processes import descendants, processes, wait_until

pytestmark = pytest.mark.virtual
CASE = collective("all_reduce", 2, GIB, iterations=1)
ENDLESS = CASE.scenario | {"iterations": 5000}


@pytest.fixture
def open_folder():
    folder = Path(tempfile.mkdtemp(prefix="stepwire 'test' "))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def test_an_ordinary_user_gets_the_same_result_beside_cpu_hogs(tmp_path, open_folder):
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
    if subprocess.run([*as_user, STEPWIRE, "--version"], capture_output=True).returncode:
        pytest.skip("an ordinary user cannot read this checkout or its interpreter")
    arguments = ["run", saved(open_folder, CASE.scenario), "--engine", "virtual", "--out"]
    assert stepwire_cli(*arguments, tmp_path).returncode == 0
    with hogs(os.cpu_count()):
        env = os.environ | {"HOME": str(open_folder)} if as_user else None  # a user's own kernel is under their home
        subprocess.run([*as_user, STEPWIRE, *arguments, "run"], cwd=open_folder, env=env, check=True, timeout=600)
    quiet, hogged = (summary_of(folder)["iteration_time_s"]["median"] for folder in (tmp_path, open_folder / "run"))
    assert hogged == pytest.approx(quiet, rel=0.005)
    assert (open_folder / "run/records.jsonl").stat().st_uid != 0


@pytest.mark.parametrize(("call", "stock_ns"), [("time.monotonic_ns()", 256), ("os.access('/none', os.R_OK)", 1000)])
def test_a_call_costs_some_virtual_time_but_under_a_hundredth_of_stock_linuxs(tmp_path, call, stock_ns):
    program = f"import os, time\nstart = time.monotonic_ns()\nfor _ in range(1000): {call}\n"
    program += "open('cost', 'w').write(str((time.monotonic_ns() - start) / 1000))"
    run_inside("virtual", [sys.executable, "-c", program], tmp_path)
    assert 0 < float((tmp_path / "cost").read_text()) < stock_ns / 100


_CLOCKS = """
import ctypes, time
libc = ctypes.CDLL(None)
for clock in (time.CLOCK_MONOTONIC, time.CLOCK_REALTIME):
    for sleep_s in (0.001, 2.5):
        time.sleep(sleep_s)
        without_a_call_ns = time.clock_gettime_ns(clock)
        parts = (ctypes.c_long * 2)()
        libc.syscall(228, clock, parts)
        assert 0 <= parts[0] * 10**9 + parts[1] - without_a_call_ns <= 256
until_ns = time.monotonic_ns() + 20_000
while time.monotonic_ns() < until_ns:
    pass
open("done", "w")
"""
_ROUNDING_MODES = """
import ctypes, os, signal, threading, time
libc, libm = ctypes.CDLL(None), ctypes.CDLL("libm.so.6")
DOWN, UP = 0x400, 0x800
wrong = []
def keep(mode):
    libm.fesetround(mode)
    for _ in range(50):
        os.getppid()
        time.sleep(0.001)
        wrong.append(libm.fegetround() != mode)
threads = [threading.Thread(target=keep, args=(mode,)) for mode in (DOWN, UP)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: libm.fesetround(UP))
libc.signal(signal.SIGUSR1, handler)
libm.fesetround(DOWN)
libc.kill(os.getpid(), signal.SIGUSR1)
assert libm.fegetround() == DOWN and wrong == [False] * 100
open("done", "w")
"""


@pytest.mark.parametrize("program", [_CLOCKS, _ROUNDING_MODES], ids=["clocks", "registers"])
def test_the_kernels_short_cuts_change_nothing_that_a_program_can_see(tmp_path, program):
    run_inside("virtual", [sys.executable, "-c", program], tmp_path)
    assert (tmp_path / "done").exists()


def test_the_guest_writes_only_to_its_folder(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "outside").write_text("readable")
    run_inside("virtual", ["sh", "-c", "cat ../outside > copy; ! echo changed > ../outside"], tmp_path / "run")
    assert (tmp_path / "run/copy").read_text() == (tmp_path / "outside").read_text() == "readable"
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"copy", "log", "console.log"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_records_appear_as_it_goes_and_no_guest_process_outlives_the_command(tmp_path, number):
    with running(tmp_path, ENDLESS, "--engine", "virtual") as run:
        assert len(run.family) > 5
        run.process.send_signal(number)
        assert run.finish()[0] != 0
    assert stepwire_cli("report", run.folder).returncode == 0
    assert summary_of(run.folder)["iterations"] >= 1


@pytest.mark.parametrize(
    ("code", "explanation"),
    [
        ("x = b'x' * 2**30", "ran out of its 384 MiB of memory"),
        ("while True: pass", "hung: it has been busy but recorded nothing"),
        ("import signal; signal.pause()", "hung"),
        ("raise SystemExit('no good')", "exited with status 1; .*\nno good"),
    ],
    ids=["out of memory", "busy loop", "all asleep", "command fails"],
)
def test_a_guest_in_trouble_is_ended_and_explained(tmp_path, monkeypatch, code, explanation):
    monkeypatch.setattr(virtual, "SILENT_S", 8)
    monkeypatch.setattr(virtual, "FROZEN_S", 3)
    before = descendants(os.getpid())
    launch = Launch([sys.executable, "-c", code], tmp_path, tmp_path / "log", 2**27, wall_time_s=1)
    with pytest.raises(RunError, match=explanation), ENGINES["virtual"].start(launch) as guest:
        wait_until(guest.finished, "the guest ends")
    assert descendants(os.getpid()).keys() <= before.keys()


@pytest.mark.parametrize(
    ("number", "explanation"),
    [(signal.SIGSTOP, "hung: it has used no CPU"), (signal.SIGSEGV, "kernel panicked"), (signal.SIGKILL, "by SIGKILL")],
)
def test_a_kernel_that_stops_panics_or_dies_is_explained(tmp_path, monkeypatch, number, explanation):
    monkeypatch.setattr(virtual, "FROZEN_S", 2)
    launch = Launch(["sh", "-c", "echo up; while sleep 1; do :; done"], tmp_path, tmp_path / "log", 2**27, 1)
    with pytest.raises(RunError, match=explanation), ENGINES["virtual"].start(launch) as guest:
        wait_until(lambda: "up" in launch.log.read_text(), "the guest is up")
        family = descendants(os.getpid())
        os.kill(min(pid for pid, name in family.items() if name.startswith("linux")), number)
        wait_until(guest.finished, "the guest ends")
    assert not family.keys() & processes().keys()


def test_a_run_of_many_ranks_says_how_far_each_step_of_its_start_has_come(tmp_path):
    scenario = star(20, {"kind": "steps", "steps": [{"compute": "1 ms"}]}, iterations=1, warmup=0)
    result = stepwire.run(scenario, engine="virtual", out=tmp_path / "run")
    assert result.verdict == "valid"
    activities = {stage.activity for stage in Run(result.folder).records(Stage)}
    assert {"starting the GPUs' nodes, 80%", "forking, 80%", "connecting, 80%"} <= activities
    assert {"shaping the links, 76%", "posting receives, 80%"} <= activities  # 16 of 20 GPUs and their switch


def test_a_run_says_how_far_an_iteration_has_come_while_no_flow_ends(tmp_path):
    """The ranks are asked once a second, which is 100 ms at this scale."""
    scenario = star(2, {"kind": "steps", "steps": [{"compute": "250 ms"}]}, iterations=1, warmup=0, scale={"time": 10})
    result = stepwire.run(scenario, engine="virtual", out=tmp_path / "run")
    reached = [stage.activity for stage in Run(result.folder).records(Stage) if stage.activity.startswith("at ")]
    assert [float(text.split()[1]) for text in reached] == pytest.approx([100, 200], abs=1)
