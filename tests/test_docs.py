"""The manual's examples work, and it names every setting, column and public name."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import stepwire
from stepwire.emulator.circuits.policies import POLICIES
from stepwire.emulator.transports.settings import choose_transport
from stepwire.monitoring.analysis.summary import summarise
from stepwire.monitoring.analysis.tables import TABLES
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.predict.loading.build import build
from stepwire.testbed.predict.models.catalogue import MODELS
from stepwire.testbed.predict.notices import rules
from stepwire.testbed.scenario.examples import examples
from stepwire.testbed.scenario.parsing.parser import parse
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.workloads.algorithms.catalogue import ALGORITHMS
from tests.support.closed_forms import MIB, collective, star
from tests.support.command import ROOT, STORED_RUNS, stepwire_cli, table
from tests.support.real_gpus import best_s
from tests.support.schedule_cases import even_pipeline

SETTINGS_PAGES = (
    "scenario.md",
    "algorithms.md",
    "circuits.md",
    "sites.md",
    "faults.md",
    "training.md",
    "experts.md",
    "schedules.md",
    "fake-tensors.md",
    "profiles.md",
    "real-clusters.md",
    "nccl.md",
    "roce.md",
    "ultra-ethernet.md",
    "plug-ins.md",
    "design.md",
    "policies.md",
    "railx.md",
)
PAGES_WITH_COMMANDS = (
    "algorithms",
    "commands",
    "design",
    "experts",
    "explain",
    "faults",
    "folding",
    "method",
    "nccl",
    "predictions",
    "roce",
    "schedules",
    "sweeps",
    "training",
    "ultra-ethernet",
)
WITH_STEPWIRE = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands_in(page):
    found = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    lines = [line for block in found for line in block.splitlines() if not line.startswith("scripts/")]
    assert lines
    return lines


def python_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def named_in(*pages):
    quoted = (each for page in pages for each in re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))
    return {word for each in quoted for word in re.findall(r"\w+", each)}


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: " ".join(block.split()[:3]))
def test_scenario_examples_predict(block):
    scenario = collective("all_reduce", 4, MIB).scenario | yaml.safe_load(block)
    scenario |= {"workload": None} if "jobs" in scenario else {}
    summary = stepwire.predict(scenario).summary
    least_s = max(summary["compute_time_s"], summary["bound"]["iteration_time_s"])
    assert summary["predicted"]["flow"]["iteration_time_s"] >= least_s * (1 - 1e-9) > 0


def test_the_json_schema_takes_every_example_and_no_typo():
    validator = jsonschema.Draft202012Validator(schema := json.loads(stepwire_cli("schema").stdout))
    validator.check_schema(schema)
    usual = collective("all_reduce", 4, MIB).scenario
    files = [*examples().values(), *STORED_RUNS.glob("*/scenario.yaml")]
    for text in (*blocks("yaml"), *(path.read_text() for path in files)):
        validator.validate(usual | yaml.safe_load(text))
    for wrong in ({"itertions": 3}, {"timeout": 5}, {"workload": {"kind": "collective", "op": "sum", "size": "1 B"}}):
        assert not validator.is_valid(usual | wrong)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES_WITH_COMMANDS)])
def test_commands_work(tmp_path, page):
    for line in commands_in(page):  # whole runs have tests of their own
        subprocess.run(
            line.replace("stepwire run", "stepwire check"), shell=True, check=True, cwd=tmp_path, env=WITH_STEPWIRE
        )


@pytest.mark.slow
def test_the_commands_for_a_plug_in_work(tmp_path):
    (tmp_path / "timely.py").write_text(python_in("plug-ins.md"))
    test_commands_work(tmp_path, "docs/plug-ins.md")
    assert len({row["best_s"] for row in table(next(tmp_path.rglob("sweep.csv")))}) == 2


@pytest.mark.slow
def test_the_guide_goes_from_a_script_to_a_plot(tmp_path):
    texts = re.findall(r"```text\n(.*?)```", (ROOT / "docs/your-job.md").read_text(), re.DOTALL)
    (tmp_path / "far.yaml").write_text(next(text for text in texts if "long_haul" in text))
    for line in commands_in("docs/your-job.md"):
        subprocess.run(line, shell=True, check=True, cwd=tmp_path, env=WITH_STEPWIRE)
    times_s = {
        (row["nccl"], row["fabric.long_haul.distance"]): float(row["best_s"])
        for row in table(tmp_path / "distance/sweep.csv")
    }
    assert times_s["default", "1000km"] > times_s["tuned", "1000km"] > times_s["tuned", "10km"]
    assert "<svg" in (tmp_path / "distance/report.html").read_text()


@pytest.mark.live
def test_the_tutorial_works(tmp_path):
    (tmp_path / "lab.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[1]
    )
    for line in commands_in("docs/tutorial.md"):
        line += " --set iterations=1 --set warmup=0" * line.startswith("stepwire run")
        done = subprocess.run(line, shell=True, cwd=tmp_path, env=WITH_STEPWIRE, capture_output=True, text=True)
        assert done.returncode in (0, 4, 5 * ("compare" in line)), done.stderr  # a busy machine may be slow
    assert {"both.html", "astra"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.live
def test_the_python_example_runs(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", python_in("commands.md")], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1].startswith(("valid", "inconclusive"))


@pytest.mark.slow
def test_the_notebook_runs(tmp_path):
    done = subprocess.run([sys.executable, ROOT / "docs/notebook.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^[5-8] wavelengths are enough", done.stdout, re.MULTILINE)


def test_the_policy_example_predicts(tmp_path):
    (tmp_path / "mine.py").write_text(python_in("circuits.md"))
    scenario = stepwire.load("circuits", {"fabric.ocs.policy": f"{tmp_path}/mine.py:line"})
    # 1 GB each way between neighbours at 200 Gb/s; the second pairing shares the middle circuit.
    assert stepwire.predict(scenario).summary["predicted"]["flow"]["iteration_time_s"] == pytest.approx(0.145, rel=1e-3)


def test_the_schedule_example_predicts(tmp_path):
    (tmp_path / "mine.py").write_text(python_in("schedules.md"))
    # Of three halves of 4 ms, only the first two have a bubble.
    assert best_s(even_pipeline(4, 8, f"{tmp_path}/mine.py:weights_last")) == pytest.approx(
        8 * 0.012 + 3 * 0.008, rel=1e-3
    )


def test_the_algorithm_example_predicts(tmp_path):
    (tmp_path / "mine.py").write_text(python_in("algorithms.md"))
    scenario = stepwire.load(
        collective("all_reduce", 4, 10**9).scenario, {"workload.algorithm": f"{tmp_path}/mine.py:star"}
    )
    assert stepwire.predict(scenario).summary["predicted"]["flow"]["iteration_time_s"] == pytest.approx(0.12, rel=1e-3)


@pytest.fixture
def contributed():
    """What the examples in CONTRIBUTING.md define."""
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_contributed_fabric_and_algorithm_predict(contributed, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "chain", contributed["CHAIN"])
    settings = parse(collective("broadcast", 4, 10**9).scenario, {"workload.algorithm": "chain"}).settings
    hub = contributed["StarSettings"](kind="star", gpus=5, nic={"rate": "100 Gb/s", "delay": "1 ms"})
    for model in stepwire.predict(build(settings.model_copy(update={"fabric": hub}))).summary["predicted"].values():
        assert model["iteration_time_s"] == pytest.approx(4 * (0.080 + 0.002))


def test_the_contributed_policy_predicts(contributed, monkeypatch):
    monkeypatch.setitem(POLICIES, "heaviest", contributed["heaviest_pairs"])
    scenario = stepwire.load("circuits", {"fabric.ocs.policy": "heaviest"})
    # Each GPU has two partners, so one 200 Gb/s port for each: twice 1 GB, and 25 ms of compute.
    assert stepwire.predict(scenario).summary["predicted"]["flow"]["iteration_time_s"] == pytest.approx(0.105, rel=1e-3)


def test_every_setting_is_documented():
    schema = ScenarioSettings.model_json_schema()
    sections = [schema, *(section for name, section in schema["$defs"].items() if name != "Shape")]
    assert {key for section in sections for key in section["properties"]} - named_in(*SETTINGS_PAGES) == set()


def test_every_result_and_public_name_is_documented():
    run = Run(STORED_RUNS / "format-1")
    columns = {column for rows in TABLES.values() for column in next(rows(run))}
    assert {*summarise(run), *columns} - named_in("results.md") == set()
    assert {name for name in stepwire.__all__ if getattr(stepwire, name)} - named_in("commands.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub("[`.,']", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_contributed_model_and_notice_predict(contributed, monkeypatch):
    monkeypatch.setattr("stepwire.testbed.predict.estimating.MODELS", [*MODELS, contributed["RooflineModel"]()])
    monkeypatch.setattr(rules, "OF_REALISM", [*rules.OF_REALISM, contributed["one_iteration"]])
    steps = [{"compute": "5 ms"}, {"op": "send", "src": 0, "dst": 1, "size": "1 GB"}]
    prediction = stepwire.predict(star(2, {"kind": "steps", "steps": steps}, iterations=1), model="roofline")
    assert prediction.summary["best"] == {"model": "roofline", "iteration_time_s": pytest.approx(0.02), "doubts": []}
    assert "one-iteration" in [notice.code for notice in prediction.notices]


@pytest.mark.live
def test_the_contributed_transport_runs(contributed, monkeypatch, tmp_path):
    def slow_start(*given):
        return contributed["SlowStartTcp"](**vars(choose_transport(*given)))

    monkeypatch.setattr("stepwire.testbed.scenario.building.build.choose_transport", slow_start)
    send = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 1, "size": "10 MB"}]}
    scenario = star(2, send, iterations=1, warmup=0, scale={"bytes": 16, "time": 20})
    result = stepwire.run(stepwire.load(scenario, {"fabric.nic.delay": "1 ms"}), out=tmp_path / "run")
    # 430 frames, from a window of 10 that doubles, need five round trips of 4 ms. An open window would take 2.2 ms.
    assert result.summary["iteration_time_s"]["median"] > 4 * 0.004
    assert "slow-start" in [notice.code for notice in result.notices]


def test_the_architecture_names_only_files_that_exist():
    pages = (ROOT / "docs/architecture.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`((?:emulator|workloads|monitoring|testbed|tests|src)/[\w/.]*)`", pages)
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
