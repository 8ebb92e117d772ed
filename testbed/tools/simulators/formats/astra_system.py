"""ASTRA-sim's system file, and the chunks and phases into which it cuts each collective."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, log2, prod
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.settings import suggest
from stepwire.testbed.tools.simulators.formats.astra_network import Network
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.work_graph import FIRST_NETWORK, Dimension, GraphNode

CHUNKED_OPS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all")
_ALGORITHMS = {"ring": "ring", "direct": "direct", "halvingdoubling": "halving-doubling", "doublebinarytree": "tree"}
_SUPPORTED_OPS = {"halving-doubling": CHUNKED_OPS[:3], "tree": CHUNKED_OPS[:1]}
_NEGLIGIBLE = 1e-3  # of a phase
_MAX_PHASES = 100_000
_USED_KEYS = (
    *("scheduling-policy", "preferred-dataset-splits", "active-chunks-per-dimension", "endpoint-delay"),
    *("collective-optimization", "local-mem-bw", "roofline-enabled", "peak-perf", "replay-only"),
)


def implementation_key(op: str) -> str:
    return f"{op.replace('_', '-')}-implementation"


class System:
    def __init__(self, path: Path, network: Network, notes: list[str]) -> None:
        self._file = TextFile(path)
        self._network = network
        self._notes = notes
        data = self._file.json()
        if not isinstance(data, dict):
            raise self._file.error(1, "this is not ASTRA-sim's system file; give a JSON object")
        self._data: dict[str, Any] = {key.lower(): value for key, value in data.items()}
        self._chunks = self._whole("preferred-dataset-splits", None, least=1)
        self._active = self._whole("active-chunks-per-dimension", 1, least=1)
        self._endpoint_s = self._number("endpoint-delay", 10) / 1e9
        self._memory_bytes_s = self._number("local-mem-bw", 0) * 1e9
        peak_ops_s = self._number("peak-perf", 0) * 1e12
        self._peak_ops_s = peak_ops_s if self._whole("roofline-enabled", 0) else 0.0
        self.newest_first = self._choice("scheduling-policy", "fifo", "lifo", "explicit") == "lifo"
        self._nested = self._choice("collective-optimization", "baseline", "localbwaware") == "localbwaware"
        if self._whole("replay-only", 0):
            raise self._error("replay-only", "nothing crosses the network, so there is nothing to measure; set it to 0")
        known = (*_USED_KEYS, *map(implementation_key, CHUNKED_OPS))
        if ignored := [key for key in self._data if key not in known]:
            notes.append(f"Ignored: the system's {', '.join(ignored)}.")
        self._streams: dict[object, int] = {}

    def _error(self, key: str, problem: str) -> InputError:
        return self._file.error(self._file.line_of(key), f"{key}: {problem}")

    def _whole(self, key: str, default: int | None, least: int = 0) -> int:
        if (value := self._data.get(key, default)) is None:
            raise self._error(key, "missing, and ASTRA-sim has no usable default; is this its system file?")
        return self._file.whole(self._file.line_of(key), int(value) if isinstance(value, bool) else value, key, least)

    def _number(self, key: str, default: float) -> float:
        return self._file.number(self._file.line_of(key), self._data.get(key, default), key)

    def _choice(self, key: str, *choices: str) -> str:
        value = str(self._data.get(key, choices[0])).lower()
        if value not in choices:
            raise self._error(key, f'"{value}" is not a choice; {suggest(value, choices)}')
        if value == "explicit":
            self._notes.append("Ignored: explicit priorities. Collectives go first come, first served.")
        return value

    def roofline_s(self, operations: int, size_bytes: int) -> float | None:
        if not self._peak_ops_s:
            return None
        self._notes.append("Converted: GPU compute times come from the roofline, as the system file asks.")
        memory_s = size_bytes / self._memory_bytes_s if self._memory_bytes_s else 0.0
        return max(operations / self._peak_ops_s, memory_s) if size_bytes else 0.0

    def _names(self, op: str) -> list[str]:
        key = implementation_key(op)
        if f"{key}-custom" in self._data:
            problem = "algorithms in Chakra files are not inlined; import that prefix itself as --workload"
            raise self._error(f"{key}-custom", problem)
        names = self._data.get(key)
        if not (isinstance(names, list) and names):
            raise self._error(key, f"the workload has {op}, so this must list an algorithm for each dimension")
        names = [str(name).lower() for name in names]
        if len(names) != len(self._network.sizes) and not names[0].startswith("one"):
            problem = f"it lists {len(names)} algorithms, and the network has {len(self._network.sizes)} dimensions"
            raise self._error(key, f"{problem}; give files that belong together")
        return names

    def _algorithm(self, op: str, name: str, size: int) -> str:
        """stepwire's name for an algorithm. "relay" is ASTRA-sim's neighbour-to-neighbour all-to-all."""
        name = name.removeprefix("one")
        if window := re.fullmatch(r"direct(\d{1,6})", name):
            if op == "all_to_all" and window[1] == "1":
                return "ring"
            if int(window[1]) < size - 1:
                self._notes.append(f"Ignored: the window of {name}. All of a step's messages are handed over at once.")
            return "direct"
        algorithm = _ALGORITHMS.get(name, "")
        if op not in _SUPPORTED_OPS.get(algorithm, CHUNKED_OPS) or not algorithm:
            able = (each for each, ours in _ALGORITHMS.items() if op in _SUPPORTED_OPS.get(ours, CHUNKED_OPS))
            raise self._error(implementation_key(op), f'"{name}" is not an algorithm for {op}; {suggest(name, able)}')
        if algorithm == "tree":
            self._notes.append("Assumed: doubleBinaryTree is stepwire's tree, in which each tree carries half.")
        return "relay" if (op, algorithm) == ("all_to_all", "ring") else algorithm

    def _phases(self, work: GraphNode, size: float) -> Iterator[GraphNode]:
        """The phases of one chunk of a collective."""
        if work.members:
            self._notes.append("Assumed: a communicator of some of the ranks is one ring, as in ASTRA-sim.")
            yield from self._phase(work, work.op, size, Dimension(0, len(work.members[0]), 0), "ring")
            return
        names = self._names(work.op)
        dimensions = work.dimensions
        if names[0].startswith("one"):
            ranks = prod(each.size for each in dimensions)
            if ranks < self._network.ranks:
                problem = "it spans all ranks, and a collective only some dimensions; list an algorithm for each"
                raise self._error(implementation_key(work.op), problem)
            if len(dimensions) > 1 and self._network.fabric:
                self._notes.append(
                    "Assumed: a message crosses every dimension in which its ends differ. ASTRA-sim's analytical back "
                    "end charges only the first of them, so its time can be much shorter."
                )
            dimensions = (Dimension(0, ranks, 1),)
        shrinking = [(each, size / prod(d.size for d in dimensions[:i])) for i, each in enumerate(dimensions)]
        if work.op == "all_reduce" and self._nested:
            *inner, last = shrinking
            ops = ["reduce_scatter"] * len(inner) + ["all_reduce"] + ["all_gather"] * len(inner)
            visits = [*inner, last, *inner[::-1]]
        else:
            whole = [(each, size) for each in dimensions]
            ops = [work.op] * len(dimensions)
            visits = {"reduce_scatter": shrinking, "all_gather": shrinking[::-1]}.get(work.op, whole)
        for op, (dimension, part) in zip(ops, visits, strict=True):
            yield from self._phase(work, op, part, dimension, names[dimension.number])

    def _phase(self, work: GraphNode, op: str, size: float, dimension: Dimension, name: str) -> Iterator[GraphNode]:
        n = dimension.size
        times = 1
        algorithm = self._algorithm(op, name, dimension.size)
        if algorithm == "relay":
            self._notes.append(
                "Assumed: a ring all-to-all passes pieces from neighbour to neighbour, n(n-1)/2 times. "
                "Ring all-gathers with the same bytes stand for it."
            )
            times = ceil(n / 2)
            op = "all_gather"
            algorithm = "ring"
            size = size * n / 2 / times
        passes = 2 if op == "all_reduce" else 1
        moved = size * (n - 1) / n
        steps = passes * {"ring": n - 1, "direct": 1}.get(algorithm, ceil(log2(n)))
        rate_bps = self._network.rates_bps[dimension.number]
        delay_s = self._network.delays_s[dimension.number]
        estimate_s = steps * delay_s + passes * 8 * moved / rate_bps
        local_s = (steps + 1) * self._endpoint_s
        if op in ("all_reduce", "reduce_scatter") and self._memory_bytes_s:
            local_s += 3 * moved / self._memory_bytes_s
        if local_s < _NEGLIGIBLE * estimate_s:
            self._notes.append("Ignored: endpoint delay and reduction time, where they are under 0.1% of a phase.")
            local_s = 0.0
        else:
            self._notes.append("Converted: endpoint delay and reduction time (local-mem-bw) are a wait after a phase.")
        phase = replace(work, op=op, amount=size, dimensions=(dimension,), algorithm=algorithm)
        yield from [replace(phase, estimate_s=estimate_s, then_wait_s=local_s)] * times

    def cut(self, graph: Sequence[GraphNode]) -> list[GraphNode]:
        """Cut each collective into chunks and phases.

        Each dimension has a stream for each chunk that may be active on it.
        """
        result: list[GraphNode] = []
        ends: list[list[int]] = []
        seen: Counter[str] = Counter()
        first_stream = max([FIRST_NETWORK, *(work.stream + 1 for work in graph)])
        for number, work in enumerate(graph):
            after = [end for earlier in work.after for end in ends[earlier]]
            if work.op not in CHUNKED_OPS:
                ends.append([len(result)])
                result.append(replace(work, after=after))
                continue
            seen[work.name] += 1
            title = f"{work.name} #{seen[work.name]}" if seen[work.name] > 1 else work.name
            ranks = len(work.members[0]) if work.members else prod(each.size for each in work.dimensions)
            chunks = min(self._chunks, max(int(work.amount) // ranks, 1))
            ends.append([])
            for chunk in range(chunks):
                phases = list(self._phases(work, work.amount / chunks))
                before = after
                for count, phase in enumerate(phases):
                    lane = self._streams.setdefault((phase.dimensions, chunk % self._active), len(self._streams))
                    name = f"{title} [chunk {chunk}, phase {count}]" if chunks * len(phases) > 1 else title
                    urgency = -number if self.newest_first else number
                    result.append(replace(phase, name=name, after=before, stream=first_stream + lane, urgency=urgency))
                    before = [len(result) - 1]
                ends[-1] += before
                if len(result) > _MAX_PHASES:
                    raise self._error("preferred-dataset-splits", f"this makes over {_MAX_PHASES:,} phases; split less")
        if len(result) > len(graph):
            self._notes.append(
                "Assumed: the order of chunks on each dimension is fixed beforehand, by the scheduling policy and "
                "this network's rates. Import again after changing those."
            )
        return result
