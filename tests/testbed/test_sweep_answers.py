"""What a sweep says of its points, and when it may use them again."""

import json
import re
from xml.etree import ElementTree

import pytest

import stepwire
from stepwire.testbed.run import versions
from stepwire.testbed.tools.search.ranking import by_measurements
from stepwire.testbed.tools.sweeps import predictions
from tests.support.closed_forms import MIB, collective
from tests.support.command import table
from tests.support.harness import saved
from tests.testbed.simulators.exchange import command

LAB = collective("all_reduce", 4, 64 * MIB).scenario


def swept(folder, *arguments, verb="sweep"):
    _, output = command(verb, *arguments, "--predict", "--json", "--out", folder / "out")
    findings = json.loads(output)
    assert all(sentence in (folder / "out/report.html").read_text() for sentence in findings["answer"])
    return findings


def test_the_fastest_point_is_so_by_its_mean_over_seeds(tmp_path):
    findings = swept(tmp_path, "oversubscribed-all-to-all", "--vary", "fabric.spines=7,8", "--repeat", "4")
    times_s = {n: [p["predicted_s"] for p in findings["points"] if p["fabric.spines"] == n] for n in "78"}
    assert min(times_s["7"]) < min(times_s["8"]) and sum(times_s["8"]) < sum(times_s["7"])
    assert findings["answer"][0].startswith("The fastest point is fabric.spines = 8")


def test_a_tie_is_called_a_tie(tmp_path):
    findings = swept(tmp_path, saved(tmp_path, LAB), "--vary", "workload.algorithm=ring,two-way-ring,tree")
    assert findings["answer"][0].startswith("2 points tie as the fastest") and not findings["fastest"]


def test_a_key_that_the_models_cannot_see_has_no_winner(tmp_path):
    assert swept(tmp_path, "spraying", "--model", "flow", verb="study")["answer"] == [
        "The models cannot see routing, so only a run can tell those points apart."
    ]


def test_unlike_work_is_not_ranked_together(tmp_path):
    lab, sizes = saved(tmp_path, LAB), ("--vary", "workload.size=1GB,2GB")
    assert swept(tmp_path, lab, *sizes)["answer"] == ["The points do different work, so they are not ranked."]
    _, *each = swept(tmp_path, lab, *sizes, "--vary", "fabric.nic.rate=100Gb/s,200Gb/s")["answer"]
    assert [re.match(r"With workload.size = (.*?): .* = (200.*?),", sentence).groups() for sentence in each] == [
        ("1GB", "200Gb/s"),
        ("2GB", "200Gb/s"),
    ]


def test_an_interrupted_sweep_says_how_far_it_came_and_ranks_nothing(tmp_path, monkeypatch):
    done = []

    def stopping(scenario, model):
        if len(done) == 2:
            raise KeyboardInterrupt
        done.append(scenario)
        return stepwire.predict(scenario, model=model)

    monkeypatch.setattr(predictions, "prediction_of", stopping)
    command(
        "sweep", saved(tmp_path, LAB), "--vary", "fabric.nic.delay=1us..6us:1us", "--predict", "--out", tmp_path / "o"
    )
    page = (tmp_path / "o/report.html").read_text().partition("</style>")[2]
    assert "Interrupted, 2 of 6" in page and "fastest" not in page and "failed" not in page
    assert [row["verdict"] for row in table(tmp_path / "o/sweep.csv")] == ["predicted"] * 2 + ["not run"] * 4


def test_amounts_lie_on_a_true_axis(tmp_path):
    swept(tmp_path, saved(tmp_path, LAB), "--vary", "fabric.nic.delay=0us,20us,50us,100us")
    svg = ElementTree.fromstring(re.search(r"<svg.*?</svg>", (tmp_path / "out/report.html").read_text(), re.S)[0])
    x = {each.text: float(each.get("x")) for each in svg.iterfind(".//{*}text") if (each.text or "").endswith("0us")}
    assert (x["20us"] - x["0us"]) / (x["100us"] - x["0us"]) == pytest.approx(0.2, abs=1e-3)


def test_a_point_is_used_again_only_if_the_code_is_the_same(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("from stepwire.workloads.algorithms.ring import steps\n")
    lab = saved(tmp_path, LAB | {"workload": LAB["workload"] | {"algorithm": "mine.py:steps"}})

    def stored():
        swept(tmp_path, lab, "--vary", "seed=1")
        return len(list((tmp_path / "out/points").iterdir()))

    assert (stored(), stored()) == (1, 1)
    (tmp_path / "mine.py").write_text("from stepwire.workloads.algorithms.direct import steps\n")
    assert stored() == 2
    monkeypatch.setattr(versions, "code_digest", lambda: "another")
    assert stored() == 3


def test_a_measurement_outranks_a_prediction():
    first, second, third = (
        {"iteration_time_s": predicted_s, "measured_s": measured_s, "verdict": verdict}
        for predicted_s, measured_s, verdict in ((1, 1.24, "valid"), (1, 0.5, "inconclusive"), (1.1, 1.0, "valid"))
    )
    assert by_measurements([first, second, third], "time", lambda _: 0, None) == [third, first, second]
