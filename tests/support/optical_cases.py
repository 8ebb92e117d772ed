"""Scenarios for RailX, online b-matching, stable matching, mixed routing and least rewiring."""

from tests.support.closed_forms import NIC
from tests.support.design_cases import four_layers

PORT = {"rate": "100 Gb/s", "delay": "1 us"}
ALL_TO_ALL = {"kind": "collective", "op": "all_to_all", "size": "500 MB", "algorithm": "direct"}
ALL_REDUCE = {"kind": "collective", "op": "all_reduce", "size": "500 MB", "algorithm": "multi-ring"}
SHIFTING = {"kind": "traffic", "flows": 60, "size": ["10 MB", "100 MB"], "interval": "1 ms", "skew": 2, "shifts": 1}


def railx(nodes, **more):
    return {"kind": "railx", "nodes": nodes, "port": PORT} | more


def circuits(gpus, packet=None, routing=None, **ocs):
    fabric = {"kind": "ocs", "servers": gpus, "gpus_per_server": 1, "nic": NIC, "ocs": ocs}
    return fabric | ({"packet": packet} if packet else {}) | ({"routing": routing} if routing else {})


def flows(*each, every_ms=0):
    """From each sender, receiver and size in megabytes."""
    listed = [
        {"src": a, "dst": b, "size": f"{mb} MB", "start": f"{n * every_ms} ms"} for n, (a, b, mb) in enumerate(each)
    ]
    return {"kind": "flows", "flows": listed}


def two_pairs_in_turn(policy):
    """A circuit carries two requests in its dark time. Pair 01 asks 20 times, and then pair 02 does."""
    fabric = circuits(3, PORT, policy=policy, ports_per_gpu=1, switch_time="0.4 ms", request="10 MB")
    return {"fabric": fabric, "workload": flows(*[(0, 1, 10)] * 20, *[(0, 2, 10)] * 20, every_ms=1), "warmup": 0}


def ring_of_eight(routing, **ocs):
    """GPU 0 sends 3 units to GPU 4, and 2 each to GPUs 3 and 5."""
    fabric = circuits(8, NIC | {"shape": "ring"}, routing, ports_per_gpu=1, **ocs)
    return {"fabric": fabric, "workload": flows((0, 4, 300), (0, 3, 200), (0, 5, 200))}


def _shifts(*by):
    """A ring through GPUs i and 4 + (i + s) mod 4, for two neighbouring values of s."""
    group = [gpu for i in range(4) for gpu in (-i % 4, 4 + (by[0] - i) % 4)]
    return {"op": "all_gather", "size": "200 MB", "groups": [group]}


TWO_SWITCHES = {
    "fabric": circuits(8, switches=2, switch_time="1 ms"),
    "workload": {"kind": "steps", "steps": [_shifts(0, 1), _shifts(1, 2)]},
}
_CHIPS = {"chips_per_node": 2, "node_link": {"rate": "800 Gb/s", "delay": "100 ns"}}
_EXPERTS = four_layers("mixtral-8x7b", parallel={"ep": 4}, skew=2)
SYSTEMS = {
    "RailX, HyperX of 5, all-to-all": {"fabric": railx(5), "workload": ALL_TO_ALL},
    "RailX, torus of 5, all-to-all": {"fabric": railx(5, topology="torus"), "workload": ALL_TO_ALL},
    "RailX, HyperX of 8, all-reduce": {"fabric": railx(8), "workload": ALL_REDUCE},
    "RailX, 3 x 3 nodes of 2 chips, all-reduce": {"fabric": railx([3, 3], **_CHIPS), "workload": ALL_REDUCE},
    "RailX, 3 x 3 with a failed node": {"fabric": railx([3, 3], failed=[4]), "workload": ALL_TO_ALL},
    "bma, two pairs in turn": two_pairs_in_turn("bma"),
    "bma, shifting traffic": {"fabric": circuits(6, PORT, policy="bma", switch_time="1 ms"), "workload": SHIFTING},
    "r-bma, shifting traffic": {"fabric": circuits(6, PORT, policy="r-bma", switch_time="1 ms"), "workload": SHIFTING},
    "r-bma, skewed experts": {"fabric": circuits(4, PORT, policy="r-bma", switch_time="1 ms"), "workload": _EXPERTS},
    "stable, shifting traffic": {
        "fabric": circuits(6, PORT, policy="stable", switch_time="100 us"),
        "workload": SHIFTING,
    },
    "stable, skewed experts": {"fabric": circuits(4, policy="stable", switch_time="100 us"), "workload": _EXPERTS},
    "mixed routing, a ring of eight": ring_of_eight("mixed"),
    "mixed routing, a hypercube": {
        "fabric": circuits(8, PORT | {"shape": "hypercube"}, "mixed"),
        "workload": ALL_TO_ALL,
    },
    "two switches": TWO_SWITCHES,
    "four switches, all-to-all": {
        "fabric": circuits(8, ports_per_gpu=4, switches=4, switch_time="1 ms"),
        "workload": ALL_TO_ALL,
    },
}
