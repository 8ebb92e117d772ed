"""Whatever goes wrong in mid-run is named, nothing is left behind, and the records so far can be read."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from stepwire.emulator.engines.live import Live
from stepwire.emulator.host.system import tool_path
from tests.support.closed_forms import star
from tests.support.command import running, stepwire_cli, summary_of, table
from tests.support.harness import STEPWIRE, saved
from tests.support.processes import descendants, processes, wait_until

pytestmark = pytest.mark.live
STEPS = [{"op": "all_reduce", "size": "64 MiB", "groups": [[0, 1], [2, 3]]}]
ENDLESS = star(4, {"kind": "steps", "steps": STEPS}, iterations=500, warmup=0, scale={"time": 300})


def host_state():
    settings = ("core/rmem_max", "core/wmem_max", "core/netdev_max_backlog", "ipv4/tcp_rmem", "ipv4/tcp_wmem")
    settings += ("ipv4/ip_forward", "ipv4/neigh/default/gc_thresh1", "ipv4/tcp_mem")
    paths = [Path("/proc/sys/net", name) for name in settings] + [Path("/proc/self/mounts"), Path("/proc/net/route")]
    return [path.read_text() for path in paths if path.exists()], sorted(Path("/sys/class/net").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_but_readable_records(tmp_path, number):
    before = host_state()
    with running(tmp_path, ENDLESS) as run:
        assert {"rank-0", "rank-3", "sleep"} <= set(run.family.values())
        run.process.send_signal(number)
        code, errors = run.finish()
    assert code == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in errors
    assert host_state() == before
    assert stepwire_cli("report", run.folder).returncode == 0
    assert summary_of(run.folder)["verdict"] == "failed"
    assert len(table(run.folder / "flows.csv")) >= 8


def test_two_runs_coexist_and_ask_no_resolver(tmp_path):
    with running(tmp_path, ENDLESS) as first:
        (tmp_path / "second").mkdir()
        short = saved(tmp_path / "second", ENDLESS | {"iterations": 1})
        assert stepwire_cli("run", short, "--out", tmp_path / "second/run").returncode in (0, 4)
        assert first.process.poll() is None
        rows = [line.split() for line in Path(f"/proc/{first.pid_of('rank-1')}/net/snmp").read_text().splitlines()]
    counters = {
        (names[0], n): v
        for names, values in zip(rows[::2], rows[1::2], strict=True)
        for n, v in zip(names, values, strict=True)
    }
    assert int(counters["Tcp:", "OutSegs"]) > 0
    assert counters["Udp:", "OutDatagrams"] == counters["Ip:", "OutNoRoutes"] == "0"


@pytest.mark.parametrize(
    ("number", "trouble"), [(signal.SIGKILL, "rank 2 was killed by SIGKILL"), (signal.SIGSTOP, "rank 2 is stuck")]
)
def test_a_dead_or_stuck_rank_is_named_with_its_log(tmp_path, number, trouble):
    with running(tmp_path, ENDLESS) as run:
        os.kill(run.pid_of("rank-2"), number)
        code, errors = run.finish(timeout_s=40)
    assert code == 1
    assert trouble in errors
    assert str(run.folder / "logs/rank-2.log") in errors
    assert trouble in summary_of(run.folder)["reasons"][0]


def test_a_rank_that_crashes_leaves_its_threads_places_in_its_log(tmp_path):
    with running(tmp_path, ENDLESS) as run:
        os.kill(run.pid_of("rank-2"), signal.SIGSEGV)
        _, errors = run.finish(timeout_s=40)
    assert "rank 2 was killed by SIGSEGV" in errors
    assert "in serve" in (run.folder / "logs/rank-2.log").read_text()


def test_a_cut_link_ends_the_run_at_its_time_out_and_is_named(tmp_path):
    with running(tmp_path, ENDLESS | {"timeout": "10 ms"}) as run:
        as_root = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        enter = ["nsenter", f"--target={run.pid_of('rank-3')}", *as_root, "--net"]
        subprocess.run([*enter, "ip", "link", "set", "eth0", "down"], check=True, env={"PATH": tool_path()})
        code, errors = run.finish(timeout_s=40)
    assert code == 1
    assert "nothing has moved for 3 s (10 ms of the scenario's): the link gpu3 -> rail0 is down" in errors


def test_a_dead_delay_line_is_named(tmp_path):
    if Live().has_netem():
        pytest.skip("this kernel has netem, so runs use no delay line")
    with running(tmp_path, ENDLESS) as run:
        os.kill(run.pid_of("delay_loop"), signal.SIGKILL)
        code, errors = run.finish(timeout_s=40)
    assert code == 1
    assert "the delay line" in errors


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_shell_and_its_fabric(number):
    with subprocess.Popen([STEPWIRE, "shell", "incast"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout.read(8) == b"mininet>"
        family = descendants(shell.pid)
        assert len(family) > 9
        shell.send_signal(number)
        wait_until(lambda: not family.keys() & processes().keys(), "its processes are gone", timeout_s=10)
