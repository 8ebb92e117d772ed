"""Whole runs in real time. They assert behaviour and physical bounds; accuracy is tested in virtual time."""

import json
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

import stepwire
from stepwire.testbed.run.scaling import scale
from tests.support.closed_forms import GIB, MIB, alternating, collective, counter_error, star
from tests.support.command import running, stepwire_cli, summary_of, table
from tests.support.harness import saved

pytestmark = pytest.mark.live


def test_a_run_measures_every_flow_and_no_link_beats_its_rate(tmp_path):
    case, out = collective("all_reduce", 4, GIB, iterations=2), tmp_path / "a folder; $(of) 'runs'"
    done = stepwire_cli("run", saved(tmp_path, case.scenario), "--out", out, "--json")
    summary = json.loads(done.stdout)
    assert done.returncode == {"valid": 0, "inconclusive": 4}[summary["verdict"]]
    assert summary == summary_of(out)
    assert "iteration 1, of 0 to 1" in done.stderr

    assert case.textbook_s <= summary["iteration_time_s"]["min"] < 2 * case.textbook_s
    assert (summary["fct_s"]["count"], summary["drops"], summary["retransmits"]) == (2 * 24, 0, 0)
    assert 0 < counter_error(case, table(out / "links.csv"), iterations=2) < 0.005  # gloo's headers
    flows = table(out / "flows.csv")
    assert {(int(flow["dst"]) - int(flow["src"])) % 4 for flow in flows} == {1}
    assert {int(flow["bytes"]) for flow in flows} == {GIB // 4}
    assert all(float(flow["fct_s"]) >= float(flow["ideal_fct_s"]) for flow in flows)
    assert "values correct" in (out / "logs/rank-3.log").read_text()
    assert stepwire.load(out / "scenario.yaml").settings.scale.time == summary["scale"]["time"]

    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    again = stepwire_cli("run", "incast", "--out", out)
    assert again.returncode == 2
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_a_model_trains_with_its_table_printed(tmp_path):
    scenario = star(2, {"kind": "llm", "model": "gpt2", "buckets": 2}, iterations=1)
    done = stepwire_cli("run", saved(tmp_path, scenario), cwd=tmp_path)
    (folder,) = (tmp_path / "runs").iterdir()
    assert all(
        words in done.stdout for words in ("iteration time", "FCT p99", "error", "verdict", f"{folder}/report.html")
    )
    summary = summary_of(folder)
    assert (
        summary["iteration_time_s"]["min"] > summary["compute_time_s"] >= stepwire.load(scenario).plan.compute_time_s()
    )


def test_rates_that_the_machine_cannot_carry_are_inconclusive(tmp_path):
    case = collective("all_reduce", 4, 8 * MIB, scale={"bytes": 1, "time": 1}, iterations=1)
    done = stepwire_cli("run", saved(tmp_path, case.scenario), "--out", tmp_path / "run")
    assert done.returncode == 4
    assert "could not keep up at a time factor of 1" in done.stdout
    assert summary_of(tmp_path / "run")["attempt"] == 1


def test_a_rotor_waits_for_a_late_ranks_slice_and_never_sends_it_into_a_dark_port(tmp_path):
    scenario = collective("all_to_all", 4, 100 * MIB, "direct", scale={"bytes": 256, "time": 8}, iterations=2).scenario
    scenario["fabric"] |= {
        "kind": "ocs",
        "nic": {"rate": "100 Gb/s", "delay": "1 us"},
        "ocs": {"switch_time": "100 us", "policy": "rotor"},
        "packet": {"rate": "200 Gb/s", "delay": "2 us"},
    }
    summary = stepwire.run(scenario, out=tmp_path).summary
    assert summary["iterations"] == 2
    assert not any("no circuit" in reason for reason in summary["reasons"])


def test_an_automatic_scale_that_proves_too_fast_is_retried_and_the_attempts_are_kept(tmp_path, monkeypatch):
    real = scale.budget
    monkeypatch.setattr(scale, "budget", lambda *given: replace(real(*given), aim=1000, frame_s=0))
    result = stepwire.run(collective("all_reduce", 2, 16 * MIB, iterations=1).scenario, out=tmp_path)
    attempts = [summary_of(folder) for folder in sorted((tmp_path / "attempts").iterdir())]
    assert {summary["verdict"] for summary in attempts} == {"inconclusive"}
    factors = [summary["scale"]["time"] for summary in (*attempts, result.summary)]
    assert factors == sorted(set(factors))
    assert result.summary["attempt"] == len(factors)


def test_circuits_switch_in_real_time_and_lose_nothing(tmp_path):
    scenario, least_s, stall_s = alternating("provisioned", 0.025, (0.010, 0.015), iterations=1)
    summary = stepwire.run(scenario, out=tmp_path).summary
    assert least_s <= summary["iteration_time_s"]["min"] < 2 * least_s
    assert 0 < summary["switching_stall_s"] < 2 * stall_s
    assert (summary["drops"], summary["retransmits"], summary["reconfigurations_per_iteration"]) == (0, 0, 2)


def test_the_shell_shows_the_first_circuits_and_no_others():
    done = stepwire_cli("shell", "circuits", input="gpu0 ping -c 1 gpu1\ngpu0 ping -c 1 -W 1 gpu2\n")
    assert re.findall(r"(\d+)% packet loss", done.stdout + done.stderr) == ["0", "100"]


def test_the_shell_opens_on_a_working_fabric():
    done = stepwire_cli("shell", "ring-all-reduce", "--set", "scale.time=100", input="nodes\ngpu1 ping -c 1 gpu6\n")
    printed = done.stdout + done.stderr
    assert done.returncode == 0
    assert "rail1" in printed
    assert float(printed.partition("time=")[2].split()[0]) >= 0.6  # ms: 3 us each way, stretched 100 times


def test_ranks_that_wait_do_not_wake_and_jumbo_frames_keep_their_rate(tmp_path):
    scale = {"bytes": 8192, "time": 150, "cut_through": True}
    case = collective("all_reduce", 3, GIB, iterations=2, warmup=0, scale=scale)
    with running(tmp_path, case.scenario) as run:
        threads = list(Path(f"/proc/{run.pid_of('rank-1')}/task").iterdir())
        before = sum(map(_sleeps, threads))
        time.sleep(2)
        assert sum(map(_sleeps, threads)) - before < 100  # gloo's loop alone would make 200
        assert run.finish()[0] in (0, 4)
    assert summary_of(tmp_path / "run")["iteration_time_s"]["min"] >= case.textbook_s


def _sleeps(thread):
    return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", (thread / "status").read_text(), re.MULTILINE)[1])
