import json
import re

import pytest

import stepwire
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.testbed.scenario.examples import studies
from stepwire.testbed.tools.sweeps.definition import load_study
from stepwire.testbed.tools.sweeps.results import Outcome, write_findings
from stepwire.testbed.tools.sweeps.shared_scale import shared_scales
from stepwire.testbed.tools.sweeps.values import varied
from tests.support.closed_forms import MIB, collective
from tests.support.command import STORED_RUNS, summary_of, table, visible_text
from tests.support.harness import saved
from tests.testbed.simulators.exchange import command


@pytest.mark.slow
@pytest.mark.parametrize("name", studies())
def test_bundled_studies_load_and_are_listed(name):
    study = load_study(name)
    assert len(study.points) > 1
    assert f"{name} " in command("study")[1] and study.question.endswith("?")


def test_scales_are_said_to_agree_only_where_both_are_valid_and_close(tmp_path):
    study, stored = (
        load_study("buffers"),
        summary_of(STORED_RUNS / "format-1")
        | {"peak_queue": None, "roce": None, "utilisation": None, "bound": None, "choices": []},
    )
    times_s = [1, 1.09, 1, 1.2, *[1] * 8]
    measured = [(STORED_RUNS / "format-1", stored | {"iteration_time_s": {"mean": t}}) for t in times_s]
    measured[-1][1].update(verdict="inconclusive", reasons=["<late>"])
    notes = write_findings(study, tmp_path, "study.csv", [(Outcome.of_run(*each), None) for each in measured]).summary[
        "notes"
    ]
    assert notes[0].startswith("The scales agree within 10% at 4 of 6 settings, and differ by 20.0% at most.")
    assert [row["scale_spread"][:4] for row in table(tmp_path / "study.csv")][::2] == ["0.09", "0.19", *["0.0"] * 3, ""]
    assert "400 MB, it is inconclusive: &lt;late&gt;" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            {"scenario": "two-sites", "vary": {"fabric.long_haul.distance": ["1 km", "900 km"]}},
            "= 900 km:\n.*not close",
        ),
        ({"scenario": "two-sites", "vary": {"seed": 1}}, "vary.seed: .*give a list"),
        ({"scenario": "two-sites", "very": {}}, 'did you mean "vary"'),
    ],
)
def test_a_wrong_study_is_refused_before_any_point_runs(tmp_path, study, message):
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    with pytest.raises(stepwire.InputError, match=message):
        load_study(str(tmp_path / "study.yaml"))


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("ring, 1..3", ["ring", "1", "2", "3"]),
        ("100Gb/s..0.4Tb/s:x2", ["100 Gb/s", "200 Gb/s", "400 Gb/s"]),
        ("0.1..0.3:0.1", ["0.1", "0.2", "0.3"]),
        ("0ms..1s:500ms", ["0 s", "500 ms", "1 s"]),
        ("{dp: 2, tp: 4},../mine.py:star", [{"dp": "2", "tp": "4"}, "../mine.py:star"]),
    ],
)
def test_values_are_lists_and_ranges(given, values):
    assert varied([f"key={given}"]) == {"key": values}


@pytest.mark.parametrize("given", ["key", "key=3..1", "key=1MB..1GB", "key=1MB..1s:x2", "key=0..8:x2", "key=1..9999"])
def test_wrong_values_are_refused(given):
    with pytest.raises(stepwire.InputError, match="--vary"):
        varied([given])


def swept(folder, scenario, *arguments):
    code, _ = command("sweep", scenario, "--out", folder / "sweep", *arguments)
    return code, table(folder / "sweep/sweep.csv")


def test_a_predicted_sweep_has_slowdowns_and_goes_on_after_a_failed_point(tmp_path):
    lab = saved(tmp_path, collective("all_reduce", 4, MIB).scenario)
    vary = "--vary", "fabric.nic.rate=100Gb/s,fast,400Gb/s", "--vary", "workload.size=1GB,2GB"
    code, rows = swept(tmp_path, lab, *vary, "--predict", "--baseline", lab)
    assert (code, [row["verdict"] for row in rows[::2]]) == (1, ["predicted", "failed", "predicted"])
    assert [float(row["predicted_s"]) for row in rows[:2]] == pytest.approx([0.12 + 12e-6, 0.24 + 12e-6])
    assert [float(row["predicted_slowdown"]) for row in rows[:2] + rows[4:]] == pytest.approx([4, 4, 1, 1], rel=1e-3)
    assert '"fast" is not a quantity' in rows[2]["reason"] and not any(row["iteration_time_s"] for row in rows)
    plotted = re.findall(r"(\w+) against NIC rate", visible_text(tmp_path / "sweep/report.html"))
    assert plotted == ["Slowdown", "time", "Cost", "Power"]
    with pytest.raises(stepwire.InputError, match='did you mean "size"'):
        swept(tmp_path, lab, "--vary", "workload.sise=1GB,2GB")


def test_repeats_vary_the_seed_and_show_the_spread(tmp_path):
    _, rows = swept(tmp_path, "oversubscribed-all-to-all", "--vary", "fabric.spines=2", "--repeat", 4, "--predict")
    times_s = [float(row["predicted_s"]) for row in rows]
    assert [row["seed"] for row in rows] == list("0123")
    assert float(rows[0]["seed_spread"]) == pytest.approx(max(times_s) / min(times_s) - 1) != 0


def test_a_point_too_large_to_emulate_is_predicted_and_marked(tmp_path):
    code, (row,) = swept(tmp_path, "ring-all-reduce", "--vary", "fabric.servers=2048")
    assert (code, row["verdict"], row["iteration_time_s"]) == (0, "predicted", "")
    assert float(row["alpha_beta_s"]) > 0 and row["reason"].startswith("too large to emulate")


def test_points_share_a_scale_unless_that_is_dear():
    scenarios = {n: stepwire.load(collective("all_reduce", 4, n * MIB).scenario) for n in (16, 20, 8192)}
    own = {n: choose_scale(each, "live") for n, each in scenarios.items()}
    small, near, far = (each.info for each in map(shared_scales(scenarios, own, "live").get, scenarios))
    assert own[16].info.bytes < own[20].info.bytes
    assert (small.bytes, small.time) == (near.bytes, near.time) and far == own[8192].info


def test_a_sweep_never_writes_into_a_run():
    with pytest.raises(stepwire.InputError, match="already holds something else"):
        command("sweep", "incast", "--vary", "seed=1", "--predict", "--out", STORED_RUNS / "format-1")
