"""RoCE scenarios whose answers are known from closed forms."""

from typing import NamedTuple

PAYLOAD = 1002
WIRE = 1050
S = 84e-9  # a packet's sending time at 100 Gb/s
D = 1e-6  # each link's delay
_TRANSPORT = {"kind": "roce", "mtu": f"{PAYLOAD} B", "header": "48 B", "ack_every": 1, "queue_pairs": "per-flow"}


class ClosedForm(NamedTuple):
    scenario: dict
    sender: int | None  # whose flow it is about; by default the last to end
    fct_s: float  # until the last packet arrives
    tolerance: float = 0.01


def counts_of(result):
    """What the data plane counted. A victim's FCT is left out, since a rank's clock gives that."""
    counted = result.summary["roce"]
    return counted | {"origins": [origin | {"worst_victim": None} for origin in counted["origins"]]}


def link(a, b, gbps=100, delay="1 us", **more):
    return {"a": a, "b": b, "rate": f"{gbps} Gb/s", "delay": delay, **more}


def on_graph(links, flows, packets, **transport):
    """Hosts are h0, h1 and so on. Rates are line rates."""
    names = {each[end] for each in links for end in "ab"}
    hosts = [f"h{number}" for number in range(sum(name.startswith("h") for name in names))]
    fabric = {"kind": "graph", "gpus": hosts, "switches": sorted(names - set(hosts)), "links": links}
    listed = [{"src": src, "dst": dst, "size": f"{packets * PAYLOAD} B"} for src, dst in flows]
    return {
        "fabric": fabric | {"efficiency": PAYLOAD / WIRE},
        "transport": _TRANSPORT | {"congestion_control": "none"} | transport,
        "workload": {"kind": "flows", "flows": listed},
        "warmup": 0,
        "iterations": 1,
    }


def incast(senders, packets, **transport):
    links = [link(f"h{host}", "s") for host in range(senders + 1)]
    return on_graph(links, [(host, senders) for host in range(senders)], packets, **transport)


def victim(packets, **transport):
    """h0 sends to h2, beside h1's flow to h3, which h4 to h6 also feed."""
    links = [link("h0", "a"), link("h1", "a"), link("a", "b"), *(link(f"h{host}", "b") for host in range(2, 7))]
    return on_graph(links, [(0, 2), (1, 3), (4, 3), (5, 3), (6, 3)], packets, **transport)


def long_link(packets, buffer_bytes, delay_s=400e-6, **transport):
    """100 Gb/s over a long link, into a port of 50 Gb/s."""
    far = link("a", "b", delay=f"{delay_s * 1e6} us", buffer=f"{buffer_bytes} B")
    return on_graph([link("h0", "a"), far, link("b", "h1", 50)], [(0, 1)], packets, **transport)


def ring_of_switches():
    """Each host sends two switches on, so every link of the ring carries traffic that waits for the next."""
    links = [link(f"s{n}", other) for n in range(5) for other in (f"h{n}", f"s{(n + 1) % 5}")]
    return on_graph(links, [(n, (n + 2) % 5) for n in range(5)], 5000, switch_buffer="1 MB")


def _long_link_form(packets, threshold_bytes, delay_s):
    fast = 12.5e9
    slow = 6.25e9
    trip_s = 2 * delay_s
    cycle_s = trip_s + fast * trip_s / slow + threshold_bytes / (fast - slow)
    busy = 1 - (trip_s - threshold_bytes / slow) / cycle_s
    buffer_bytes = round(fast * trip_s) + 8000 + threshold_bytes  # with a few packets to spare
    return ClosedForm(long_link(packets, buffer_bytes, delay_s), None, packets * 2 * S / busy)


def closed_forms(shrink=1):
    n = 10_000 // shrink
    many = 2_000_000 // shrink
    return {
        "one flow": ClosedForm(incast(1, n), None, (n + 1) * S + 2 * D),
        "8 to 1": ClosedForm(incast(8, n), None, (8 * n + 1) * S + 2 * D),
        "victim": ClosedForm(victim(2 * n, switch_buffer=f"{4096 // min(shrink, 4)} KiB"), 0, 4 * 2 * n * S, 0.03),
        "long link, no threshold": _long_link_form(many, 0, 400e-6 / shrink),
        "long link, some threshold": _long_link_form(many, 2_000_000 // shrink, 400e-6 / shrink),
    }


def fct_of(form, flows):
    """`flows` have a source and an FCT."""
    return max(fct_s for src, fct_s in flows if form.sender in (None, src))
