from collections import Counter
from itertools import pairwise, permutations

import networkx
import pytest

import stepwire
from tests.support.closed_forms import NIC
from tests.support.design_cases import SCALE_UP, h100s, two_sites

ALL_REDUCE = {"kind": "collective", "op": "all_reduce", "size": "1 GB"}


def clos(servers, radix, **more):
    return {"kind": "clos", "servers": servers, "radix": radix, "nic": NIC, "scale_up": SCALE_UP} | more


def built(fabric):
    return stepwire.load({"fabric": fabric, "workload": ALL_REDUCE}).fabric


def predicted(fabric, **workload):
    return stepwire.predict({"fabric": fabric, "workload": ALL_REDUCE | workload}).summary


@pytest.mark.parametrize("k", [4, 6])
def test_a_full_clos_of_three_tiers_is_the_fat_tree_of_al_fares(k):
    fabric = built(clos(k**3 // 4, k, tiers=3))
    kinds = Counter(name.rstrip("0123456789") for name in fabric.names)
    assert kinds == {"gpu": k**3 // 4, "leaf": k * k // 2, "spine": k * k // 2, "core": k * k // 4}
    ports = Counter(end for link in fabric.links for end in (link.a, link.b))
    assert {ports[node] for node in range(fabric.gpus, len(fabric.names))} == {k}
    assert [len(fabric.routes(0, dst)) for dst in (1, k // 2, fabric.gpus - 1)] == [1, k // 2, k * k // 4]


@pytest.mark.parametrize(
    "settings",
    [
        clos(6, 8, gpus_per_server=2),
        clos(7, 8, gpus_per_server=2, tiers=3, leaves_per_pod=2),
        clos(8, 8, gpus_per_server=2, tiers=3, rail_optimised=True, servers_per_leaf=2, core_oversubscription=3),
        clos(5, 12, gpus_per_server=4, nics_per_server=2, oversubscription=2, servers_per_leaf=2),
    ],
)
def test_the_routes_are_all_the_shortest_paths_and_no_switch_exceeds_its_radix(settings):
    fabric, each = built(settings), settings["gpus_per_server"]
    graph = networkx.MultiGraph((link.a, link.b) for link in fabric.links if link.tier != "scale-up")
    assert max(degree for _, degree in graph.degree) <= settings["radix"]
    for src, dst in permutations(range(fabric.gpus), 2):
        routes = fabric.routes(src, dst)
        assert fabric.route(src, dst) in routes
        for route in routes:
            ends = [fabric.ends(hop) for hop in route]
            assert (ends[0][0], ends[-1][1]) == (src, dst) and all(a[1] == b[0] for a, b in pairwise(ends))
        if src // each != dst // each:
            paths = list(networkx.all_shortest_paths(graph, src, dst))
            assert len(set(routes)) == sum(
                len(list(networkx.all_simple_edge_paths(graph.subgraph(p), src, dst))) for p in paths
            )


def test_oversubscription_slows_what_leaves_a_leaf():
    """Two leaves have three servers and one uplink each. A server sends half of its 1 GB to the other leaf."""
    summary = predicted(clos(6, 4, oversubscription="3:1"), op="all_to_all", algorithm="direct")
    assert summary["best"]["iteration_time_s"] == pytest.approx(3 * 0.5 * 0.02, rel=1e-3)


def test_hierarchical_and_utilisation_follow_the_levels():
    fabric = clos(16, 8, gpus_per_server=2, tiers=3, leaves_per_pod=4)
    levels = predicted(fabric, algorithm="hierarchical", chunks=1)["predicted"]["flow"]["utilisation"]["levels"]
    assert list(levels) == ["server", "leaf", "spine", "core"] and all(0 < share < 1 for share in levels.values())


def test_a_rail_optimised_clos_keeps_a_rail_on_one_leaf_and_real_gpus_change_rails_at_home():
    fabric = built(h100s(64, "clos", rail_optimised=True, radix=16))

    def tiers(src, dst):
        return [fabric.links[hop >> 1].tier for hop in fabric.route(src, dst)]

    assert tiers(3, 59) == ["nic", "nic"]
    assert tiers(3, 60) == ["scale-up", "scale-up", "nic", "nic"]


def test_a_leaf_spine_takes_servers_of_several_gpus():
    fabric = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 4, "gpus_per_server": 4, "spines": 1}
    summary = predicted(fabric | {"nic": NIC, "scale_up": SCALE_UP}, algorithm="hierarchical", chunks=1)
    inside_s, between_s = 2 * 3 / 4 * 8e9 / 3600e9, 2 * 1 / 2 * 2e9 / 400e9
    assert summary["best"]["iteration_time_s"] == pytest.approx(inside_s + between_s, rel=0.005)


@pytest.mark.parametrize(
    ("fabric", "message"),
    [
        (clos(33, 8), r"fabric.servers: they need 9 leaves, and a switch reaches 8; use tiers: 3"),
        (clos(4, 8, gpus_per_server=8), r"fabric.radix: .* give 16 or more"),
        (clos(8, 8, servers_per_leaf=5), r"fabric.servers_per_leaf: .* give 4"),
        (clos(8, 8, leaves_per_pod=2), r"fabric.leaves_per_pod: two tiers have no pods"),
        (clos(8, 8, uplink={"rate": "1 Tb/s"}), r"fabric.uplink.rate: .* use oversubscription"),
        (two_sites(clos(8, 8, prices={"nic_usd": 1})), r"fabric.site: prices hold for all sites"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_fix(fabric, message):
    with pytest.raises(stepwire.InputError, match=message):
        built(fabric)
