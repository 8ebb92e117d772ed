"""A network's longest unloaded round trips, by which NSCC and HPCC scale themselves and Ultra Ethernet its queues."""

from collections.abc import Iterable
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric, Link, LinkRole
from stepwire.emulator.roce.config import RoceConfig, is_ethernet


class RoundTrips(NamedTuple):
    in_a_site_s: float = 0.0
    overall_s: float = 0.0


def _longest_s(fabric: Fabric, links: Iterable[Link], sending_s: float) -> float:
    """Between two hosts, by a search from any host and another from the farthest. That is exact for a tree."""
    import networkx

    hosts = {*range(fabric.gpus), *(max(link.a, link.b) for link in fabric.links if link.role is LinkRole.PCIE)}
    graph = networkx.Graph()
    graph.add_weighted_edges_from((link.a, link.b, 2 * link.properties.delay_s + sending_s) for link in links)
    longest_s = 0.0
    for nodes in networkx.connected_components(graph):
        ends = sorted(nodes & hosts if len(nodes & hosts) > 1 else nodes)
        farthest = ends[0]
        for _ in range(2):
            times_s = networkx.single_source_dijkstra_path_length(graph, farthest)
            farthest = max(ends, key=times_s.__getitem__)
            longest_s = max(longest_s, times_s[farthest])
    return longest_s


def longest_round_trips(config: RoceConfig, fabric: Fabric) -> RoundTrips:
    """Each link adds its delay both ways, and the time that a NIC takes to send a packet and an ACK."""
    links = list(filter(is_ethernet, fabric.links))
    if not (links and config.needs_round_trips):
        return RoundTrips()
    nic = min(links, key=lambda link: min(link.a, link.b))
    sending_s = 8 * (config.packet_bytes + config.ack_bytes) / (nic.properties.rate_bps * config.wire_ratio)
    overall_s = _longest_s(fabric, links, sending_s)
    if not fabric.has_long_haul or config.base_round_trip == "network":
        return RoundTrips(overall_s, overall_s)
    inside = (link for link in links if link.role is not LinkRole.LONG_HAUL)
    return RoundTrips(_longest_s(fabric, inside, sending_s), overall_s)
