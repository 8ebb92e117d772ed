"""An ns-3 topology, its flow file and its configuration as a scenario."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.testbed.tools.simulators.formats.ns3 import (
    Topology,
    config_entries,
    named_files,
    read_config,
    read_flows,
    read_topology,
)
from stepwire.testbed.tools.simulators.formats.ns3_config import read_transport
from stepwire.testbed.tools.simulators.formats.ns3_fabric import as_graph, usual_payload_bytes
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.trace_steps import time_text
from stepwire.units import format_size


def import_ns3(
    topology: Path | None, flows: Path | None, payload: int | None, notes: list[str], config: Path | None = None
) -> dict[str, Any]:
    """With `config`, the transport is RoCE. A configuration that is given as the topology only names the files."""
    if settings := TextFile(config) if config else None:
        if not config_entries(settings).keys() & {"CC_MODE", "ENABLE_QCN", "TOPOLOGY_FILE"}:
            raise settings.error(1, "no line starts with CC_MODE or TOPOLOGY_FILE; give ns-3's config.txt")
        named = read_config(settings, topology, notes)
    elif topology:
        named = named_files(topology, notes)
    else:
        raise InputError("give ns-3's configuration with --config, or its topology with --topology")
    flows = flows or named.flows
    payload = payload or named.payload_bytes
    read = read_topology(TextFile(named.topology), notes)
    if not settings:
        return _scenario(read, flows, payload, notes, over_tcp=True)
    payload = payload or usual_payload_bytes(read)
    transport, loss = read_transport(settings, read, payload, notes)
    links = [
        replace(link, properties=replace(link.properties, loss=link.properties.loss or loss)) for link in read.links
    ]
    return _scenario(replace(read, links=links), flows, payload, notes, over_tcp=False) | {"transport": transport}


def _scenario(
    read: Topology, flows: Path | None, payload: int | None, notes: list[str], over_tcp: bool
) -> dict[str, Any]:
    if flows is None:
        ends = {node for link in read.links for node in (link.a, link.b)}
        hosts = [host for host in read.hosts if host in ends]
        if len(hosts) < 2:
            raise InputError(f"{read.path}: fewer than two hosts have a link; give a topology with more")
        notes.append("Assumed: with no flow file, the workload is a 1 GiB all-reduce on all hosts. Replace it.")
        workload = {"kind": "collective", "op": "all_reduce", "size": "1 GiB"}
        return {"fabric": as_graph(read, hosts, [range(len(hosts))], payload, notes, over_tcp), "workload": workload}
    listed = read_flows(TextFile(flows), read, notes)
    hosts = sorted({host for flow in listed for host in flow[:2]})
    first_s = min(flow.start_s for flow in listed)
    rank = {host: index for index, host in enumerate(hosts)}
    if first_s:
        notes.append(f"Converted: times count from the first flow's start, at {time_text(first_s)}.")
    in_turn = "A host sends its flows in turn, where an RDMA NIC interleaves them."
    notes.append(f"Ignored: priority groups and ports. {in_turn if over_tcp else 'All flows share one priority.'}")
    entries = [
        {"src": rank[src], "dst": rank[dst], "size": format_size(size, exact=True), "start": time_text(at_s - first_s)}
        for src, dst, size, at_s in listed
    ]
    pairs = {(rank[flow.src], rank[flow.dst]) for flow in listed}
    return {
        "fabric": as_graph(read, hosts, pairs, payload, notes, over_tcp),
        "workload": {"kind": "flows", "flows": entries},
    }
