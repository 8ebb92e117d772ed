"""An ns-3 topology, its flow file and its configuration as a scenario."""

from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.testbed.tools.simulators.formats.ns3 import read_flows
from stepwire.testbed.tools.simulators.formats.ns3_network import read_ns3_network
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.trace_steps import time_text
from stepwire.units import format_size


def import_ns3(
    topology: Path | None, flows: Path | None, payload: int | None, notes: list[str], config: Path | None = None
) -> dict[str, Any]:
    """With `config`, the transport is RoCE."""
    network = read_ns3_network(topology, config, payload, notes)
    read = network.topology
    flows = flows or network.flows
    if flows is None:
        ends = {node for link in read.links for node in (link.a, link.b)}
        hosts = [host for host in read.hosts if host in ends]
        if len(hosts) < 2:
            raise InputError(f"{read.path}: fewer than two hosts have a link; give a topology with more")
        notes.append("Assumed: with no flow file, the workload is a 1 GiB all-reduce on all hosts. Replace it.")
        workload = {"kind": "collective", "op": "all_reduce", "size": "1 GiB"}
        return network.settings(hosts, [range(len(hosts))], notes) | {"workload": workload}
    listed = read_flows(TextFile(flows), read, notes)
    hosts = sorted({host for flow in listed for host in flow[:2]})
    first_s = min(flow.start_s for flow in listed)
    rank = {host: index for index, host in enumerate(hosts)}
    if first_s:
        notes.append(f"Converted: times count from the first flow's start, at {time_text(first_s)}.")
    in_turn = "A host sends its flows in turn, where an RDMA NIC interleaves them."
    notes.append(f"Ignored: priority groups and ports. {'All flows share one priority.' if config else in_turn}")
    entries = [
        {"src": rank[src], "dst": rank[dst], "size": format_size(size, exact=True), "start": time_text(at_s - first_s)}
        for src, dst, size, at_s in listed
    ]
    pairs = {(rank[flow.src], rank[flow.dst]) for flow in listed}
    return network.settings(hosts, pairs, notes) | {"workload": {"kind": "flows", "flows": entries}}
