from itertools import groupby

import networkx
import pytest

import stepwire
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario.building.hardware import hardware_of
from tests.support.closed_forms import NIC
from tests.support.optical_cases import ALL_TO_ALL, circuits, flows, ring_of_eight


def paths_of(source):
    """Each flow's size, and its links' tiers. A circuit has two links."""
    scenario = stepwire.load(source)
    return [
        (flow.size_bytes, [scenario.fabric.links[hop >> 1].tier for hop in flow.hops])
        for flow in solvers_for(scenario).simulate(scenario.plan).flows
    ]


def weight(tiers, circuit=1):
    return tiers.count("packet") + circuit * tiers.count("circuit") / 2


@pytest.mark.parametrize(
    ("scenario", "units"),
    [
        (ring_of_eight("mixed"), 11),
        (ring_of_eight("segregated"), 15),
        (ring_of_eight("mixed", max_changes=0), 15),
        (ring_of_eight("mixed", circuit_weight=9), 24),
    ],
)
def test_the_ring_of_eight(scenario, units):
    assert sum(size * weight(tiers) for size, tiers in paths_of(scenario)) == units * 100e6
    assert f"comes to {units / 10:g} GB, and to 2.4 GB" in stepwire.predict(scenario).summary["choices"][0]


def test_paths_are_the_lightest_over_both_networks_and_beat_the_ring_alone():
    source = {
        "fabric": circuits(12, NIC | {"shape": "ring"}, "mixed", circuit_weight=0.7),
        "workload": ALL_TO_ALL | {"size": "12 MB"},
    }
    graph = networkx.cycle_graph(12)
    graph.add_edges_from((trunk.pair for trunk in stepwire.load(source).circuit_plan.timetable.fixed), weight=0.7)
    right = sum(sum(each.values()) for _, each in networkx.all_pairs_dijkstra_path_length(graph))
    assert sum(weight(tiers, 0.7) for _, tiers in paths_of(source)) == pytest.approx(right)
    assert right < 0.5 * 12 * 36  # on the ring alone, a GPU is 36 hops from all the others together


@pytest.mark.parametrize("most", [0, 1])
def test_a_path_changes_network_no_more_often_than_it_may(most):
    fabric = circuits(16, NIC | {"shape": "ring"}, "mixed", ports_per_gpu=1, max_changes=most)
    assert (
        max(len(list(groupby(tiers))) - 1 for _, tiers in paths_of({"fabric": fabric, "workload": ALL_TO_ALL})) == most
    )


def test_a_packet_network_of_any_shape_is_listed_link_by_link():
    ends = ("gpu0", "left"), ("gpu1", "left"), ("gpu2", "right"), ("gpu3", "right"), ("left", "right")
    packet = {"switches": ["left", "right"], "links": [NIC | {"a": a, "b": b} for a, b in ends]}
    source = {
        "fabric": circuits(4, packet, "mixed", ports_per_gpu=1, circuit_weight=0.2),
        "workload": flows((0, 2, 100), (0, 3, 1)),
    }
    assert [tiers for _, tiers in paths_of(source)] == [["circuit"] * 2, ["circuit"] * 2 + ["packet"] * 2]
    assert hardware_of(stepwire.load(stepwire.load(source)))["switch_ports"] == 6


@pytest.mark.parametrize(
    ("fabric", "message"),
    [
        (circuits(4, None, "mixed"), "fabric.packet: missing, and routing needs it"),
        (circuits(4, NIC, "mixed", policy="rotor", switch_time="1 ms"), "fabric.routing: it is for fixed circuits"),
        (circuits(6, NIC | {"shape": "hypercube"}, "mixed"), "fabric.packet.shape: a hypercube needs a power of two"),
        (circuits(4, {"links": [NIC | {"a": "gpu0", "b": "gpu9"}]}, "mixed"), r"fabric.packet.links\[0\].b: "),
        (circuits(4, {"links": [NIC | {"a": "gpu0", "b": "gpu1"}]}, "mixed"), '"gpu2" has no path'),
        (circuits(4, {"rate": "1 Gb/s"}, "mixed"), "fabric.packet.delay: missing"),
        (circuits(4, NIC, "segregated", max_changes=1), "fabric.ocs.max_changes: only mixed paths change"),
    ],
)
def test_bad_settings_are_refused_with_their_place(fabric, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load({"fabric": fabric, "workload": ALL_TO_ALL})
