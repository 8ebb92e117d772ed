"""An ns-3 topology, with the transport of its configuration if one is given, as a scenario's network."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from stepwire.errors import InputError
from stepwire.testbed.tools.simulators.formats.ns3 import (
    Topology,
    config_entries,
    named_files,
    read_config,
    read_topology,
)
from stepwire.testbed.tools.simulators.formats.ns3_config import read_transport
from stepwire.testbed.tools.simulators.formats.ns3_fabric import as_graph, usual_payload_bytes
from stepwire.testbed.tools.simulators.formats.text import TextFile


class Ns3Network(NamedTuple):
    topology: Topology
    payload: int | None
    flows: Path | None = None  # that its configuration names
    transport: dict[str, Any] | None = None

    def settings(self, hosts: Sequence[int], groups: Iterable[Sequence[int]], notes: list[str]) -> dict[str, Any]:
        """`hosts` become the ranks, and `groups` lists the ranks that communicate."""
        fabric = as_graph(self.topology, hosts, groups, self.payload, notes)
        if self.transport:
            return {"fabric": fabric, "transport": self.transport}
        notes.append(
            "Assumed: deep buffers and an open window, where ns-3 has PFC and congestion control. ECMP differs too. "
            "--config gives RoCE."
        )
        return {"fabric": fabric}


def read_ns3_network(topology: Path | None, config: Path | None, payload: int | None, notes: list[str]) -> Ns3Network:
    """A configuration that is given as the topology only names the files."""
    if config is None:
        if topology is None:
            raise InputError("give ns-3's configuration with --config, or its topology with --topology")
        named = named_files(topology, notes)
        return Ns3Network(read_topology(TextFile(named.topology), notes), payload or named.payload_bytes, named.flows)
    file = TextFile(config)
    if not config_entries(file).keys() & {"CC_MODE", "ENABLE_QCN", "TOPOLOGY_FILE"}:
        raise file.error(1, "no line starts with CC_MODE or TOPOLOGY_FILE; give ns-3's config.txt")
    named = read_config(file, named_files(topology, []).topology if topology else None, notes)
    read = read_topology(TextFile(named.topology), notes)
    payload = payload or named.payload_bytes or usual_payload_bytes(read)
    transport, loss = read_transport(file, read, payload, notes)
    lossy = (replace(link.properties, loss=link.properties.loss or loss) for link in read.links)
    links = [replace(link, properties=properties) for link, properties in zip(read.links, lossy, strict=True)]
    return Ns3Network(replace(read, links=links), payload, named.flows, transport)
