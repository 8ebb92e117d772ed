"""Cases that Ultra Ethernet's own simulator ran, as scenarios, with its results from measurements/uec.csv."""

from statistics import fmean

from tests.support import published
from tests.support.roce_cases import link

PAYLOAD = 4096
WIRE = 4160
CASES = {row["case"]: row for row in published.rows("uec")}


def leaves_and_spines(leaves, hosts_per_leaf, spines, gbps=100, spine_delay_us=1, slow_spine=0):
    """Rates are line rates. With `slow_spine`, the first spine's links have a quarter of the rate."""
    hosts = [f"h{number}" for number in range(leaves * hosts_per_leaf)]
    links = [link(host, f"leaf{number // hosts_per_leaf}", gbps) for number, host in enumerate(hosts)]
    for spine in range(spines):
        spine_gbps = gbps / 4 if slow_spine and spine == 0 else gbps
        links += [link(f"leaf{leaf}", f"spine{spine}", spine_gbps, f"{spine_delay_us} us") for leaf in range(leaves)]
    switches = sorted({each["b"] for each in links})
    return {"kind": "graph", "gpus": hosts, "switches": switches, "links": links, "efficiency": PAYLOAD / WIRE}


def uec_scenario(row, **transport):
    """An incast goes to host 0. Otherwise each host sends to its peer on the next leaf."""
    keys = ("leaves", "hosts_per_leaf", "spines", "gbps", "spine_delay_us", "slow_spine")
    fabric = leaves_and_spines(*(row[key] for key in keys))
    hosts = len(fabric["gpus"])
    if "senders" in row:
        pairs = [(row["first_sender"] + number * row["sender_step"], 0) for number in range(row["senders"])]
    else:
        pairs = [(host, (host + row["hosts_per_leaf"]) % hosts) for host in range(hosts)]
    flows = [
        {"src": src, "dst": dst, "size": f"{row['flow_bytes']} B", "start": f"{number * row['stagger_us']} us"}
        for number, (src, dst) in enumerate(pairs)
    ]
    return {
        "fabric": fabric,
        "transport": {"kind": "uec", "trimming": bool(row["trimming"]), "entropy": row["entropy"]} | transport,
        "workload": {"kind": "flows", "flows": flows},
        "warmup": 0,
        "iterations": 1,
    }


def way_back_s(row):
    """The simulator's FCTs end with the last ACK."""
    return (2 + 2 * row["spine_delay_us"]) / 1e6 + 4 * 64 * 8 / (row["gbps"] * 1e9)


def uec_errors(row, fcts_s):
    """How far the mean and the longest FCT lie outside the range of the simulator's seeds."""
    errors = {}
    for figure, time_s in (("mean", fmean(fcts_s)), ("longest", max(fcts_s))):
        time_ns = 1e9 * (time_s + way_back_s(row))
        nearest_ns = min(max(time_ns, row[f"{figure}_least_ns"]), row[f"{figure}_most_ns"])
        errors[figure] = time_ns / nearest_ns - 1
    return errors
