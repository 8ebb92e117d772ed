"""Parts are counted by hand here, from the way that each fabric is wired."""

import pytest

import stepwire
from stepwire.testbed.scenario.building.hardware import hardware_of
from tests.support.closed_forms import NIC
from tests.support.design_cases import h100s, two_sites

PARTS = "nics", "switch_ports", "transceivers", "circuit_ports"
RING = {"kind": "collective", "op": "all_gather", "size": "1 GB"}


def hardware(fabric):
    return hardware_of(stepwire.load({"fabric": fabric, "workload": RING}))


@pytest.mark.parametrize(
    ("fabric", "each_gpu"),
    [
        (h100s(128), (1, 1, 2, 0)),
        (h100s(128, nics_per_server=4), (0.5, 0.5, 1, 0)),
        (h100s(128, nics_per_server=16), (2, 2, 4, 0)),
        (h100s(128, spines=2), (1, 3, 4, 0)),
        (h100s(128, "clos", radix=16), (1, 3, 4, 0)),
        (h100s(128, "clos", radix=32, oversubscription=4, servers_per_leaf=2), (1, 1.5, 2.5, 0)),
        (h100s(128, "clos", radix=16, tiers=3), (1, 5, 6, 0)),
        (h100s(128, "ocs", ocs={"technology": "mems"}), (1, 0, 1, 2)),
        ({"kind": "dims", "dims": [NIC | {"shape": "ring", "size": size} for size in (8, 16)]}, (4, 0, 4, 0)),
    ],
)
def test_each_fabric_has_the_parts_that_its_links_need(fabric, each_gpu):
    found = hardware(fabric)
    assert tuple(found[part] / 128 for part in PARTS) == each_gpu
    nics, ports, transceivers, circuits = (128 * count for count in each_gpu)
    assert found["cost_usd"] == pytest.approx(1499 * nics + 583 * ports + 879 * transceivers + 520 * circuits)
    assert found["power_w"] == pytest.approx(24.9 * nics + 39.4 * ports + 10 * transceivers + 0.39 * circuits)


def test_prices_follow_the_rate_and_can_be_changed():
    slow = h100s(16, nic={"rate": "100 Gb/s", "delay": "1 us"})
    assert hardware(slow)["cost_usd"] == pytest.approx(hardware(h100s(16))["cost_usd"] / 4)
    prices = {"rate": "100 Gb/s", "nic_usd": 100, "switch_port_usd": 10, "transceiver_usd": 1}
    assert hardware(slow | {"prices": prices})["cost_usd"] == pytest.approx(16 * 112)


def test_a_long_haul_has_two_transceivers_a_wavelength_and_amplifiers_for_each_fibre():
    line = {"distance": "400 km", "transceiver": "400ZR+", "wavelengths": 8, "fibre_pairs": 2}
    found = hardware(two_sites(h100s(64), **line))
    assert (found["wavelengths"], found["coherent_transceivers"]) == (16, 32)
    assert found["amplifiers"] == 2 * 2 * (1 + 5)  # on each of four fibres, a booster and one after each 80 km
    assert found["parts"]["coherent_transceivers"]["cost_usd"] == pytest.approx(32 * 4000)


def test_the_prices_under_ocs_hold_for_the_whole_bill():
    usual, free = (
        hardware(h100s(16, "ocs", ocs={"technology": "mems", "prices": p})) for p in ({}, {"circuit_port_usd": 0})
    )
    assert (
        usual["cost_usd"] - free["cost_usd"] == usual["optical"]["cost_usd"] - free["optical"]["cost_usd"] == 32 * 520
    )
