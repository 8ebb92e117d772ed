from collections import Counter
from itertools import combinations, pairwise, permutations, product

import networkx
import pytest

import stepwire
from stepwire.emulator.graph.addressing import address, port_names, route_commands
from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.links.netem import mismatches, shape_command

NIC = {"rate": "400 Gb/s", "delay": "1 us"}
RAIL = {"kind": "rail", "servers": 4, "gpus_per_server": 2, "nic": NIC, "scale_up": {"rate": "3.6 Tb/s", "delay": 0}}
CLOS = {"kind": "leaf-spine", "leaves": 3, "gpus_per_leaf": 4, "spines": 3, "nic": NIC}


def graph(gpus, switches, links):
    links = [{"a": a, "b": b, **NIC} for a, b in links.split()]
    return {"kind": "graph", "gpus": list(gpus), "switches": list(switches), "links": links}


def build(fabric, seed=0):
    return stepwire.load(
        {"fabric": fabric, "seed": seed, "workload": {"kind": "steps", "steps": [{"compute": "1 s"}]}}
    ).fabric


def stops(fabric, src, dst):
    return " ".join(fabric.names[fabric.ends(hop)[1]] for hop in fabric.route(src, dst))


def test_rail_only_changes_rails_inside_the_senders_server():
    fabric = build(RAIL)
    assert stops(fabric, 2, 3) == "server1 gpu3"
    assert stops(fabric, 1, 7) == "rail1 gpu7"
    assert stops(fabric, 1, 6) == "server0 gpu0 rail0 gpu6"


def test_spines_join_the_rails():
    fabric = build(RAIL | {"spines": 1})
    assert stops(fabric, 1, 6) == "rail1 spine0 rail0 gpu6"
    assert stops(fabric, 1, 7) == "rail1 gpu7"


@pytest.mark.parametrize(
    ("settings", "uplink_bps"),
    [
        (RAIL | {"spines": 2}, 800e9),
        (RAIL | {"spines": 2, "oversubscription": "4:1"}, 200e9),
        (CLOS | {"spines": 2, "oversubscription": 2, "efficiency": "90%"}, 360e9),
        (CLOS | {"uplink": {"rate": "100 Gb/s"}}, 100e9),
    ],
)
def test_uplinks_share_a_leafs_capacity(settings, uplink_bps):
    assert {link.properties.rate_bps for link in build(settings).links if link.tier == "uplink"} == {uplink_bps}


def test_the_seed_fixes_ecmp():
    def spines(seed):
        fabric = build(CLOS, seed)
        return [stops(fabric, src, dst).split()[1] for src in range(4) for dst in range(4, 12)]

    assert spines(1) == spines(1) != spines(2)
    assert set(spines(1)) == {"spine0", "spine1", "spine2"}


def test_a_graph_goes_through_a_gpu_only_where_it_must():
    assert stops(build(graph("abc", "stu", "ab bc as st tu uc")), 0, 2) == "s t u c"
    assert stops(build(graph("abc", "", "ab bc")), 0, 2) == "b c"


def shortest_paths(fabric, src, dst):
    """By networkx, as hops. GPUs other than the two ends do not forward."""
    links = networkx.MultiDiGraph()
    for hop in fabric.hops:
        if all(node >= fabric.gpus or node in (src, dst) for node in fabric.ends(hop)):
            links.add_edge(*fabric.ends(hop), key=hop)
    paths = networkx.all_shortest_paths(links, src, dst)
    return {hops for nodes in paths for hops in product(*(links[a][b] for a, b in pairwise(nodes)))}


HASHED = {"distance": "10 km", "rate": "400 Gb/s", "wavelengths": 2, "balance": "hash"}


@pytest.mark.parametrize(
    "settings",
    [
        RAIL | {"spines": 3},
        CLOS,
        graph("abcd", "stuv", "as bs ct dt su sv ut vt vt"),
        {"kind": "sites", "sites": 4, "topology": "ring", "site": CLOS | {"gpus_per_leaf": 1}, "long_haul": HASHED},
    ],
)
def test_routes_are_all_the_shortest_paths_and_ecmp_takes_one(settings):
    fabric = build(settings)
    for src, dst in permutations(range(fabric.gpus), 2):
        if settings["kind"] != "sites" or src // 3 != dst // 3:  # inside a site, the gateway is no spine
            assert sorted(fabric.routes(src, dst)) == sorted(shortest_paths(fabric, src, dst))
        assert fabric.route(src, dst) in fabric.routes(src, dst)


def test_half_way_round_a_ring_there_are_two_routes():
    fabric = build({"kind": "dims", "dims": [{"shape": "ring", "size": 4, **NIC}] * 2})
    assert [len(set(fabric.routes(0, dst))) for dst in (1, 2, 3, 8, 10)] == [1, 2, 1, 2, 4]
    assert (stops(fabric, 0, 2), stops(fabric, 1, 3)) == ("gpu1 gpu2", "gpu0 gpu3")


def test_parallel_links_are_shared():
    fabric = build(graph("abcdefgh", "st", "as bs cs ds et ft gt ht st st"))
    assert Counter(fabric.route(src, dst)[1] for src in range(4) for dst in range(4, 8)).keys() == {16, 18}


@pytest.mark.parametrize("settings", [RAIL, RAIL | {"spines": 3}, CLOS, graph("abcd", "st", "as at bs bt cs ct cd")])
def test_the_kernels_tables_give_every_pair_its_route(settings):
    fabric = build(settings)
    commands = [
        [line.split() for line in lines] for lines in route_commands(fabric, combinations(range(fabric.gpus), 2), "")
    ]
    hop_at = {(fabric.ends(hop)[0], name): hop for hop, name in enumerate(port_names(fabric))}

    def look_up(node, src, dst):
        tables = [words[-1] for words in commands[node] if words[:4] == ["rule", "add", "from", address(src)]]
        routes = {words[-1]: words[6] for words in commands[node] if words[2] == address(dst)}
        return hop_at[node, next(routes[table] for table in (*tables, "onlink") if table in routes)]

    for src, dst in permutations(range(fabric.gpus), 2):
        node = src
        for hop in fabric.route(src, dst):
            assert look_up(node, src, dst) == hop
            node = fabric.ends(hop)[1]
        assert node == dst


def test_scaling_keeps_every_ratio_of_times():
    assert LinkProperties(400e9, 1e-6, buffer_bytes=2**20, loss=0.01, jitter_s=1e-7).scaled(1024, 16) == LinkProperties(
        400e9 / 16384, 16e-6, buffer_bytes=1024, loss=0.01, jitter_s=16e-7
    )


def test_netem_is_given_every_parameter_and_never_runs_out_of_room():
    assert shape_command("eth0", LinkProperties(10e6, 0.010, buffer_bytes=125_000, loss=0.001, jitter_s=0.001)) == (
        "qdisc replace dev eth0 root handle 1: stab overhead -66 netem"
        " limit 100000000 delay 10000us 1000us loss 0.100000000% rate 10000000bit"
    )


def test_a_qdisc_that_differs_from_its_wire_is_noticed():
    shown = {"limit": 100_000_000, "delay": {"delay": 0.01, "jitter": 0}, "rate": {"rate": 1_250_000}}
    assert mismatches(LinkProperties(10e6, 0.010, buffer_bytes=125_000), shown) == []
    assert mismatches(LinkProperties(10e6, 0.011, buffer_bytes=123_750), shown) == ["delay is 0.01, not 0.011"]
    assert len(mismatches(LinkProperties(10e6, 0.010, buffer_bytes=125_000), {})) == 3
