"""ASTRA-sim's inputs as a scenario."""

import re
from math import prod
from pathlib import Path

from stepwire.errors import InputError
from stepwire.testbed.tools.simulators.formats.astra_network import Network, read_network
from stepwire.testbed.tools.simulators.formats.astra_system import CHUNKED_OPS, System
from stepwire.testbed.tools.simulators.formats.chakra import read_trace
from stepwire.testbed.tools.simulators.formats.chakra_replay import Traces, read_communicators, trace_files
from stepwire.testbed.tools.simulators.formats.layers import Layer, read_layers
from stepwire.testbed.tools.simulators.formats.ns3 import Topology, named_files
from stepwire.testbed.tools.simulators.formats.ns3_fabric import pairs_in
from stepwire.testbed.tools.simulators.formats.ns3_network import read_ns3_network
from stepwire.testbed.tools.simulators.formats.scenario_output import Imported
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.training_loop import one_pass
from stepwire.testbed.tools.simulators.formats.work_graph import Dimension, GraphNode, as_trace

_NS3_LINK = re.compile(
    r"(?im)^[^#]*?\d+[\s;,]+\d+[\s;,]+(?:[\d.,]+ ?[kmgt]b(?:ps|/s)|\d{7,}[\d.]*[\s;,]+[\d.,]+[mun]s)"
)


def _logical(topology: Topology, logical: Path | None, notes: list[str]) -> Network:
    sizes = [len(topology.hosts)]
    if logical:
        file = TextFile(logical)
        data = file.json()
        dims = data.get("logical-dims") if isinstance(data, dict) else None
        if not (dims and isinstance(dims, list)):
            raise file.error(1, 'this is not a logical topology; write it like {"logical-dims": ["8", "2"]}')
        line = file.line_of("logical-dims")
        sizes = [file.whole(line, each, "a dimension", least=1) for each in dims]
        if prod(sizes) > len(topology.hosts):
            counts = f"it has {prod(sizes)} ranks, and {topology.path} has {len(topology.hosts)} hosts"
            raise file.error(line, f"{counts}; give files that belong together")
    else:
        notes.append("Assumed: the hosts form one logical dimension. --logical gives others.")
    slowest = min(topology.links, key=lambda link: link.properties.rate_bps).properties
    return Network({}, sizes, [slowest.rate_bps] * len(sizes), [2 * slowest.delay_s] * len(sizes))


def _split(file: TextFile, line: int, network: Network, model: int) -> list[tuple[Dimension, ...]]:
    """The dimensions that the first `model` ranks span, and the rest. One may be cut in two."""
    inner = []
    outer = []
    for number, size, stride in network.dimensions:
        part = max(min(model // stride, size), 1)
        inner.append(Dimension(number, part, stride))
        outer.append(Dimension(number, size // part, stride * part))
    if prod(each.size for each in inner) != model or prod(each.size for each in outer) * model != network.ranks:
        shape = " x ".join(map(str, network.sizes))
        raise file.error(line, f"model-parallel groups of {model} do not fit a network of {shape}; give one that does")
    return [tuple(inner), tuple(outer)]


def _text_workload(path: Path, network: Network, notes: list[str]) -> list[GraphNode]:
    read = read_layers(TextFile(path), notes)
    every = network.dimensions
    spans = {  # by strategy: the model's dimensions, and the data's
        **dict.fromkeys(("DATA", "MICRO"), ((), every)),
        **dict.fromkeys(("MODEL", "DISTRIBUTED_INFERENCE"), (every, ())),
        **dict.fromkeys(("HYBRID_DLRM", "HYBRID_DLRM_ENHANCED"), (every, every)),
        "HYBRID_DATA_MODEL": (every[:1], every[1:]),
        "HYBRID_MODEL_DATA": (every[1:], every[:1]),
    }
    transformer = _split(read.file, read.line, network, read.numbers.get("model_parallel_npu_group", 1))

    def place(layer: Layer, name: str) -> GraphNode | None:
        part = layer.parts[name]
        if part.op and (part.experts or part.op not in CHUNKED_OPS):
            raise read.file.error(layer.line, "only SimAI has this collective; use `stepwire import simai`")
        dimensions = tuple(each for each in spans.get(layer.strategy, transformer)[name == "wg"] if each.size > 1)
        if part.op and part.size_bytes and not dimensions:
            notes.append(f"Ignored: {name} collectives, which {layer.strategy} gives no ranks on this network.")
        ranks = prod(each.size for each in dimensions) if part.op == "all_gather" else 1  # its size is each input
        return (
            GraphNode("", part.op, part.size_bytes * ranks, dimensions=dimensions)
            if all(part[1:3]) and dimensions
            else None
        )

    return one_pass(read, place, notes)


def _traced(prefix: Path, network: Network, system: System, groups: Path | None, notes: list[str]) -> list[GraphNode]:
    if not (files := trace_files(prefix)):
        if prefix.is_file():
            read_trace(prefix)  # which may have more to say
            raise InputError(f"{prefix}: traces are named PREFIX.RANK.et, from rank 0 on; rename them")
        raise InputError(f"{prefix}: there is no such file, nor {prefix.name}.0.et; give the prefix of the traces")
    if len(files) != network.ranks:
        counts = f"there are traces for {len(files)} ranks from 0 on, and the network has {network.ranks}"
        raise InputError(f"{files[-1]}: {counts}; give a trace for each")
    traces = Traces(network, system, read_communicators(groups, network.ranks) if groups else {}, notes)
    for rank, path in enumerate(files):
        traces.add(rank, path)
    notes.append(
        "Assumed: as in ASTRA-sim, data and control dependencies both count, and a rank runs one collective at a time."
    )
    return traces.graph()


def import_astra(
    network: Path,
    system: Path,
    workload: Path,
    groups: Path | None,
    logical: Path | None,
    notes: list[str],
    config: Path | None = None,
) -> Imported:
    is_analytical = logical is None and not _NS3_LINK.search(TextFile(named_files(network, []).topology).text)
    if is_analytical and config:
        raise InputError(f"--config: it is ns-3's, and {network} is no ns-3 topology; give one, or leave --config out")
    ns3 = None if is_analytical else read_ns3_network(network, config, None, notes)
    net = _logical(ns3.topology, logical, notes) if ns3 else read_network(network, notes)
    rules = System(system, net, notes)
    if workload.is_file() and not workload.name.endswith((".et", ".gz")):
        graph = _text_workload(workload, net, notes)
    else:
        graph = _traced(workload, net, rules, groups, notes)
    if not graph:
        raise InputError(f"{workload}: nothing in it takes time or crosses this network; give another workload")
    trace = as_trace(rules.cut(graph), net.ranks)
    if ns3 is None:
        return Imported({"fabric": net.fabric}, trace)
    return Imported(ns3.settings(ns3.topology.hosts[: net.ranks], pairs_in(trace), notes), trace)
