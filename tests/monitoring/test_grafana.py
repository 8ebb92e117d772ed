"""The dashboards, the client, the checks and a local Grafana. The server is a stand-in, before a real Prometheus."""

import configparser
import json
import os
import re
import sys
from math import inf
from urllib.parse import parse_qs, urlsplit

import jsonschema
import pytest

from stepwire.monitoring.grafana import local
from stepwire.monitoring.grafana.client import Grafana
from stepwire.monitoring.grafana.dashboards import dashboards
from stepwire.monitoring.live.run_watcher import RunWatcher
from stepwire.monitoring.run_folder.files import append
from stepwire.monitoring.run_folder.schema import Verdict
from tests.monitoring.stand_in_grafana import grafana, install
from tests.monitoring.watching import ODD, monitor
from tests.support.command import stepwire_cli
from tests.support.harness import free_ports
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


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
    with RunWatcher(runs).runs() as watched:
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


def colour_of(panel, value):
    """As Grafana's "Configure thresholds" has it: that of the highest threshold which the value meets."""
    defaults = panel["fieldConfig"]["defaults"]
    assert (defaults["color"]["mode"], defaults["thresholds"]["mode"]) == ("thresholds", "absolute")
    return [step["color"] for step in defaults["thresholds"]["steps"] if value >= (step["value"] or -inf)][-1]


def test_a_failed_run_is_red_an_inconclusive_one_amber_and_no_figure_is_coloured(runs):
    for name, verdict in (("format-1", "failed"), ("format-1-sites", "inconclusive")):
        append(runs / name, Verdict(verdict, ["a reason"], 1.0))
    stats = [panel for board in dashboards() for panel in board["panels"] if panel["type"] == "stat"]
    verdicts = [panel for panel in stats if panel["title"].startswith("Verdict")]
    assert len(verdicts) == 2
    with monitor(runs) as watching:
        watching.value("stepwire_run_state")
        for panel in verdicts:
            expressions = (panel["targets"][0]["expr"].replace("$run", path.name) for path in runs.glob("format-*"))
            series = [each for expression in expressions for each in watching.query(expression)]
            shown = {each["metric"]["state"]: colour_of(panel, float(each["value"][1])) for each in series}
            assert shown == {"valid": "green", "inconclusive": "orange", "failed": "red"}
    assert {colour_of(panel, value) for panel in stats if panel not in verdicts for value in (0.5, 6e4)} == {"text"}


def test_the_other_dashboards_are_in_sight_and_keep_the_chosen_run():
    for board in dashboards():
        assert [(link["includeVars"], link["keepTime"]) for link in board["links"]] == [(True, True)]
        assert [variable["name"] for variable in board["templating"]["list"]] == ["run"]
        assert "inControlsMenu" not in json.dumps(board)


def begin_again(runs, name, new_name):
    """Make a stored run the newest, and one that has not ended."""
    folder = runs.with_name("staged")
    (runs / name).rename(folder)
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"created": "2099-01-01T00:00:00+00:00"}))
    records = (folder / "records.jsonl").read_text().splitlines(keepends=True)
    (folder / "records.jsonl").write_text("".join(line for line in records if '"Verdict"' not in line))
    folder.rename(runs / new_name)


def test_the_first_choice_of_run_is_the_newest_and_its_address_is_printed(runs):
    (variable,) = dashboards()[0]["templating"]["list"]
    expression = re.fullmatch(r"query_result\((.*)\)", variable["query"])[1].replace("${__range_s}", "900")
    name = "g " + ODD  # neither first nor last in the alphabet
    (runs / "format-1-sites").rename(runs / "zebra")
    with grafana() as server, monitor(runs, "--grafana", server.url, GRAFANA_TOKEN="right-secret") as watching:
        wait_until(lambda: "Grafana: " in watching.log.read_text(), "Grafana is set up")
        begin_again(runs, "format-1", name)
        (printed,) = wait_until(lambda: re.findall(r"Grafana: (.*\?.*)", watching.log.read_text()), "it has an address")
        watching.value("stepwire_run_start_time_seconds > 4e9")  # the run of 2099 has been scraped
        series = wait_until(lambda: watching.query(expression), "Prometheus answers")
    # Grafana writes each series like this, and takes the choices from those lines in their order.
    lines = ['{run="' + each["metric"]["run"] + '"} ' + each["value"][1] + " 1700000000000" for each in series]
    choices = [re.search(variable["regex"].strip("/"), line)[1] for line in lines]
    assert (variable["sort"], choices[0], "zebra" in choices) == (0, name, True)
    assert (urlsplit(printed).path, parse_qs(urlsplit(printed).query)) == (
        "/grafana/d/stepwire-overview",
        {"var-run": [name]},
    )
    assert "warning" not in watching.log.read_text()


def doctor(url, token="right-secret"):
    """Its exit code, and what it found wrong."""
    done = stepwire_cli("doctor", "--grafana", url, "--json", env=os.environ | {"GRAFANA_TOKEN": token})
    findings = json.loads(done.stdout)["grafana"]["findings"]
    return done.returncode, {each["what"]: f"{each['detail']}; {each['fix']}" for each in findings if not each["ok"]}


