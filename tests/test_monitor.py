"""The exporter, a real Prometheus, the live page and Grafana's client, on stored runs."""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

import stepwire
from benchmarks.fabrics import all_reduce, rail
from benchmarks.harness import free_ports
from benchmarks.processes import descendants, processes, wait_until
from stepwire.monitoring.folder import append, claim
from stepwire.monitoring.grafana.client import Grafana
from stepwire.monitoring.grafana.dashboards import dashboards
from stepwire.monitoring.live.metrics import METRICS, RunCollector
from stepwire.monitoring.live.watched import Watcher
from stepwire.monitoring.reader import Run
from stepwire.monitoring.schema import Flow
from stepwire.testbed.preparation import prepare
from stepwire.testbed.scale import choose_scale
from tests.support import ROOT, STORED_RUNS, stepwire_cli, summary_of
from tests.watching import browse, grafana, monitor, program, taken

pytestmark = pytest.mark.slow
ODD = '<img src=x onerror=console.log(1)> "{a}\\'


@pytest.fixture
def runs(tmp_path):
    shutil.copytree(STORED_RUNS, tmp_path / "runs")
    return tmp_path / "runs"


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
        folder, stored = claim(tmp_path / str(servers), "run"), Run(STORED_RUNS / "format-1").iterations[0]
        small = choose_scale(stepwire.load("ring-all-reduce"), "virtual")
        scale = replace(small, planned_bytes=[1] * len(scenario.fabric.hops))
        prepare(folder, scenario, stepwire.predict(scenario), scale, "virtual")
        flows = (Flow(0, flow_id, 0, 0.001, None) for flow_id in Run(folder).planned)
        append(folder, *flows, replace(stored, link_bytes=scale.planned_bytes, link_drops=scale.planned_bytes))
        return sum(len(family.samples) for family in RunCollector(Watcher(folder)).collect())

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


def test_dashboards_fit_grafanas_schemas(samples):
    def check(data, name, definition):
        definitions = json.loads((samples / f"grafana/{name}.jsonschema.json").read_text())["definitions"]
        jsonschema.validate(
            data, {"$ref": f"#/definitions/{definition}", "definitions": definitions}, jsonschema.Draft7Validator
        )

    for board in dashboards():
        check(board, "dashboard", "Dashboard")
        assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
        for panel in board["panels"]:
            check(panel["options"], panel["type"], "Options")
            assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
            for target in panel["targets"]:
                check(target, "prometheus", "Dataquery")


def tell(server, runs):
    client = Grafana(server.url)
    client.set_up("http://127.0.0.1:1")
    with Watcher(runs).runs() as watched:
        for each in watched:
            client.annotate(each)


def test_setting_up_grafana_twice_changes_nothing(runs, monkeypatch):
    monkeypatch.setenv("GRAFANA_TOKEN", "right-secret")
    with grafana() as server:
        tell(server, runs)
        once = json.dumps([server.things, server.annotations])
        tell(server, runs)
    assert json.dumps([server.things, server.annotations]) == once
    assert len(server.things) == 2 + len(dashboards())
    assert "format-1-sites, iteration 1: site0 - site1 is cut" in [each["text"] for each in server.annotations]


def test_the_client_uses_only_published_routes_and_fields(runs, samples, monkeypatch):
    monkeypatch.setenv("GRAFANA_TOKEN", "right-secret")
    published = json.loads((samples / "grafana/routes-13.0.json").read_text())
    commands = {
        "addDataSource": "AddDataSourceCommand",
        "updateDataSourceByUID": "UpdateDataSourceCommand",
        "createFolder": "CreateFolderCommand",
        "postDashboard": "SaveDashboardCommand",
        "postAnnotation": "PostAnnotationsCmd",
    }
    with grafana() as server:
        tell(server, runs)
        tell(server, runs)
    used = set()
    for method, path, body in server.requests:
        (route,) = (
            r
            for r in published["routes"]
            if r["method"] == method and re.fullmatch(re.sub("{.*?}", "[^/]+", r["path"]), path)
        )
        used.add(route["operationId"])
        assert not body or set(body) <= set(published["fields"][commands[route["operationId"]]])
    assert used > set(commands)


def test_a_refused_token_is_explained_once_and_never_shown(runs):
    with grafana() as server, monitor(runs, "--grafana", server.url, GRAFANA_TOKEN="wrong-secret") as watching:
        wait_until(lambda: len(server.requests) > 1, "it has tried again")
        assert "stepwire_run_info" in watching.get("/metrics")
    assert watching.log.read_text().count("refused the token in GRAFANA_TOKEN (401)") == 1
    assert not any(b"secret" in path.read_bytes() for path in (watching.log, *runs.glob(".monitor/*.*")))


