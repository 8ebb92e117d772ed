"""SimAI's and AICB's workloads as a scenario. Tensor parallelism changes fastest with the rank, then data."""

import re
from collections import Counter
from dataclasses import replace
from math import gcd
from pathlib import Path

from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.errors import InputError
from stepwire.testbed.predict.loading.loader import load
from stepwire.testbed.tools.simulators.formats.layers import Layer, read_layers
from stepwire.testbed.tools.simulators.formats.ns3_fabric import pairs_in
from stepwire.testbed.tools.simulators.formats.ns3_network import read_ns3_network
from stepwire.testbed.tools.simulators.formats.scenario_output import Imported
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.training_loop import one_pass
from stepwire.testbed.tools.simulators.formats.work_graph import FIRST_NETWORK, Dimension, GraphNode, as_trace
from stepwire.workloads.plan.schedule import REDUCTIONS

_OPS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")
_AICB_GROUPS = {"tp_group": "tp", "dp_group": "dp", "ep_group": "ep", "ep_dp_group": "dp_ep", "all": "all"}
_MAX_CALLS = 100_000


def _groups(file: TextFile, line: int, ranks: int, tp: int, pp: int, ep: int) -> dict[str, Dimension]:
    if ranks % (tp * pp * ep):
        raise file.error(line, f"tp {tp} x pp {pp} x ep {ep} does not divide {ranks} GPUs; give a fabric that fits")
    dp = ranks // (tp * pp)
    spans = {"tp": (tp, 1), "dp": (dp, tp), "ep": (ep, tp), "dp_ep": (dp // ep, tp * ep), "all": (ranks, 1)}
    return {name: Dimension(number, *span) for number, (name, span) in enumerate(spans.items())}


def _collective(op: str, size_bytes: int, group: Dimension) -> GraphNode | None:
    if not (op and size_bytes and group.size > 1):
        return None
    algorithm = "direct" if op == "all_to_all" else "ring"
    return GraphNode("", op, size_bytes, stream=FIRST_NETWORK + group.number, dimensions=(group,), algorithm=algorithm)


def _with_channels(work: GraphNode, gpus_per_server: int) -> GraphNode:
    if work.op not in REDUCTIONS:
        return work
    (group,) = work.dimensions
    channels = gcd(max(gpus_per_server // group.stride, 1), group.size)
    return replace(work, algorithm="channel-ring", channels=channels) if channels > 1 else work


def _gpus_per_server(fabric: Fabric) -> int | None:
    if not fabric.levels:
        return None
    return next((max(level.places) + 1 for level in fabric.levels if level.role is LinkRole.SCALE_UP), 1)


def _check_ranks(file: TextFile, line: int, wanted: int, available: int) -> None:
    if wanted > available:
        problem = f"the workload is for {wanted:,} GPUs, and the fabric has {available:,}"
        raise file.error(line, f"{problem}; give a larger --topology or --fabric")


def _simulated(file: TextFile, available: int, notes: list[str]) -> tuple[int, list[GraphNode]]:
    read = read_layers(file, notes)
    numbers = read.numbers
    ranks = read.numbers.get("all_gpus", available)
    _check_ranks(file, read.line, ranks, available)
    tp = numbers.get("model_parallel_npu_group", ranks if read.strategy == "MODEL" else 1)
    if "TRANSFORMER" not in read.strategy and read.strategy not in ("MICRO", "DATA", "MODEL"):
        raise file.error(read.line, f"{read.strategy} needs a network's dimensions; use `stepwire import astra-sim`")
    groups = _groups(file, read.line, ranks, tp, numbers.get("pp", 1), numbers.get("ep", 1))
    if numbers.get("pp", 1) > 1:
        notes.append(
            "Ignored: pipeline transfers and the bubble, which SimAI adds by formula. Stages run side by side."
        )

    def place(layer: Layer, name: str) -> GraphNode | None:
        part = layer.parts[name]
        return _collective(part.op, part.size_bytes, groups[part.experts or ("dp" if name == "wg" else "tp")])

    return ranks, one_pass(read, place, notes)


def _plain(row: dict[str, str], key: str) -> str:
    """The last part of an enum's name, such as all_reduce for CommType.all_reduce."""
    return row.get(key, "").rpartition(".")[2].lower()


def _physical(file: TextFile, available: int, notes: list[str]) -> tuple[int, list[GraphNode]]:
    """Read AICB's table for real clusters. Its first epoch is set-up, and is skipped."""
    rows = file.table("comm_type", "comm_group", "comm_group_size", "msg_size")
    span = re.search(r"(?i)\[rank0 *~ *rank(\d{1,7})\]", file.text)
    ranks = int(span[1]) + 1 if span else available
    _check_ranks(file, 1, ranks, available)
    calls = [(line, _plain(row, "comm_type"), _plain(row, "comm_group"), row) for line, row in rows]
    ends = [index for index, call in enumerate(calls) if call[1] == "epoch_end"]
    if len(ends) < 2:
        raise file.error(len(file.lines), "the file ends before the epoch_end of its first iteration; give all of it")
    notes.append("Assumed: one iteration is replayed, without the set-up before it. The table has no compute times.")
    calls = calls[ends[0] + 1 : ends[1]]
    if skipped := Counter(op for _, op, _, _ in calls if op not in _OPS):
        notes.append(f"Ignored: {', '.join(f'{count} rows of {op}' for op, count in skipped.items())}.")
    calls = [call for call in calls if call[1] in _OPS]
    sizes: dict[str, int] = {}
    for line, _, name, row in calls:
        if name not in _AICB_GROUPS:
            raise file.error(line, f'"{name}" is not a group; use one of: {", ".join(_AICB_GROUPS)}')
        size = file.whole(line, row.get("comm_group_size"), "comm_group_size", least=1)
        if sizes.setdefault(name, size) != size:
            raise file.error(line, f"{name} has {size} ranks here, and {sizes[name]} above; correct the table")
    tp = sizes.get("tp_group", 1)
    pp = max(ranks // (tp * sizes["dp_group"]), 1) if "dp_group" in sizes else 1
    groups = _groups(file, 1, ranks, tp, pp, sizes.get("ep_group", 1))
    graph: list[GraphNode] = []
    for line, op, name, row in calls:
        group = groups[_AICB_GROUPS[name]]
        if group.size != sizes[name]:
            raise file.error(line, f"groups of {sizes[name]} do not fit {ranks} GPUs and the other groups; correct it")
        count = file.whole(line, row.get("count", 1), "count")
        if len(graph) + count > _MAX_CALLS:
            raise file.error(line, f"this makes over {_MAX_CALLS:,} collectives; give a shorter workload")
        for _ in range(count):
            if work := _collective(op, file.whole(line, row.get("msg_size"), "msg_size"), group):
                work.name = f"{len(graph)} {row.get('stage', op)}"
                work.stream = 0
                work.after = [len(graph) - 1] if graph else []
                graph.append(work)
    return ranks, graph


def import_simai(
    workload: Path,
    topology: Path | None,
    fabric: str | None,
    payload: int | None,
    notes: list[str],
    config: Path | None = None,
) -> Imported:
    if ((topology or config) is None) == (fabric is None):
        raise InputError("give either ns-3's --topology and any --config, or --fabric, a scenario whose fabric to use")
    file = TextFile(workload)
    network = None if fabric else read_ns3_network(topology, config, payload, notes)
    read = network.topology if network else None
    borrowed = load(fabric) if fabric else None
    available = borrowed.ranks if borrowed else 0
    if read:
        available = len(read.hosts)
    ranks, graph = (_physical if "comm_type" in file.text[:2000].lower() else _simulated)(file, available, notes)
    if not graph:
        raise file.error(1, "nothing in it takes time or crosses the network; give another workload")
    per_server = _gpus_per_server(borrowed.fabric) if borrowed else None
    if read:
        per_server = read.gpus_per_server
    if per_server is None:
        notes.append(
            "Assumed: the topology does not say how many GPUs a server has, so each collective is one ring and uses "
            "one NIC of each server. SimAI's own topologies do say, and it then uses a ring for each GPU."
        )
    else:
        notes.append(
            f"Assumed: as in SimAI, a collective has a ring for each of its group's GPUs in a server of {per_server}, "
            "and an all-to-all is direct. SimAI's trees and NVLS are not used."
        )
    trace = as_trace([_with_channels(work, per_server or 1) for work in graph], ranks)
    if network:
        return Imported(network.settings(network.topology.hosts[:ranks], pairs_in(trace), notes), trace)
    assert borrowed
    if ranks != available:
        raise file.error(1, f"the workload is for {ranks:,} GPUs, and {fabric} has {available:,}; make them equal")
    return Imported({"fabric": borrowed.settings.fabric.model_dump(mode="json", exclude_defaults=True)}, trace)
