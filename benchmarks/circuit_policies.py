"""RailX and the circuit policies: each against its prediction, RailX's cost, and the study of all policies."""

import stepwire
from benchmarks.table import Table
from tests.support.harness import ms, run, study
from tests.support.optical_cases import SYSTEMS


def optical_systems():
    table = Table("Each system in virtual time (target: 3% from `best`)", "case", "best", "measured", "switchings")
    for name, scenario in SYSTEMS.items():
        outcome = run(scenario | {"iterations": 1}, "virtual")
        best_s = outcome.summary["best"]["iteration_time_s"]
        error = outcome.time_s / best_s - 1
        switchings = outcome.summary["reconfigurations_per_iteration"]
        table.row(name, ms(best_s), f"{error:+.2%}", f"{switchings:g}", met=outcome.valid and abs(error) <= 0.03)


def _predicted(fabric, op, algorithm, model="alpha-beta"):
    """Large buffers make latency negligible."""
    workload = {"kind": "collective", "op": op, "size": "1 TB", "algorithm": algorithm}
    return stepwire.predict({"fabric": fabric, "workload": workload}, model=model).summary


def _usd_a_chip(fabric, prices):
    return _predicted(fabric | {"prices": prices}, "all_reduce", "ring")["hardware"]["cost_usd"] / 324


def railx_cost():
    """Every chip has eight ports of 400 Gb/s. In the fat tree, one plane of 3.2 Tb/s stands for eight."""
    columns = "fat tree", "prices", "its cost a chip", "RailX's", "ratio per all-reduce bandwidth", "per all-to-all"
    table = Table(
        "RailX against a fat tree of three tiers, on 324 chips (the paper: under 10% and under 50%)", *columns
    )
    port = {"rate": "400 Gb/s", "delay": "0 s"}
    link = {"rate": "12.8 Tb/s", "delay": "0 s"}
    railx = {"kind": "railx", "nodes": [9, 9], "port": port, "chips_per_node": 4, "node_link": link}
    tree = {"kind": "clos", "tiers": 3, "radix": 12, "nic": {"rate": "3.2 Tb/s", "delay": "0 s"}}
    trees = {
        "of single chips": tree | {"servers": 324},
        "of the same nodes": tree
        | {"servers": 81, "gpus_per_server": 4, "radix": 24, "scale_up": link | {"rate": "38.4 Tb/s"}},
    }
    collectives = ("all_reduce", "multi-ring", "flow"), ("all_to_all", "direct", "flow")
    ours_s = [_predicted(railx, *each)["best"]["iteration_time_s"] for each in collectives]
    for name, fabric in trees.items():
        for priced, prices in (
            ("the defaults, no NICs", {"nic_usd": 0}),
            ("circuit ports at $270", {"nic_usd": 0, "circuit_port_usd": 270}),
        ):
            ours_usd = _usd_a_chip(railx, prices)
            tree_usd = _usd_a_chip(fabric, prices)
            chips = fabric.get("gpus_per_server", 1)
            # A fat tree that never blocks, which is its best: only a chip's own ports limit it.
            tree_s = 2 * (1 - chips / 324) / chips * 8e12 / 3.2e12, (1 - chips / 324) * 8e12 / 3.2e12
            ratios = [ours_usd * own_s / (tree_usd * its_s) for own_s, its_s in zip(ours_s, tree_s, strict=True)]
            costs = f"${tree_usd:,.0f}", f"${ours_usd:,.0f}"
            table.row(name, priced, *costs, *map("{:.1%}".format, ratios), met=ratios[0] < 0.1 and ratios[1] < 0.5)


def policy_study():
    columns = "policy", "traffic", "iteration", "from the flow model", "FCT p50", "FCT p99", "switchings", "cost"
    table = Table("The study policies", *columns)
    for point in study("policies", "virtual")["points"]:
        times = ms(point["iteration_time_s"]), f"{point['error']:+.1%}{'*' * bool(point['best']['doubts'])}"
        counts = f"{point['reconfigurations_per_iteration']:g}", f"${point['cost_usd']:,.0f}"
        fcts = ms(point["fct_p50_s"]), ms(point["fct_p99_s"])
        table.row(point["fabric.ocs"], point["workload"], *times, *fcts, *counts, met=point["verdict"] == "valid")
