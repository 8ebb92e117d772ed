"""The algorithms that follow a fabric's levels, on real ranks. All of these runs share one boot."""

import pytest

from tests.support.closed_forms import on_circuits
from tests.support.command import table
from tests.support.fabrics import SCALE_UP, UNIT_S, WORKED_EXAMPLE, all_reduce, dims, rail
from tests.virtual.shared_boot import run_all, time_s, within_two_per_cent_above
from tests.workloads.test_levelled_algorithms import MINE, NAMES, OPS

pytestmark = pytest.mark.virtual

EVERY = [{"op": op, "size": size, "algorithm": name} for name in NAMES[2:] for op in OPS for size in ("10007 B", "4 B")]
TORUS = dims((3, "ring", 800, 100), (2, "switch", 400, 700))
CIRCUITS = on_circuits(3, None, "provisioned")["fabric"] | {"gpus_per_server": 2, "scale_up": SCALE_UP}
SCENARIOS = {
    **{
        name: all_reduce(dims(*WORKED_EXAMPLE), "256 MB", algorithm=name, chunks=4)
        for name in ("hierarchical", "themis")
    },
    "values": {"fabric": TORUS, "workload": {"kind": "steps", "steps": EVERY, "chunks": 3}},
    "two-way": all_reduce(dims((4, "ring", 800, 100)), "1 GB", algorithm="two-way-ring"),
    "multi-ring": all_reduce(rail(2, 2), "1 GB", algorithm="multi-ring"),
    "tree": all_reduce(rail(5), "1 GB", algorithm="tree", chunks=4),
    "circuits": all_reduce(CIRCUITS, "1 GB", algorithm="hierarchical", chunks=3) | {"warmup": 1},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduling")
    (folder / "mine.py").write_text(MINE)
    scenarios = SCENARIOS | {"mine": all_reduce(rail(3), "1 GB", algorithm=f"{folder}/mine.py:star")}
    return run_all({name: {"iterations": 1, "warmup": 0} | each for name, each in scenarios.items()}, folder, {})


@pytest.mark.parametrize(("name", "units", "shares"), [("hierarchical", 8, (8, 4)), ("themis", 7, (6.5, 7))])
def test_the_worked_example_takes_its_units_and_fills_its_dimensions(runs, name, units, shares):
    assert time_s(runs[name]) == pytest.approx(units * UNIT_S, rel=0.03)
    right = {"dim1": shares[0] / units, "dim2": shares[1] / units}
    assert runs[name].summary["utilisation"]["levels"] == pytest.approx(right, rel=0.03)


def test_chunks_are_recorded_and_drawn(runs):
    flows = table(runs["themis"].folder / "flows.csv")
    assert {(flow["chunk"], flow["level"]) for flow in flows} == {(c, d) for c in "0123" for d in ("dim1", "dim2")}
    assert "Neighbouring chunks differ in colour" in runs["themis"].report.read_text()


def test_every_algorithm_gives_right_values_on_awkward_sizes(runs):
    assert runs["values"].verdict == "valid", runs["values"].summary["reasons"]
    assert len(table(runs["values"].folder / "collectives.csv")) == len(EVERY)


@pytest.mark.parametrize(
    ("name", "right_s"), [("two-way", 2 * 3 / 4 * 8 / 800), ("multi-ring", 2 * 3 / 4 * 8 / 800), ("mine", 4 * 0.02)]
)
def test_times_worked_out_by_hand(runs, name, right_s):
    assert time_s(runs[name]) == within_two_per_cent_above(right_s)


@pytest.mark.parametrize("name", ["tree", "circuits"])
def test_pipelines_match_the_flow_model(runs, name):
    assert time_s(runs[name]) == pytest.approx(runs[name].summary["predicted"]["flow"]["iteration_time_s"], rel=0.03)
