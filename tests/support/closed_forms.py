"""Scenarios whose right answers are known, worked out here by hand and without any of stepwire's code.

Every GPU has a 400 Gb/s link of 1 us to one switch, so a message costs alpha + bytes × beta. The formulas are
those of Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations in MPICH" (2005).
"""

from dataclasses import dataclass
from math import log2

MIB = 2**20
GIB = 2**30
ALPHA_S = 2e-6
BETA_S = 8 / 400e9
NIC = {"rate": "400 Gb/s", "delay": "1 us"}


@dataclass(frozen=True)
class Case:
    name: str
    scenario: dict
    textbook_s: float
    sent_bytes: list[float]  # by each rank, in one iteration
    received_bytes: list[float]


def star(ranks, workload, **more):
    return {
        "fabric": {"kind": "rail", "servers": ranks, "gpus_per_server": 1, "nic": NIC},
        "workload": workload,
        **more,
    }


def collective(op, ranks, size, algorithm="ring", **more):
    passes = 2 if op == "all_reduce" else 1
    latencies = {"ring": ranks - 1, "direct": 1, "halving-doubling": log2(ranks)}[algorithm]
    each = passes * size * (ranks - 1) / ranks
    workload = {"kind": "collective", "op": op, "size": f"{size} B", "algorithm": algorithm}
    shown = f"{size // GIB} GiB" if size >= GIB else f"{size // MIB} MiB" if size >= MIB else f"{size} B"
    return Case(
        f"{algorithm} {op}, {ranks} ranks, {shown}",
        star(ranks, workload, **more),
        passes * latencies * ALPHA_S + each * BETA_S,
        [each] * ranks,
        [each] * ranks,
    )


def incast(senders, size, **more):
    steps = [{"op": "send", "src": src, "dst": 0, "size": f"{size} B"} for src in range(1, senders + 1)]
    return Case(
        f"incast, {senders} to 1, {size // MIB} MiB",
        star(senders + 1, {"kind": "steps", "steps": steps}, **more),
        ALPHA_S + senders * size * BETA_S,
        [0] + [size] * senders,
        [senders * size] + [0] * senders,
    )


def counter_error(case, links, iterations):
    """The largest relative difference between a row of links.csv and the bytes that the case should move."""
    errors = []
    for row in links:
        sending = row["src"].startswith("gpu")
        rank = int(row["src" if sending else "dst"].removeprefix("gpu"))
        if expected := (case.sent_bytes if sending else case.received_bytes)[rank] * iterations:
            errors.append(int(row["bytes"]) / expected - 1)
    return max(errors, key=abs)


def on_circuits(ranks, workload, policy, switch_s=0.025, ports=2, **more):
    ocs = {"ports_per_gpu": ports, "switch_time": f"{switch_s} s", "policy": policy, **more.pop("ocs", {})}
    scenario = star(ranks, workload, **more)
    scenario["fabric"] |= {"kind": "ocs", "ocs": ocs}
    return scenario


def alternating(policy, switch_s, windows_s, second=((0, 2), (1, 3)), **more):
    """Two pairings take turns to all-reduce 1 GB, each followed by compute. Returns it, its time and its stall."""
    steps = []
    for groups, window_s in zip((((0, 1), (2, 3)), second), windows_s, strict=True):
        steps += [{"op": "all_reduce", "size": "1 GB", "groups": groups}, {"compute": f"{window_s} s"}]
    hidden_s = windows_s if policy == "provisioned" else (0, 0)
    stall_s = sum(max(0, switch_s - each) for each in hidden_s) if second[0] != (0, 1) else 0
    time_s = 2 * (2 * ALPHA_S + 1e9 * BETA_S) + sum(windows_s) + stall_s
    return on_circuits(4, {"kind": "steps", "steps": steps}, policy, switch_s, **more), time_s, stall_s
