"""The data plane's speed beside uet-htsim's. Build that yourself, and name its `htsim_uec` with STEPWIRE_HTSIM."""

import os
import re
import resource
import subprocess
import sys
import time

import stepwire
from benchmarks.table import Table
from tests.support.harness import ms, scratch
from tests.support.uec_cases import WIRE, uec_scenario

_HOPS_A_PACKET = 4
_NETWORK = {"leaves": 9, "hosts_per_leaf": 8, "spines": 8, "gbps": 100, "spine_delay_us": 1, "slow_spine": 0}
_SENDERS = {"trimming": 1, "entropy": "mixed", "stagger_us": 0}
_CASES = {
    "8 to 1": {"senders": 8, "first_sender": 8, "sender_step": 8, "flow_bytes": 200_000_000},
    "64 to 1": {"senders": 64, "first_sender": 8, "sender_step": 1, "flow_bytes": 25_000_000},
    "a permutation of 72": {"flow_bytes": 25_000_000},
}
_TOPOLOGY = """Nodes 72
Tiers 2
Podsize 72

Tier 0
Downlink_speed_Gbps 100
Radix_Down 8
Radix_Up 8
Downlink_Latency_ns 1000
Switch_Latency_ns 0

Tier 1
Downlink_speed_Gbps 100
Radix_Down 9
Downlink_Latency_ns 1000
Switch_Latency_ns 0
"""


def _of_htsim(flows, flow_bytes):
    """Packet-hops a second, and the longest FCT."""
    lines = [f"{flow['src']}->{flow['dst']} id {n} start 0 size {flow_bytes}" for n, flow in enumerate(flows, 1)]
    with scratch() as folder:
        (folder / "fabric.topo").write_text(_TOPOLOGY)
        (folder / "flows.cm").write_text("\n".join(["Nodes 72", f"Connections {len(flows)}", *lines, ""]))
        arguments = f"-topo fabric.topo -tm flows.cm -mtu {WIRE} -linkspeed 100000 -end 1000000 -sender_cc_only"
        before_s = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        printed = subprocess.check_output([os.environ["STEPWIRE_HTSIM"], *arguments.split()], cwd=folder, text=True)
        time_s = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before_s
    packets = sum(map(int, re.findall(r"New: (\d+) Rtx: (\d+)", printed)[-1]))
    return _HOPS_A_PACKET * packets / time_s, max(map(float, re.findall(r"finished at ([\d.e+]+)", printed))) / 1e6


def _of_stepwire(scenario):
    loaded = stepwire.load(scenario)
    start_s = time.process_time()
    found = stepwire.predict(loaded, model="packet").summary["predicted"]["packet"]
    time_s = time.process_time() - start_s
    packets = sum(-(-flow.size // 4096) for flow in loaded.settings.workload.flows) + found["roce"]["retransmits"]
    return _HOPS_A_PACKET * packets / time_s, found["fct_s"]["max"]


def htsim_speed():
    if "STEPWIRE_HTSIM" not in os.environ:
        sys.exit("set STEPWIRE_HTSIM to uet-htsim's htsim_uec")
    columns = "case", "uet-htsim", "stepwire", "ratio", "longest FCT: uet-htsim", "stepwire"
    table = Table("Million packet-hops a second under NSCC, repeats included", *columns)
    for name, case in _CASES.items():
        scenario = uec_scenario(_NETWORK | _SENDERS | case)
        theirs, their_fct_s = _of_htsim(scenario["workload"]["flows"], case["flow_bytes"])
        own, own_fct_s = _of_stepwire(scenario)
        rates = f"{theirs / 1e6:.2f}", f"{own / 1e6:.2f}", f"{own / theirs:.1f}"
        table.row(name, *rates, ms(their_fct_s), ms(own_fct_s), met=abs(own_fct_s / their_fct_s - 1) < 0.05)
