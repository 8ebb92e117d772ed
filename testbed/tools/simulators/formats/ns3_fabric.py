"""An ns-3 topology as a `graph` fabric, without the parts that no traffic could use."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import InputError
from stepwire.testbed.tools.simulators.formats.ns3 import (
    HEADER_BYTES,
    PAYLOAD_BYTES,
    SIMAI_PAYLOAD_BYTES,
    Topology,
    node_name,
)
from stepwire.testbed.tools.simulators.formats.trace_steps import time_text
from stepwire.units import format_percent, format_rate
from stepwire.workloads.trace.trace import Trace, TracedCall


def pairs_in(trace: Trace) -> Iterable[Sequence[int]]:
    """The groups that make calls, any two of whose ranks might talk."""
    calling = {task.groups for task in trace.tasks if isinstance(task, TracedCall)}
    return {group for number in calling for group in trace.groups[number]}


def _used_links(topology: Topology, hosts: Sequence[int], groups: Iterable[Sequence[int]]) -> set[int]:
    """The links on any shortest path within a group, and enough others to keep the fabric connected."""
    import networkx

    order = [*topology.hosts, *topology.switches]
    place = {node: index for index, node in enumerate(order)}
    links = [replace(link, a=place[link.a], b=place[link.b]) for link in topology.links]
    paths = ShortestPaths(len(order), len(topology.hosts), links, preferred={place[n] for n in topology.nvswitches})
    ranks = [place[host] for host in hosts]
    used: set[int] = set()
    joined = networkx.utils.UnionFind()
    for host in hosts:
        if place[host] not in paths.costs_to(ranks[0]):
            raise InputError(
                f"{topology.path}: host {host} has no path to host {hosts[0]}; add the links that join them"
            )

    def follow(nodes: Iterable[int], end: int, choices: int | None) -> None:
        waiting = list(nodes)
        seen = set(nodes)
        while waiting:
            here = waiting.pop()
            for hop, there in paths.exits(here, end)[:choices]:
                used.add(hop >> 1)
                joined.union(here, there)
                if there not in seen:
                    waiting.append(there)
                    seen.add(there)

    senders: dict[int, set[int]] = defaultdict(set)
    for group in groups:
        for rank in group:
            senders[ranks[rank]].update(ranks[other] for other in group)
    for end, nodes in senders.items():
        follow(nodes, end, None)
    for node in ranks:
        if joined[node] != joined[ranks[0]]:
            follow([node], ranks[0], 1)
    return used


def usual_payload_bytes(topology: Topology) -> int:
    return SIMAI_PAYLOAD_BYTES if topology.simai else PAYLOAD_BYTES


def as_graph(
    topology: Topology,
    hosts: Sequence[int],
    groups: Iterable[Sequence[int]],
    payload: int | None,
    notes: list[str],
) -> dict[str, Any]:
    """The settings of a `graph` fabric. `hosts` become its ranks, and `groups` lists the ranks that communicate."""
    links = [topology.links[index] for index in sorted(_used_links(topology, hosts, groups))]
    nodes = {node for link in links for node in (link.a, link.b)}
    switches = sorted(nodes - set(hosts))
    if len(links) < len(topology.links):
        spare = len(topology.hosts) + len(topology.switches) - len(nodes), len(topology.links) - len(links)
        notes.append("Ignored: {} nodes and {} links that no shortest path of this workload crosses.".format(*spare))
    payload = payload or usual_payload_bytes(topology)
    efficiency = payload / (payload + HEADER_BYTES)
    notes.append(
        f"Converted: the topology has line rates. With {payload} bytes of payload and {HEADER_BYTES} of headers in a "
        f"packet, fabric.efficiency is {efficiency:.4f}."
    )
    listed = [
        {"a": node_name(link.a), "b": node_name(link.b), "rate": format_rate(link.properties.rate_bps, exact=True)}
        | {"delay": time_text(link.properties.delay_s)}
        | ({"loss": format_percent(link.properties.loss)} if link.properties.loss else {})
        for link in links
    ]
    preferred = [node_name(node) for node in topology.nvswitches if node in nodes]
    names = {"gpus": list(map(node_name, hosts)), "switches": list(map(node_name, switches))}
    return {"kind": "graph", "efficiency": efficiency, **names, **({"prefer": preferred} if preferred else {})} | {
        "links": listed
    }
