"""Folded jobs, unequal GPUs and a change of layout, on real ranks."""

import pytest

import stepwire
from tests.support.closed_forms import GIB
from tests.support.design_cases import CHANGING, four_layers, h100s, servers, two_sites
from tests.virtual.shared_boot import run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual
RING = {
    "fabric": servers("rail", 2048, 1, nic={"rate": "400 Gb/s", "delay": "5 us"}),
    "workload": {"kind": "collective", "op": "all_reduce", "size": "1 GiB"},
}
LAYERS = four_layers(parallel={"tp": 2, "dp": 4})
WHOLE = {
    "sites": {
        "fabric": two_sites(servers("rail", 3, 2), distance="100 km", rate="100 Gb/s"),
        "workload": four_layers(parallel={"tp": 2, "pp": 2, "dp": 3}),
    },
    "circuits": {"fabric": servers("ocs", 4, 2, ocs={"switch_time": "1 ms"}), "workload": LAYERS},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    scenarios = {name: CHANGING[name][0] for name in ("DynaTrain, pp 2 to tp 2", "shared out to suit")}
    scenarios |= WHOLE | {f"folded {name}": each | {"fold": True} for name, each in (WHOLE | {"ring": RING}).items()}
    return run_all(scenarios, tmp_path_factory.mktemp("design"), {"iterations": 1})


def test_a_folded_ring_of_2048_takes_the_time_of_the_closed_form_and_is_marked(runs):
    ring = runs["folded ring"]
    assert time_s(ring) == within_two_per_cent_above(2 * 2047 * (10e-6 + GIB / 2048 / 50e9))
    assert (ring.summary["ranks"], ring.summary["folded"]["ranks"], ring.summary["hardware"]["nics"]) == (2048, 2, 2048)
    assert "2,048 ranks folded to 2" in ring.report.read_text()


@pytest.mark.parametrize("name", WHOLE)
def test_a_folded_run_takes_as_long_as_the_whole_one(runs, name):
    folded, whole = runs[f"folded {name}"], runs[name]
    assert folded.summary["folded"]["ranks"] < whole.summary["ranks"] and whole.summary["folded"] is None
    assert time_s(folded) == pytest.approx(time_s(whole), rel=0.02)
    assert folded.summary["training"]["tokens_per_s"] == pytest.approx(
        whole.summary["training"]["tokens_per_s"], rel=0.02
    )


def test_unequal_replicas_end_together(runs):
    assert time_s(runs["shared out to suit"]) == within_two_per_cent_above(0.08)


def test_a_change_of_layout_is_measured_and_set_against_what_it_saves(runs):
    run = runs["DynaTrain, pp 2 to tp 2"]
    assert run.summary["switch"]["time_s"] == time_s(run) == within_two_per_cent_above(0.06)
    assert "iterations repay it" in run.report.read_text()


def test_search_confirms_a_candidate_that_is_too_large_by_folding_it(tmp_path):
    scenario = {"fabric": h100s(4096), "workload": RING["workload"] | {"op": "all_gather"}, "iterations": 1}
    vary = {"fabric.nic.rate": ["100 Gb/s", "200 Gb/s"]}
    first, second = stepwire.search(scenario, vary=vary, confirm=1, engine="virtual", out=tmp_path)
    assert (first["fabric.nic.rate"], first["verdict"], first["folded"]) == ("200 Gb/s", "valid", True)
    assert first["measured_s"] == pytest.approx(first["iteration_time_s"], rel=0.02) and "measured_s" not in second
    assert (tmp_path / first["folder"] / "report.html").exists()
