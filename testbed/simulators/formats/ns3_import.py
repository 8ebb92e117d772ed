"""An ns-3 topology and its flow file as a scenario."""

from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.testbed.simulators.formats.ns3 import read_config, read_flows, read_topology
from stepwire.testbed.simulators.formats.ns3_fabric import as_graph
from stepwire.testbed.simulators.formats.text import TextFile
from stepwire.testbed.simulators.formats.work_graph import time_text
from stepwire.units import format_size


def import_ns3(topology: Path, flows: Path | None, payload: int | None, notes: list[str]) -> dict[str, Any]:
    config = read_config(topology, notes)
    topology, flows, payload = config.topology, flows or config.flows, payload or config.payload_bytes
    read = read_topology(TextFile(topology), notes)
    if flows is None:
        ends = {node for link in read.links for node in (link.a, link.b)}
        if len(hosts := [host for host in read.hosts if host in ends]) < 2:
            raise InputError(f"{topology}: fewer than two hosts have a link; give a topology with more")
        notes.append("Assumed: with no flow file, the workload is a 1 GiB all-reduce on all hosts. Replace it.")
        workload = {"kind": "collective", "op": "all_reduce", "size": "1 GiB"}
        return {"fabric": as_graph(read, hosts, [range(len(hosts))], payload, notes), "workload": workload}
    listed = read_flows(TextFile(flows), read, notes)
    hosts, first_s = sorted({host for flow in listed for host in flow[:2]}), min(flow.start_s for flow in listed)
    rank = {host: index for index, host in enumerate(hosts)}
    if first_s:
        notes.append(f"Converted: times count from the first flow's start, at {time_text(first_s)}.")
    notes.append(
        "Ignored: priority groups and ports. A host sends its flows in turn, where an RDMA NIC interleaves them."
    )
    entries = [
        {"src": rank[src], "dst": rank[dst], "size": format_size(size, exact=True), "start": time_text(at_s - first_s)}
        for src, dst, size, at_s in listed
    ]
    pairs = {(rank[flow.src], rank[flow.dst]) for flow in listed}
    return {"fabric": as_graph(read, hosts, pairs, payload, notes), "workload": {"kind": "flows", "flows": entries}}