def test_the_page_works_while_prometheus_and_grafana_are_down(runs):
    port = free_ports(3)
    with taken(port + 1), monitor(runs, "--grafana", f"http://127.0.0.1:{port + 1}", port=port) as watching:
        wait_until(lambda: "does not answer as one" in watching.log.read_text(), "Grafana is missed")
        assert f"warning: Prometheus cannot listen on port {port + 1}" in watching.log.read_text()
        assert json.loads(watching.get("/state?run=format-1"))["run"]["state"] == "valid"
        second = stepwire_cli("monitor", "--runs", runs, "--port", port)
    assert (second.returncode, "choose another --port" in second.stderr) == (3, True)


def test_an_installed_grafana_is_started_on_loopback_with_provisioning_files(runs, tmp_path):
    (stand_in := tmp_path / "grafana").write_text('#!/bin/sh\necho "$@"; env; exec sleep 60\n')
    stand_in.chmod(0o755)
    with monitor(runs, PATH=f"{tmp_path}:{os.environ['PATH']}", GRAFANA_TOKEN="secret") as watching:
        told = wait_until(
            lambda: "GF_SERVER" in (text := (runs / ".monitor/grafana.log").read_text()) and text, "it starts"
        )
    settings = dict(line.split("=", 1) for line in told.splitlines() if line.startswith("G"))
    assert (settings["GF_SERVER_HTTP_ADDR"], "GRAFANA_TOKEN" in settings) == ("127.0.0.1", False)
    folder = runs / settings["GF_PATHS_PROVISIONING"]
    assert json.loads((folder / "datasources/stepwire.yaml").read_text())["datasources"][0]["url"].endswith(
        str(watching.port + 1)
    )
    boards = json.loads((folder / "dashboards/stepwire.yaml").read_text())["providers"][0]["options"]["path"]
    assert len(list((runs / boards).glob("*.json"))) == 4


@pytest.mark.skipif("STEPWIRE_TEST_GRAFANA" not in os.environ, reason="STEPWIRE_TEST_GRAFANA names no Grafana")
def test_a_real_grafana_takes_the_dashboards_and_reaches_prometheus(runs):
    url = os.environ["STEPWIRE_TEST_GRAFANA"]
    for _ in range(2):
        with monitor(runs, "--grafana", url) as watching:
            wait_until(lambda: "Grafana" in watching.log.read_text(), "Grafana has answered")
            api = Grafana(url)._face.api
            assert api.GET("/datasources/uid/stepwire/health")["status"] == "OK"
            assert {board["uid"] for board in dashboards()} <= {each["uid"] for each in api.GET("/search?tag=stepwire")}
            wait_until(lambda api=api: api.GET("/annotations?tags=stepwire&tags=fault"), "faults are annotated")
        assert "warning" not in watching.log.read_text()


def test_the_live_page_draws_the_newest_run_and_keeps_names_as_text(runs, tmp_path):
    (runs / "format-1-sites").rename(runs / ODD)
    manifest = json.loads((runs / ODD / "run.json").read_text())
    (runs / ODD / "run.json").write_text(json.dumps(manifest | {"nodes": ["<b>&", *manifest["nodes"][1:]]}))
    with monitor(runs) as watching:
        page = browse(watching.url, tmp_path)
    assert page.count('class="iteration"') == manifest["iterations"]
    assert page.count('class="link"') == len(manifest["links"])
    assert ("&lt;b&gt;&amp;" in page, "<b>" in page, '<span id="name">&lt;img src=x' in page) == (True, False, True)
    assert "An iteration takes" in page
    assert "This is the last" not in page.partition("<script>")[0]


def test_the_lab_vm_is_valid_and_its_script_writes_its_services(tmp_path):
    env = os.environ | {"VAGRANT_HOME": str(tmp_path / "vagrant"), "VAGRANT_DOTFILE_PATH": str(tmp_path / "dot")}
    env |= {"VAGRANT_CHECKPOINT_DISABLE": "1", "STEPWIRE_CPUS": "2"}
    checked = subprocess.run(
        [program("vagrant"), "validate", "--ignore-provider"], cwd=ROOT, env=env, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr
    for _ in range(2):
        subprocess.run([ROOT / "scripts/provision", "--root", tmp_path], check=True)
    unit = (tmp_path / "etc/systemd/system/stepwire-monitor.service").read_text()
    command = shlex.split(re.search("ExecStart=(.*)", unit)[1])
    assert (command[1], command[4:6]) == ("monitor", ["--host", "127.0.0.1"])
    with monitor(tmp_path / "runs", *command[4:]) as watching:
        url = json.loads((tmp_path / "etc/grafana/provisioning/datasources/stepwire.yaml").read_text())["datasources"][
            0
        ]["url"]
        assert (url, watching.value("up")) == ("http://127.0.0.1:9465", 1)
    assert "sch_netem" in (tmp_path / "etc/modules-load.d/stepwire.conf").read_text().split()