def test_doctor_says_exactly_what_is_wrong_with_a_grafana(runs):
    def only(what, words):
        code, wrong = doctor(server.url)
        assert (code, list(wrong)) == (3, [what])
        assert words in wrong[what]

    with grafana() as server:
        assert len(doctor(server.url)[1]) == 1 + len(dashboards())
        with monitor(runs, "--grafana", server.url, GRAFANA_TOKEN="right-secret") as watching:
            wait_until(lambda: "Grafana: " in watching.log.read_text(), "Grafana is set up")
            assert doctor(server.url) == (0, {})
            assert "refused the token" in doctor(server.url, "wrong-secret")[1]["data source"]
            for fault, what, words in (
                ("database", "health", "its database is failing"),
                ("plugin", "data source", "no Prometheus plugin"),
                ("query", "query", "bad_data: no such function"),
                ("series", "query", "has no series"),
                ("password", "password", "admin/admin"),
            ):
                server.fault = fault
                only(what, words)
            server.fault = None
            flows = server.things.pop("/dashboards/uid/stepwire-flows")
            only("dashboard stepwire-flows", "missing")
            del flows["dashboard"]["panels"][0]
            server.things["/dashboards/uid/stepwire-flows"] = flows
            only("dashboard stepwire-flows", "this release's: Median FCT;")
            server.things["/dashboards/uid/stepwire-flows"] = {"dashboard": dashboards()[1]}
            assert "not as Grafana" in doctor(watching.url)[1]["health"]
        only("data source", f"cannot query Prometheus at http://127.0.0.1:{watching.port + 1}")
    assert "does not answer" in doctor(f"http://127.0.0.1:{free_ports(1)}")[1]["health"]


@pytest.fixture
def packaged_grafana(tmp_path):
    """The environment for a stand-in like Debian's package, whose command on the PATH fails for an ordinary user."""
    install(tmp_path / "usr", sys.executable)
    return {"PATH": f"{tmp_path}/usr/sbin:{os.environ['PATH']}", "GRAFANA_TOKEN": "secret"}


def test_a_local_grafana_has_no_administrator_and_downloads_nothing(runs, packaged_grafana, tmp_path):
    with monitor(runs, GF_SERVER_HTTP_ADDR="0.0.0.0", **packaged_grafana) as watching:
        wait_until(lambda: "Grafana" in watching.log.read_text(), "Grafana has answered")
        assert doctor(f"http://127.0.0.1:{watching.port + 2}", token="") == (0, {})
    assert f"Grafana: http://127.0.0.1:{watching.port + 2}/d/stepwire-overview\n" in watching.log.read_text()
    assert "warning" not in watching.log.read_text()
    variables = json.loads((runs / ".monitor/grafana.log").read_text())
    assert (variables["GF_SERVER_HTTP_ADDR"], "GRAFANA_TOKEN" in variables) == ("127.0.0.1", False)
    config = configparser.ConfigParser()
    config.read(runs / ".monitor/grafana/grafana.ini")
    assert config.getboolean("security", "disable_initial_admin_creation")
    assert config.getboolean("plugins", "preinstall_disabled")
    assert not any(config.getboolean("analytics", key) for key in ("check_for_updates", "check_for_plugin_updates"))
    assert config["paths"]["bundled_plugins"] == f"{tmp_path}/usr/share/grafana/data/plugins-bundled"


def test_a_local_grafana_that_cannot_start_gets_a_warning_and_no_address(runs, packaged_grafana, tmp_path):
    (tmp_path / "usr/share/grafana/bin/grafana").unlink()  # which leaves the wrapper
    with monitor(runs, **packaged_grafana) as watching:
        wait_until(lambda: "Grafana exited with status 1" in watching.log.read_text(), "Grafana has failed")
    assert "permission denied" in watching.log.read_text() and "Grafana: http" not in watching.log.read_text()


def test_the_packages_bundled_plugins_are_named_where_it_moves_them(tmp_path, monkeypatch):
    monkeypatch.setenv("GF_PATHS_HOME", "/usr/share/grafana")
    _, variables = local.configure(tmp_path / "grafana", tmp_path, "127.0.0.1", 3000, "http://127.0.0.1:9465")
    assert variables["GF_PATHS_BUNDLED_PLUGINS"] == "/var/lib/grafana/plugins-bundled"


@pytest.mark.skipif("STEPWIRE_TEST_GRAFANA" not in os.environ, reason="STEPWIRE_TEST_GRAFANA names no Grafana")
def test_a_real_grafana_takes_the_dashboards_and_reaches_prometheus(runs):
    url = os.environ["STEPWIRE_TEST_GRAFANA"]
    for _ in range(2):
        with monitor(runs, "--grafana", url) as watching:
            wait_until(lambda: "Grafana" in watching.log.read_text(), "Grafana has answered")
            assert stepwire_cli("doctor", "--grafana", url).returncode == 0
            api = Grafana(url)._face.api
            wait_until(lambda api=api: api.GET("/annotations?tags=stepwire&tags=fault"), "faults are annotated")
        assert "warning" not in watching.log.read_text()
