"""The exporter, a real Prometheus and the live page, on stored runs."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import stepwire
from stepwire.monitoring.grafana.dashboards import dashboards
from stepwire.monitoring.live.metrics import METRICS, RunCollector
from stepwire.monitoring.live.run_watcher import RunWatcher
from stepwire.monitoring.run_folder.files import append, create_run_folder
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Flow
from stepwire.testbed.run.preparation import prepare
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.units import format_time
from tests.monitoring.watching import ODD, monitor, taken
from tests.support.browser import check_fit, opened, program
from tests.support.command import ROOT, STORED_RUNS, stepwire_cli, summary_of
from tests.support.fabrics import all_reduce, rail
from tests.support.harness import free_ports
from tests.support.processes import descendants, processes, wait_until

pytestmark = pytest.mark.slow


def samples_of(text):
    return {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}


def test_metrics_are_clean_and_say_what_the_summaries_do(runs):
    (runs / "format-1").rename(runs / ODD)
    (runs / "damaged").mkdir()
    (runs / "damaged/run.json").write_text("{")
    with monitor(runs) as watching:
        text = watching.get("/metrics")
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    found, summary = samples_of(text), summary_of(runs / ODD)
    assert found["stepwire_measured_time_seconds", "iteration", ODD] == summary["iteration_time_s"]["median"]
    assert found["stepwire_flow_completion_time_seconds_count", ODD] == summary["fct_s"]["count"]
    buckets = {
        float(k[1]): n for k, n in found.items() if k[0] == "stepwire_iteration_time_seconds_bucket" and k[2] == ODD
    }
    assert {n for bound, n in buckets.items() if bound < summary["iteration_time_s"]["min"]} == {0}
    assert {n for bound, n in buckets.items() if bound >= summary["iteration_time_s"]["max"]} == {summary["iterations"]}


def test_256_ranks_make_no_more_series_than_16(tmp_path):
    def series(servers):
        scenario = stepwire.load(all_reduce(rail(servers, 8), "1 GB", algorithm="halving-doubling"))
        folder, stored = create_run_folder(tmp_path / str(servers), "run"), Run(STORED_RUNS / "format-1").iterations[0]
        small = choose_scale(stepwire.load("ring-all-reduce"), "virtual")
        scale = replace(small, planned_bytes=[1] * len(scenario.fabric.hops))
        prepare(folder, scenario, stepwire.predict(scenario), scale, "virtual")
        flows = (Flow(0, flow_id, 0, 0.001, None) for flow_id in Run(folder).planned)
        append(folder, *flows, replace(stored, link_bytes=scale.planned_bytes, link_drops=scale.planned_bytes))
        families = RunCollector(RunWatcher(folder)).collect()
        return sum(len(family.samples) for family in families if family.name != "stepwire_prediction_doubt_info")

    assert series(32) == series(2) < 200


def targets(board):
    return [(panel["title"], target["expr"]) for panel in board["panels"] for target in panel["targets"]]


def test_every_panel_has_data_in_a_real_prometheus_and_its_storage_lasts(runs):
    with monitor(runs) as watching:
        names = [each["metric"]["run"] for each in wait_until(lambda: watching.query("stepwire_run_info"), "a scrape")]
        assert sorted(names) == sorted(path.name for path in STORED_RUNS.iterdir())
        for title, expression in (each for board in dashboards() for each in targets(board)):
            values = [each["value"][1] for name in names for each in watching.query(expression.replace("$run", name))]
            assert set(values) - {"NaN"}, f"{title}: {expression}"
        family = descendants(watching.process.pid)
        listening = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True).stdout.splitlines()
        ours = [
            line.split()[3]
            for line in listening
            if any(f"pid={pid}," in line for pid in (watching.process.pid, *family))
        ]
        assert sorted(ours) == [f"127.0.0.1:{watching.port + n}" for n in (0, 1)]
    wait_until(lambda: not family.keys() & processes().keys(), "Prometheus has gone", 10)
    shutil.rmtree(runs / "format-1")
    with monitor(runs) as watching:
        assert watching.value('last_over_time(stepwire_run_info{run="format-1"}[1h])') == 1


def test_every_metric_is_documented():
    assert {name for name in METRICS if f"`{name}`" not in (ROOT / "docs/monitoring.md").read_text()} == set()


def test_the_page_works_while_prometheus_and_grafana_are_down(runs):
    port = free_ports(3)
    with taken(port + 1), monitor(runs, "--grafana", f"http://127.0.0.1:{port + 1}", port=port) as watching:
        wait_until(lambda: "does not answer as one" in watching.log.read_text(), "Grafana is missed")
        assert f"warning: Prometheus cannot listen on port {port + 1}" in watching.log.read_text()
        assert json.loads(watching.get("/state?run=format-1"))["run"]["state"] == "valid"
        second = stepwire_cli("monitor", "--runs", runs, "--port", port)
    assert (second.returncode, "choose another --port" in second.stderr) == (3, True)


def test_the_live_page_draws_the_newest_run_and_keeps_names_as_text(runs, tmp_path):
    (runs / "format-1-sites").rename(runs / ODD)
    manifest = json.loads((runs / ODD / "run.json").read_text())
    (runs / ODD / "run.json").write_text(json.dumps(manifest | {"nodes": ["<b>&", *manifest["nodes"][1:]]}))
    with monitor(runs) as watching, opened(watching.url) as shown:
        shown.locator(".link").first.wait_for(state="attached")
        page = shown.content()
    assert page.count('class="iteration"') == manifest["iterations"]
    assert page.count('class="link"') == len(manifest["links"])
    assert ("&lt;b&gt;&amp;" in page, "<b>" in page, '<span id="name">&lt;img src=x' in page) == (True, False, True)
    assert "An iteration takes" in page
    assert "This is the last" not in page.partition("<script>")[0]


def test_the_live_page_gives_fcts_events_and_the_report_of_the_run_in_its_address(runs, tmp_path):
    assert stepwire_cli("report", runs / "format-1-sites").returncode == 0
    (runs / "format-1/run.json").touch()
    with monitor(runs) as watching, opened(f"{watching.url}/#run=format-1-sites", 420) as shown:
        shown.locator(".link").first.wait_for(state="attached")
        page = shown.content().partition("<script>")[0]
        check_fit(shown)
        assert watching.get("/report?run=format-1-sites") == (runs / "format-1-sites/report.html").read_text()
    fcts = (format_time(summary_of(runs / "format-1-sites")["fct_s"][key]) for key in ("p50", "p99", "max"))
    assert "<td>measured</td>" + "".join(f"<td>{fct}</td>" for fct in fcts) in page.replace("µs", "us")
    assert "into iteration 1, site0 - site1 is cut." in page and page.count('class="event"') == 1
    assert '<a id="report" href="report?run=format-1-sites">' in page


def test_the_live_page_tells_of_a_second_attempt_and_forgets_a_deleted_run(tmp_path):
    folder = shutil.copytree(STORED_RUNS / "format-1", tmp_path / "watched/run")
    manifest = json.loads((folder / "run.json").read_text())
    packet = {"packet": {"iteration_time_s": 0.01, "doubts": ["Set `<b>` here."]}}
    (folder / "run.json").write_text(json.dumps(manifest | {"attempt": 2, "predicted": manifest["predicted"] | packet}))
    with monitor(folder.parent) as watching, opened(watching.url) as page:
        page.get_by_text("This is attempt 2").wait_for()
        assert "Its critical path is" in page.inner_text("#answer") and "packet model" in page.inner_html("#iterations")
        assert page.inner_html("#doubts").endswith("Set <code>&lt;b&gt;</code> here.")
        shutil.rmtree(folder)
        page.get_by_text(f"Runs in {folder.parent} will appear here.").wait_for()
        assert "An iteration takes" not in page.inner_text("body")
