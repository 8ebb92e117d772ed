"""Scenarios under Ultra Ethernet, HPCC, TIMELY and near-source feedback, whose answers are known from closed forms."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.support.roce_cases import incast, link, on_graph
from tests.support.uec_cases import CASES, PAYLOAD, WIRE, uec_scenario

PLUG_INS = Path(__file__).parent
S = 8 * WIRE / 100e9  # a packet's sending time


class Form(NamedTuple):
    scenario: dict
    right: float
    figure: Callable  # of the FCTs up to the last packet, and of the counts of the NICs and switches


def longest(fcts_s, _):
    return max(fcts_s)


def _uec(case, packets, **changes):
    return uec_scenario(CASES[case] | {"flow_bytes": packets * PAYLOAD} | changes)


def _hpcc_holds(packets):
    """Each packet has 1,092 bytes with its stamps. The last flow ends when the link has carried all of them."""
    scenario = incast(16, packets, congestion_control="hpcc")
    return Form(scenario, 0.95 + 16 * 40e6 / 100e9, lambda fcts_s, _: 16 * packets * 1092 * 8 / 100e9 / max(fcts_s))


def _small_window(packets):
    """187.5 kB in a round trip of 800 us. The last window has only its way out."""
    links = [link("h0", "s", delay="399 us"), link("s", "h1")]
    scenario = on_graph(links, [(0, 1)], packets, window="187.5 kB")
    return Form(scenario, 1.875e9, lambda fcts_s, _: 8 * 1002 * packets / (max(fcts_s) + 400e-6))


def blind_start(is_near):
    """Four senders fill a port of their own rate until a mark stops them. The way to the gateway takes 5 us."""
    site = {"kind": "rail", "servers": 4, "gpus_per_server": 1, "nic": {"rate": "100 Gb/s", "delay": "2.5 us"}}
    long_haul = {"distance": "80 km", "rate": "100 Gb/s", "buffer": "100 MB", "ecn": "1 B"}
    transport = {"kind": "roce", "pfc": False, "mtu": "256 B", "header": "1 B", "near_source_feedback": is_near}
    transport |= {"congestion_control": f"{PLUG_INS}/halting_plug_in.py:Halting"}
    flows = [{"src": rank, "dst": rank + 4, "size": "1 MB" if is_near else "11 MB"} for rank in range(4)]
    scenario = {
        "fabric": {"kind": "sites", "sites": 2, "site": site, "long_haul": long_haul, "gateway_delay": "2.5 us"},
        "transport": transport,
        "workload": {"kind": "flows", "flows": flows},
        "warmup": 0,
        "iterations": 1,
    }
    loop_s = 10e-6 if is_near else 2 * (80 * 1.468 / 299_792.458 + 7.5e-6 + 10e-6)
    return Form(scenario, 3 * 12.5e9 * loop_s, lambda _, counts: counts["peak_queue_bytes"])


def transport_forms(shrink=1):
    slow_packets = 16_000 // shrink
    return {
        "a lone flow": Form(_uec("lone", 1000), 1003 * S + 4e-6, longest),
        "8 to 1": Form(_uec("incast-8", 1000), 8003 * S + 4e-6, longest),
        "even spraying past a slow spine, as a share": Form(
            _uec("slow-spine", slow_packets // 4, leaves=2, gbps=100)
            | {"transport": {"kind": "uec", "routing": "spray", "congestion_control": "none", "queue": "1 GB"}},
            0.25,
            lambda fcts_s, _: slow_packets // 4 * S / max(fcts_s),
        ),
        "HPCC's share of the link, for 16 flows": _hpcc_holds(40_000 // shrink),
        "a window for 10 us, on 80 km": _small_window(20_000 // min(shrink, 2)),
        "a blind start's queue": blind_start(is_near=False),
        "the same, with feedback from the gateway": blind_start(is_near=True),
    }
