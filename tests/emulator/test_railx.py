from collections import Counter
from itertools import permutations

import pytest

import stepwire
from stepwire.emulator.fabrics.hamiltonian import decomposition
from tests.support.optical_cases import ALL_REDUCE, ALL_TO_ALL, railx


def summary(fabric, workload):
    return stepwire.predict({"fabric": fabric, "workload": workload}).summary


def time_s(fabric, workload):
    return summary(fabric, workload)["best"]["iteration_time_s"]


def arcs(ring):
    return [(ring[at - 1], node) for at, node in enumerate(ring)]


@pytest.mark.parametrize("nodes", [2, 3, 5, *range(7, 21), 32, 63, 64, 128])
def test_a_decomposition_uses_each_ordered_pair_once(nodes):
    rings = decomposition(nodes)
    assert all(sorted(ring) == list(range(nodes)) for ring in rings)
    assert sorted(arc for ring in rings for arc in arcs(ring)) == list(permutations(range(nodes), 2))


@pytest.mark.parametrize("nodes", [4, 6])
def test_four_and_six_nodes_have_none_and_are_refused(nodes):
    every = [frozenset(arcs((0, *rest))) for rest in permutations(range(1, nodes))]

    def can_cover(used, second):
        fitting = (ring for ring in every if (0, second) in ring and not ring & used)
        return second == nodes or any(can_cover(used | ring, second + 1) for ring in fitting)

    assert not can_cover(frozenset(), 1)
    with pytest.raises(stepwire.InputError, match=f"fabric.nodes: .* give {nodes - 1} or {nodes + 1}, or use topology"):
        time_s(railx(nodes), ALL_REDUCE)


@pytest.mark.parametrize(("topology", "right_s"), [("hyperx", 4e-3), ("torus", 6e-3)])
def test_an_all_to_all_on_five_nodes(topology, right_s):
    assert time_s(railx(5, topology=topology), ALL_TO_ALL) == pytest.approx(right_s, rel=1e-3)


@pytest.mark.parametrize("topology", ["hyperx", "torus"])
@pytest.mark.parametrize(("nodes", "count", "ports"), [(5, 5, 8), (8, 8, 14), ([3, 3], 9, 8), ([5, 5], 25, 16)])
def test_an_all_reduce_keeps_every_port_busy(topology, nodes, count, ports):
    found = summary(railx(nodes, topology=topology), ALL_REDUCE)
    assert found["best"]["iteration_time_s"] == pytest.approx(2 * (count - 1) / count * 4e9 / (ports * 100e9), rel=0.01)
    hardware = found["hardware"]
    assert (hardware["transceivers"], hardware["circuit_ports"], hardware["nics"]) == (count * ports, count * ports, 0)
    assert hardware["cost_usd"] == pytest.approx(count * ports * (879 / 4 + 520))


def test_a_nodes_chips_share_its_ports():
    chips = {"chips_per_node": 4, "node_link": {"rate": "100 Tb/s", "delay": "0 s"}}
    assert time_s(railx([3, 3], **chips), ALL_REDUCE) == pytest.approx(time_s(railx([3, 3]), ALL_REDUCE), rel=0.02)


@pytest.mark.parametrize("topology", ["hyperx", "torus"])
@pytest.mark.parametrize("failed", [[0], [7, 11], [1, 5]])
def test_the_switches_bypass_a_failed_node_and_no_port_is_lost(topology, failed):
    fabric = stepwire.load({"fabric": railx([5, 3], topology=topology, failed=failed), "workload": ALL_TO_ALL}).fabric
    assert fabric.gpus == 15 - len(failed)
    rates_bps = Counter()
    for link in fabric.links:
        rates_bps.update(dict.fromkeys((link.a, link.b), link.properties.rate_bps))
    assert set(rates_bps.values()) == {2 * (4 + 2) * 100e9}
    for src, dst in permutations(range(fabric.gpus), 2):
        nodes = [src, *(fabric.ends(hop)[1] for hop in fabric.route(src, dst))]
        assert nodes[-1] == dst and fabric.through(*nodes) == fabric.route(src, dst) and len(nodes) <= 5


@pytest.mark.parametrize(
    ("fabric", "message"),
    [
        (railx(5, rails=6), "fabric.rails: a HyperX of 5 nodes needs 4 rings"),
        (railx(5, chips_per_node=4), "fabric.node_link: missing"),
        (railx(5, failed=[5]), "fabric.failed: give nodes from 0 to 4"),
        (railx([2, 2], failed=[1, 2]), "fabric.failed: some working nodes share no row or column"),
    ],
)
def test_what_cannot_be_wired_is_refused(fabric, message):
    with pytest.raises(stepwire.InputError, match=message):
        time_s(fabric, ALL_REDUCE)
