"""Joins the ranks' Chakra traces into one graph, following the rules by which ASTRA-sim replays them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from heapq import heapify, heappop, heappush
from itertools import count
from math import prod
from pathlib import Path

from stepwire.errors import InputError
from stepwire.testbed.tools.simulators.formats import chakra
from stepwire.testbed.tools.simulators.formats.astra_network import Network
from stepwire.testbed.tools.simulators.formats.astra_system import CHUNKED_OPS, System
from stepwire.testbed.tools.simulators.formats.chakra import TraceNode
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.work_graph import CPU, FIRST_NETWORK, GPU, GraphNode, in_order

Communicators = dict[str, tuple[int, ...]]


def trace_files(prefix: Path) -> list[Path]:
    """The files PREFIX.0.et, PREFIX.1.et and so on. The path of any one of them can stand for the prefix."""
    stem = re.sub(r"\.\d+\.et(\.gz)?$", "", prefix.name)
    files: list[Path] = []
    for rank in count():
        names = (prefix.parent / f"{stem}.{rank}.et{suffix}" for suffix in ("", ".gz"))
        if (found := next((path for path in names if path.is_file()), None)) is None:
            break
        files.append(found)
    return files


def read_communicators(path: Path, ranks: int) -> Communicators:
    file = TextFile(path)
    data = file.json()
    if not (isinstance(data, dict) and all(isinstance(each, list) for each in data.values())):
        raise file.error(1, 'this is not a group file; write it like {"1": [0, 1], "2": [2, 3]}')
    groups = {}
    for name, members in data.items():
        line = file.line_of(f'"{name}"')
        groups[name] = tuple(sorted({file.whole(line, rank, "a rank") for rank in members}))
        if not members or groups[name][-1] >= ranks:
            raise file.error(line, f"group {name} must list some of the ranks 0 to {ranks - 1}; correct it")
    return groups


@dataclass
class _Joined:
    """A node of one trace, or those of several that are one message or one collective."""

    work: GraphNode
    where: str
    needed: int  # ranks
    ranks: list[int] = field(default_factory=list)
    after: set[object] = field(default_factory=set)


def _sorted(path: Path, nodes: Sequence[TraceNode], notes: list[str]) -> Iterator[TraceNode]:
    """The nodes in dependency order, and otherwise by id."""
    by_id = {node.id: node for node in nodes}
    if len(by_id) < len(nodes):
        twice = Counter(node.id for node in nodes).most_common(1)[0][0]
        raise InputError(f"{path}: node {twice}: two nodes have this id; write the trace again")
    for node in nodes:
        for missing in node.after:
            if missing not in by_id:
                raise InputError(
                    f"{path}: node {node.id}: it depends on node {missing}, which is absent; is the file whole?"
                )
    # PyTorch's traces name parents that they leave out, and a root as its own parent.
    controls = {node.id: [each for each in node.controlled_by if each in by_id and each != node.id] for node in nodes}
    try:
        TopologicalSorter({node.id: node.after + controls[node.id] for node in nodes}).prepare()
        for node in nodes:
            node.after += controls[node.id]
    except CycleError:
        notes.append("Ignored: control dependencies, which form a circle. Chakra's own feeder reads only data's.")
    sorter = TopologicalSorter({node.id: node.after for node in nodes})
    try:
        sorter.prepare()
    except CycleError as error:
        raise InputError(f"{path}: node {error.args[1][0]}: it depends on itself; write the trace again") from None
    ready = list(sorter.get_ready())
    heapify(ready)
    while ready:
        first = heappop(ready)
        yield by_id[first]
        sorter.done(first)
        for each in sorter.get_ready():
            heappush(ready, each)


class Traces:
    def __init__(self, network: Network, system: System, groups: Communicators, notes: list[str]) -> None:
        self._network = network
        self._system = system
        self._groups = groups
        self._notes = notes
        self._joined: dict[object, _Joined] = {}
        self._counts: Counter[object] = Counter()
        self._untimed = 0  # nodes that have operations to do and no time

    def add(self, rank: int, path: Path) -> None:
        ends: dict[int, set[object]] = {}  # by node: what must have ended once it has
        for node in _sorted(path, chakra.read_trace(path), self._notes):
            after = {key for earlier in node.after for key in ends[earlier]}
            where = f'{path}: node {node.id} ("{node.name[:60]}")'
            if (found := self._read(rank, node, where)) is None:
                ends[node.id] = after
                continue
            channel, work, needed = found
            self._counts[channel, rank] += 1
            key = (channel, self._counts[channel, rank])
            joined = self._joined.setdefault(key, _Joined(work, where, needed))
            if (work.op, work.amount) != (joined.work.op, joined.work.amount):
                mine, theirs = (f"{each.op} of {each.amount:,.0f} bytes" for each in (work, joined.work))
                raise InputError(f"{where}: its {mine} meets {theirs} in {joined.where}; give traces of one run")
            joined.ranks.append(rank)
            # A message leaves whether or not its receiver has got that far.
            receiving = work.op == "send" and node.kind == chakra.RECEIVE
            joined.after |= set() if receiving else after
            ends[node.id] = {key} | (after if receiving else set())

    def _read(self, rank: int, node: TraceNode, where: str) -> tuple[object, GraphNode, int] | None:
        """A node's channel (on which it is matched with other ranks' nodes), its work and its rank count."""
        given = node.attributes

        def need(name: str) -> int:
            if name not in given:
                raise InputError(f"{where}: it has no {name}, so it cannot be replayed; add that to the trace")
            return int(given[name])

        if node.kind in (chakra.LOAD, chakra.STORE) or node.kind > chakra.COLLECTIVE:
            raise InputError(f"{where}: only compute and communication can be replayed, not remote memory; remove it")
        if node.kind < chakra.LOAD:
            return None
        duration_s = node.duration_us / 1e6
        on_cpu = given.get("is_cpu_op")
        if node.kind == chakra.COMPUTE or on_cpu:
            roofline_s = self._system.roofline_s(need("num_ops"), need("tensor_size")) if "num_ops" in given else None
            duration_s = duration_s if on_cpu or roofline_s is None else roofline_s
            if not duration_s and roofline_s is None and given.get("num_ops"):
                self._untimed += 1
            if node.kind != chakra.COMPUTE:
                self._notes.append(
                    "Assumed: communication that is marked is_cpu_op takes its recorded time on the CPU."
                )
            work = GraphNode(node.name, "wait" if on_cpu else "compute", duration_s, stream=CPU if on_cpu else GPU)
            return (rank, replace(work, members=((rank,),)), 1) if duration_s else None
        if node.kind == chakra.COLLECTIVE:
            return self._collective(rank, node, where, need)
        peer = need("comm_dst" if node.kind == chakra.SEND else "comm_src")
        if peer == rank or peer >= self._network.ranks:
            raise InputError(f"{where}: its peer {peer} is not another of the {self._network.ranks} ranks; correct it")
        self._notes.append("Assumed: a send ends once it is handed over, and receives are posted ahead.")
        pair = (rank, peer) if node.kind == chakra.SEND else (peer, rank)
        size = need("comm_size")
        work = GraphNode(node.name, "send", size, stream=FIRST_NETWORK + 1 + pair[0], members=(pair,))
        return (pair, given.get("comm_tag", 0)), replace(work, estimate_s=8 * size / self._network.rates_bps[0]), 2

    def _collective(
        self, rank: int, node: TraceNode, where: str, need: Callable[[str], int]
    ) -> tuple[object, GraphNode, int] | None:
        kind = need("comm_type")
        op = chakra.OPS[kind] if kind < len(chakra.OPS) else f"type {kind}"
        if op == "broadcast":
            self._notes.append("Assumed: a broadcast takes its recorded time and sends nothing, as in ASTRA-sim.")
            return (
                rank,
                GraphNode(node.name, "wait", node.duration_us / 1e6, stream=FIRST_NETWORK, members=((rank,),)),
                1,
            )
        if op not in CHUNKED_OPS:
            raise InputError(f"{where}: ASTRA-sim has no algorithm for {op}; remove it")
        ranks = self._network.ranks
        name = node.attributes.get("pg_name", "")
        if name not in ("", "0") and rank not in self._groups.get(name, ()):
            raise InputError(
                f"{where}: rank {rank} is not known to be in group {name}; give the group file as --groups"
            )
        work = GraphNode(node.name, op, 0, stream=FIRST_NETWORK)
        size = ranks if name in ("", "0") else len(self._groups[name])
        if size < ranks:
            channel = ("group", name)
            work.members = (self._groups[name],)
        else:
            involved = [*node.attributes.get("involved_dim", ()), *[True] * len(self._network.sizes)]
            work.dimensions = tuple(each for each in self._network.dimensions if involved[each.number])
            others = (each for each in self._network.dimensions if not involved[each.number])
            channel = ("dimensions", repr([(each.number, rank // each.stride % each.size) for each in others]))
            size = prod(each.size for each in work.dimensions)
        # An all-gather's size is each rank's input.
        work.amount = need("comm_size") * (size if op == "all_gather" else 1)
        work.estimate_s = 8 * work.amount * (2 if op == "all_reduce" else 1) / min(self._network.rates_bps)
        return (channel, work, size) if size > 1 and work.amount else None

    def graph(self) -> list[GraphNode]:
        for joined in self._joined.values():
            if len(joined.ranks) != joined.needed:
                found = f"only {len(joined.ranks)} of its {joined.needed} ranks have it"
                raise InputError(f"{joined.where}: {found}; give whole traces of one run")
        if self._untimed:
            self._notes.append(
                f"Ignored: {self._untimed:,} compute nodes that have num_ops and no duration. ASTRA-sim gives them no "
                "time either, unless the system file sets roofline-enabled and peak-perf."
            )
        graph, ranks_of = self._merged()
        # A rank runs one collective at a time.
        last: dict[int, int] = {}
        ordered: list[GraphNode] = []
        numbers: dict[int, int] = {}
        for index in in_order(graph):
            work = graph[index]
            numbers[index] = len(ordered)
            after = {numbers[earlier] for earlier in work.after}
            if work.stream == FIRST_NETWORK:
                after |= {last[rank] for rank in ranks_of[index] if rank in last}
                last |= dict.fromkeys(ranks_of[index], len(ordered))
            ordered.append(replace(work, after=sorted(after)))
        return ordered

    def _merged(self) -> tuple[list[GraphNode], list[set[int]]]:
        """Merge work that several ranks do identically. Also returns the ranks of each piece of work."""
        try:
            keys = list(TopologicalSorter({key: each.after for key, each in self._joined.items()}).static_order())
        except CycleError as error:
            where = self._joined[error.args[1][0]].where
            raise InputError(f"{where}: the ranks wait for each other in a circle; give traces of one run") from None
        place = {key: number for number, key in enumerate(self._joined)}
        depth: dict[object, int] = {}
        for key in keys:
            depth[key] = 1 + max((depth[each] for each in self._joined[key].after), default=0)
        graph: list[GraphNode] = []
        ranks_of: list[set[int]] = []
        index_of: dict[object, int] = {}
        alike: dict[object, list[int]] = defaultdict(list)
        for key in sorted(keys, key=lambda key: (depth[key], place[key])):
            work = self._joined[key].work
            ranks = set(self._joined[key].ranks)
            after = sorted({index_of[each] for each in self._joined[key].after})
            same = alike[work.op, work.amount, work.stream, work.dimensions, len(ranks), work.name, tuple(after)]
            index = next((each for each in same if work.op != "send" and not ranks & ranks_of[each]), len(graph))
            if index == len(graph):
                same.append(index)
                graph.append(replace(work, after=after, members=None))
                ranks_of.append(set())
            if work.members:
                graph[index].members = (*(graph[index].members or ()), *work.members)
            ranks_of[index] |= ranks
            index_of[key] = index
        for key, index in index_of.items():
            if graph[index].dimensions and len(ranks_of[index]) < self._network.ranks:
                problem = "only some ranks run this collective on its dimensions"
                raise InputError(f"{self._joined[key].where}: {problem}; name them with pg_name and --groups")
        return graph, ranks_of
