import json
import os
import subprocess
import sys

import pytest

from stepwire.testbed.scenario.examples import examples
from tests.support.closed_forms import GIB, collective
from tests.support.command import stepwire_cli, table
from tests.support.harness import saved
from tests.testbed.simulators.exchange import command


@pytest.mark.parametrize("name", ["run", "predict", "check", "doctor", "examples", "shell", "report", "kernel build"])
def test_each_command_has_an_example_in_its_help(name):
    assert f"Example: stepwire {name}" in command(*name.split(), "--help")[1]


def test_help_loads_no_engine_and_no_numerical_library():
    printed = stepwire_cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in printed.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"stepwire.emulator", "stepwire.models", "numpy", "torch"}


def test_predict_prints_one_json_object_and_each_flow(tmp_path):
    case = collective("all_gather", 4, GIB)
    done = stepwire_cli("predict", saved(tmp_path, case.scenario), "--json", "--flows", tmp_path / "flows.csv")
    printed = json.loads(done.stdout)
    assert (printed["ranks"], printed["compute_time_s"]) == (4, 0)
    assert printed["predicted"]["alpha_beta"]["iteration_time_s"] == pytest.approx(case.textbook_s)
    assert [float(row["fct_s"]) for row in table(tmp_path / "flows.csv")] == pytest.approx([case.textbook_s / 3] * 12)


def test_predict_takes_one_model_and_counts_parameters():
    printed = json.loads(stepwire_cli("predict", "llama-dp", "--model", "alpha-beta", "--json").stdout)
    assert (list(printed["predicted"]), printed["parameters"]) == (["alpha_beta"], 8_030_261_248)


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "llama-dp"], ["check", "llama-dp"]])
def test_quick_commands_load_nothing_heavy(arguments):
    argv = [sys.executable, "-X", "importtime", "-m", "stepwire", *arguments]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "scapy", "mininet", "matplotlib"}


@pytest.mark.slow
@pytest.mark.parametrize("name", examples())
def test_each_example_is_listed_printed_and_passes_its_check(tmp_path, name):
    assert name in command("examples")[1]
    (tmp_path / "lab.yaml").write_text(command("examples", name)[1])
    code, printed = command("check", tmp_path / "lab.yaml")
    assert code == 0
    assert all(word in printed for word in ("scale", "distortion", "wall time", "memory"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "incast", "--set", "fabric.nic.delay=2"], 'fabric.nic.delay: "2" has no unit'),
        (["run", "incast", "--set", "iterations"], "not KEY=VALUE"),
        (["run", "incsat"], 'did you mean "incast"?'),
        (["run", "."], "Is a directory"),
        (["run", "ring-all-reduce", "--set", "workload.size=100TB", "--set", "scale.bytes=1"], "memory"),
        (["report", "."], "not a run folder"),
        (["examples", "nothing"], "not an example"),
    ],
)
def test_bad_input_exits_2_and_makes_nothing(tmp_path, arguments, message):
    done = stepwire_cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_missing_kernel_exits_3_with_the_fix_and_makes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWIRE_CACHE", str(tmp_path))
    done = stepwire_cli("run", "incast", "--engine", "virtual", cwd=tmp_path)
    assert done.returncode == 3
    assert "stepwire kernel build" in done.stderr or "needs x86-64" in done.stderr
    assert list(tmp_path.iterdir()) == []
    assert json.loads(stepwire_cli("doctor", "--json").stdout)["virtual"]["ready"] is False
