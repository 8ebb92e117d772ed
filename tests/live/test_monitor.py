"""Watching real runs with a real Prometheus."""

import json
import signal

import pytest

from tests.monitoring.stand_in_grafana import grafana
from tests.monitoring.watching import Monitor, monitor, taken
from tests.support.closed_forms import MIB, collective
from tests.support.command import running, stepwire_cli, summary_of, table
from tests.support.harness import free_ports, saved
from tests.support.processes import wait_until

pytestmark = pytest.mark.live


def scenario(iterations):
    return collective("all_reduce", 2, 256 * MIB, iterations=iterations, scale={"time": 100}).scenario


def test_prometheus_has_the_iteration_times_while_the_run_goes_on(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    with monitor(runs) as watching, running(runs, scenario(16), "--capture", "gpu1") as run:
        early_s = watching.value('stepwire_last_iteration_time_seconds and on(run) stepwire_run_state{state="running"}')
        assert json.loads(watching.get("/state"))["run"]["stage"].startswith("iteration")
        run.finish()
        watching.value("stepwire_iteration_time_seconds_count == 16")
        total_s = watching.value("stepwire_iteration_time_seconds_sum")
    assert early_s in [float(row["iteration_time_s"]) for row in table(run.folder / "iterations.csv")]
    assert total_s / 16 == pytest.approx(summary_of(run.folder)["iteration_time_s"]["mean"], rel=1e-12)
    assert summary_of(run.folder)["captures"][0]["compared"] == 32


def test_one_step_records_a_run_shorter_than_a_scrape(tmp_path):
    path, port = saved(tmp_path, scenario(1) | {"warmup": 0}), free_ports(3)
    done = stepwire_cli("run", path, "--out", tmp_path / "runs/short", "--monitor", "--port", port, "--json")
    assert "warning" not in done.stderr
    (tmp_path / "runs/short").rename(tmp_path / "elsewhere")
    with monitor(tmp_path / "runs") as watching:
        stored_s = watching.value('last_over_time(stepwire_iteration_time_seconds_sum{run="short"}[1h])')
    assert stored_s == json.loads(done.stdout)["iteration_time_s"]["median"]


def test_a_prometheus_that_cannot_start_and_a_grafana_that_refuses_cost_a_run_nothing(tmp_path):
    port = free_ports(3)
    with taken(port + 1), grafana() as server:
        done = stepwire_cli(
            "run", saved(tmp_path, scenario(1)), "--port", port, "--grafana", server.url, "--json", cwd=tmp_path
        )
    assert (done.returncode in (0, 4), json.loads(done.stdout)["iterations"]) == (True, 1)
    assert "warning: Prometheus cannot listen" in done.stderr
    assert "wants a token in GRAFANA_TOKEN" in done.stderr


def test_after_ctrl_c_twice_the_live_page_the_terminal_and_the_report_say_so(tmp_path):
    port = free_ports(3)
    with running(tmp_path, scenario(1000), "--monitor", "--port", str(port)) as run:
        run.process.send_signal(signal.SIGINT)
        page = Monitor(run.process, port, None)
        shown = wait_until(lambda: (now := json.loads(page.get("/state"))["run"])["reasons"] and now, "the page knows")
        run.process.send_signal(signal.SIGINT)
        code, errors = run.finish()
    assert (shown["state"], shown["reasons"]) == ("failed", ["the run was interrupted"])
    assert (code, f"Interrupted. The results so far are in {run.folder}/report.html" in errors) == (130, True)
    assert "the run was interrupted" in (run.folder / "report.html").read_text()
