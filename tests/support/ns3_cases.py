"""Eight cases that HPCC's ns-3 simulator ran, as scenarios, with its results from measurements/ns3.csv."""

from statistics import fmean, median

from tests.support import published
from tests.support.roce_cases import PAYLOAD, link, on_graph

_SHORT_PACKETS = (10, 100, 1000)


def _star(hosts):
    return [link(f"h{host}", "s") for host in range(hosts)]


def _case(links, flows, control, switch_buffer="32 MiB"):
    """A flow is its source, its destination, its packets and its start in ms."""
    keys = {"congestion_control": control, "switch_buffer": switch_buffer, "nack_interval": "500 us"}
    listed = [{"src": a, "dst": b, "size": f"{count * PAYLOAD} B", "start": f"{ms} ms"} for a, b, count, ms in flows]
    made = on_graph(links, [], 0, **keys)
    return {"fabric": made["fabric"], "transport": made["transport"], "workload": {"kind": "flows", "flows": listed}}


def ns3_scenarios():
    incast = _star(9), [(host, 8, 10_000, 0) for host in range(8)]
    two_switches = [link("h0", "a"), link("h1", "a"), *(link(f"h{host}", "b") for host in range(2, 7)), link("a", "b")]
    victim = two_switches, [(src, dst, 20_000, 0) for src, dst in ((1, 3), (4, 3), (5, 3), (6, 3), (0, 2))]
    long_haul = [link("h0", "a"), link("h1", "b", 50), link("a", "b", delay="400 us")]
    short = [(2 + n % 4, 6, _SHORT_PACKETS[n % 3], (n + 1) / 2) for n in range(24)]
    return {
        "lone": _case(_star(2), [(0, 1, 10_000, 0)], "dcqcn"),
        "incast-pfc": _case(*incast, "none"),
        "incast-dcqcn": _case(*incast, "dcqcn"),
        "victim-pfc": _case(*victim, "none", "4 MiB"),
        "victim-dcqcn": _case(*victim, "dcqcn", "4 MiB"),
        "stagger": _case(_star(5), [(host, 4, 60_000, 2 * host) for host in range(4)], "dcqcn"),
        "longhaul": _case(long_haul, [(0, 1, 200_000, 0)], "none"),
        "mixed": _case(_star(7), [(0, 6, 80_000, 0), (1, 6, 80_000, 0), *short], "dcqcn"),
    }


def ns3_expected():
    """By case and figure: the median over ns-3's seeds, in seconds."""
    expected = {}
    for row in published.rows("ns3"):
        expected.setdefault(row["case"], {})[row["figure"]] = row["median_ns"] / 1e9
    return expected


def ns3_tolerance(scenario, figure):
    if scenario["transport"]["congestion_control"] == "none":
        return 0.03
    return 0.25 if figure == "short" else 0.10


def ns3_figures(iterations):
    """Each figure's median over iterations. A flow is its source, its bytes and its FCT up to the last ACK."""
    figures = {
        "mean": lambda flows: fmean(fct_s for *_, fct_s in flows),
        "longest": lambda flows: max(fct_s for *_, fct_s in flows),
        "victim": lambda flows: max(fct_s for src, _, fct_s in flows if src == 0),
        "short": lambda flows: fmean([fct_s for _, size, fct_s in flows if size < 2e6] or [0]),
    }
    return {name: median(map(figure, iterations)) for name, figure in figures.items()}
