"""The best prediction beside virtual runs: cases that models find hard, and a small case of the blind trial."""

import pytest

import stepwire
from benchmarks.generated import error_of, trial_scenarios
from tests.support.closed_forms import NIC
from tests.support.command import table
from tests.testbed.test_best_and_bound import ALL_TO_ALL, LEAF_SPINE, PAIR, SLOW_NIC, flows, steps
from tests.virtual.shared_boot import run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual
CASES = {
    "all-to-all": {"fabric": LEAF_SPINE, "workload": ALL_TO_ALL},
    "victim": {
        "fabric": {"kind": "leaf-spine", "leaves": 3, "gpus_per_leaf": 4, "spines": 1, "nic": NIC},
        "workload": flows(*((src, 8, "200 MB") for src in (0, 1, 2, 4, 5, 6)), (3, 9, "200 MB")),
    },
    "late rank": {
        "fabric": PAIR | {"nic": SLOW_NIC},
        "workload": steps(
            {"compute": "5 ms", "ranks": [1]}, {"op": "all_gather", "size": "250 MB", "algorithm": "gloo"}
        ),
    },
    "two rates": {
        "fabric": PAIR,
        "workload": flows((0, 1, "1 GB")),
        "iterations": 3,
        "events": [
            {"kind": "degrade", "link": ["gpu0", "rail0"], "rate": f"{rate} Gb/s", "iteration": number}
            for number, rate in ((2, 100), (1, 200))
        ],
    },
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    drawn = trial_scenarios(500_000, 6).values()
    quick = [source for source in drawn if stepwire.check(source, engine="virtual")["wall_time_s"] < 30]
    undoubted = [source for source in quick if not stepwire.predict(source).summary["best"]["doubts"]]
    generated = {f"generated {n}": source for n, source in enumerate(undoubted[:2])}
    scenarios = {name: {"iterations": 1} | scenario for name, scenario in (CASES | generated).items()}
    return run_all(scenarios, tmp_path_factory.mktemp("best"), {"warmup": 0})


@pytest.mark.parametrize("name", [*CASES, "generated 0", "generated 1"])
def test_the_best_prediction_is_within_three_per_cent_and_the_bound_holds(results, name):
    summary = results[name].summary
    assert (summary["verdict"], summary["best"]["doubts"]) == ("valid", [])
    assert abs(error_of(summary)) < 0.03
    assert summary["iteration_time_s"]["min"] > summary["bound"]["iteration_time_s"] > 0


def test_a_late_rank_costs_gloo_half_as_much_again(results):
    assert time_s(results["late rank"]) == within_two_per_cent_above(0.020)


def test_the_worst_flow_is_the_worst_in_the_table_and_no_victim(results):
    rows, worst = table(results["victim"].folder / "flows.csv"), results["victim"].summary["worst_flow"]
    errors = {row["flow_id"]: float(row["predicted_fct_s"]) / float(row["fct_s"]) - 1 for row in rows}
    assert worst["error"] == errors[worst["flow_id"]] == max(errors.values(), key=abs)
    assert abs(worst["error"]) < 0.03
    assert next(float(row["fct_s"]) for row in rows if row["src"] == "3") == within_two_per_cent_above(0.007)


def test_each_iteration_has_the_latest_rate_and_its_own_predicted_fct(results):
    rows = table(results["two rates"].folder / "flows.csv")
    assert [float(row["fct_s"]) for row in rows] == [within_two_per_cent_above(each) for each in (0.02, 0.04, 0.08)]
    assert [float(row["predicted_fct_s"]) for row in rows] == pytest.approx([0.02, 0.04, 0.08], rel=1e-3)
