"""What was written against an earlier release, or stored with it, still works. No path in these fixtures exists."""

import json
import shutil

import pytest

import stepwire
from stepwire.monitoring.analysis.summary import summarise
from stepwire.monitoring.run_folder.reader import Run
from tests.support.command import ROOT, stepwire_cli, summary_of, table
from tests.support.interface import keys_in, names

RELEASES = sorted((ROOT / "tests/fixtures/releases").iterdir())
SNAPSHOTS = {release.name: json.loads((release / "interface.json").read_text()) for release in RELEASES}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def examples():
    """One that several releases had is predicted once, for the keys of them all."""
    distinct = {}
    for release, snapshot in SNAPSHOTS.items():
        for name, example in snapshot["examples"].items():
            _, first = distinct.setdefault(json.dumps(example["scenario"]), (f"{release} {name}", example))
            first["keys"] = {*first["keys"], *example["keys"]}
    for title, example in distinct.values():
        is_rehearsed = example["scenario"].get("workload", {}).get("kind") in ("script", "train")
        yield pytest.param(example, id=title, marks=[pytest.mark.slow] if is_rehearsed else [])


@each_release
def test_every_public_name_flag_and_scenario_key_is_still_there(release):
    then = set(SNAPSHOTS[release.name]["names"])
    assert len(then) > 200
    assert then - names() == set()


@pytest.mark.parametrize("example", list(examples()))
def test_each_stored_example_is_predicted_with_every_key_that_it_had(example):
    assert set(example["keys"]) - keys_in(stepwire.predict(example["scenario"]).summary) == set()


@each_release
def test_a_stored_sweeps_runs_open_whole(release):
    points = sorted((release / "sweep/points").iterdir())
    assert len(points) == 2
    for point in points:
        then = summary_of(point)
        now = json.loads(json.dumps(summarise(Run(point))))
        assert keys_in(then) - keys_in(now) == set()
        assert now["iteration_time_s"] == then["iteration_time_s"]
        assert now["predicted"] == then["predicted"]
        assert stepwire.load(point / "scenario.yaml").ranks == then["ranks"]


@each_release
def test_a_stored_sweep_keeps_its_runs_and_its_columns_when_it_is_run_again(release, tmp_path):
    folder = shutil.copytree(release / "sweep", tmp_path / "sweep")
    stored = {path: path.read_bytes() for path in folder.glob("points/*/*.*")}
    columns = set(table(folder / "sweep.csv")[0])
    done = stepwire_cli("sweep", "incast", "--vary", "seed=1,2", "--predict", "--out", folder)
    assert done.returncode == 0, done.stderr
    assert columns <= set(table(folder / "sweep.csv")[0])
    assert all(path.read_bytes() == data for path, data in stored.items())
