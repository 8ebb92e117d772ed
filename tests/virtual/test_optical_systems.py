import pytest

from tests.support.command import table
from tests.support.optical_cases import SYSTEMS
from tests.virtual.shared_boot import carried, run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual
RAILX, BMA, MIXED, SWITCHES = (
    "RailX, HyperX of 5, all-to-all",
    "bma, two pairs in turn",
    "mixed routing, a ring of eight",
    "two switches",
)
NAMES = RAILX, BMA, MIXED, SWITCHES, "stable, shifting traffic"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    scenarios = {name: SYSTEMS[name] for name in NAMES}
    scenarios["mixed under RoCE"] = SYSTEMS[MIXED] | {"transport": "roce"}
    return run_all(scenarios, tmp_path_factory.mktemp("optical"), {"iterations": 1})


@pytest.mark.parametrize("name", NAMES)
def test_each_system_is_near_its_prediction_and_has_a_report(runs, name):
    assert time_s(runs[name]) == pytest.approx(runs[name].summary["best"]["iteration_time_s"], rel=0.03)
    assert "The network's cost and power" in runs[name].report.read_text()


def test_railx_takes_the_time_worked_out_by_hand(runs):
    assert time_s(runs[RAILX]) == within_two_per_cent_above(4e-3)


def test_bma_pays_for_twelve_requests_on_the_packet_network_and_switches_twice(runs):
    assert carried(runs[BMA])["gpu0", "packet"] == pytest.approx(120e6, rel=0.03)
    assert runs[BMA].summary["reconfigurations_per_iteration"] == 2


@pytest.mark.parametrize("name", [MIXED, "mixed under RoCE"])
def test_a_mixed_path_leaves_its_circuit_for_the_packet_network(runs, name):
    data = {ends: size for ends, size in carried(runs[name]).items() if size > 20e6}
    right = {("gpu0", "ocs0"): 700e6, ("ocs0", "gpu4"): 700e6, ("gpu4", "gpu3"): 200e6, ("gpu4", "gpu5"): 200e6}
    assert runs[name].verdict == "valid" and data == pytest.approx(right, rel=0.03)


def test_each_change_on_two_switches_moves_four_circuits(runs):
    assert [row["circuits"].count("-") for row in table(runs[SWITCHES].folder / "switchings.csv")] == [4, 4]
