"""One pass of the training loop that ASTRA-sim 1 and SimAI run over a text workload's layers."""

from collections.abc import Callable

from stepwire.testbed.tools.simulators.formats.layers import Layer, Layers, collective_name
from stepwire.testbed.tools.simulators.formats.work_graph import CPU, GPU, GraphNode

# A layer's collective in one of its parts, with its size and its groups. None if it would move nothing.
Place = Callable[[Layer, str], GraphNode | None]


class _Loop:
    def __init__(self, read: Layers, place: Place) -> None:
        self._layers = read.layers
        self._place = place
        self.graph: list[GraphNode] = []
        self._after: list[int] = []  # what the loop is waiting for
        self._pending_s = 0.0
        self._pending = ""

    def compute(self, index: int, part: str) -> None:
        """Add a layer's compute. Consecutive compute is merged into one step."""
        self._pending = self._pending or f"compute from {collective_name(index, self._layers[index].name, part)}"
        self._pending_s += self._layers[index].parts[part].compute_s

    def _add(self, work: GraphNode, after: list[int]) -> list[int]:
        work.after = after
        self.graph.append(work)
        return [len(self.graph) - 1]

    def flush(self) -> None:
        if self._pending_s:
            self._after = self._add(GraphNode(self._pending, "compute", self._pending_s, stream=GPU), self._after)
        self._pending_s = 0.0
        self._pending = ""

    def issue(self, index: int, part: str, again: bool = False) -> list[int]:
        layer = self._layers[index]
        if (work := self._place(layer, part)) is None:
            return []
        self.flush()
        work.name = collective_name(index, layer.name, part) + (" again" if again else "")
        issued = self._add(work, self._after)
        if part == "wg" and layer.update_s:
            return self._add(GraphNode(f"update {index}", "wait", layer.update_s, stream=CPU), issued)
        return issued

    def wait(self, issued: list[int]) -> None:
        if issued:
            self.flush()
            self._after = self._after + issued if set(self._after) != set(self.graph[issued[0]].after) else issued

    def blocking(self, index: int, part: str, again: bool = False) -> None:
        self.compute(index, part)
        self.wait(self.issue(index, part, again))


def _data(loop: _Loop, count: int, last_bottom: int | None) -> None:
    """The data-parallel loop. In DLRM, the first layer's all-to-all overlaps the bottom layers."""
    embedding: list[int] = []
    for index in range(count):
        loop.compute(index, "fwd")
        if last_bottom is not None:
            embedding += loop.issue(index, "fwd")
        loop.wait(embedding if index == last_bottom else [])
    for index in reversed(range(count)):
        loop.compute(index, "wg")
        loop.issue(index, "wg")
        if index:
            loop.compute(index, "ig")
        if index - 1 == last_bottom:
            loop.issue(0, "ig")


def _transformer(loop: _Loop, read: Layers) -> None:
    for index in reversed(range(len(read.layers))):
        if index in read.lists.get("checkpoint_initiates", ()):
            saved = max((each for each in read.lists.get("checkpoints", ()) if each <= index), default=0)
            for earlier in range(saved, index):
                loop.blocking(earlier, "fwd", again=True)
        loop.blocking(index, "ig")
        loop.compute(index, "wg")
        loop.issue(index, "wg")


def _hybrid(loop: _Loop, count: int) -> None:
    for index in reversed(range(count)):
        loop.compute(index, "ig")
        gradient = loop.issue(index, "ig") if index else []
        loop.compute(index, "wg")
        loop.issue(index, "wg")
        loop.wait(gradient)


def one_pass(read: Layers, place: Place, notes: list[str]) -> list[GraphNode]:
    loop = _Loop(read, place)
    count = len(read.layers)
    strategy = read.strategy
    notes.append("Assumed: times in the workload are nanoseconds. One pass is replayed, to its last collective's end.")
    if strategy == "MICRO":
        notes.append("Assumed: MICRO runs each layer's weight-gradient collective in turn, with no compute.")
        for index in range(count):
            loop.wait(loop.issue(index, "wg"))
    elif strategy == "DATA" or "DLRM" in strategy:
        _data(loop, count, read.numbers.get("last_bottom"))
    else:
        for index in range(count):
            loop.blocking(index, "fwd")
        if "TRANSFORMER" in strategy:
            _transformer(loop, read)
        elif strategy != "DISTRIBUTED_INFERENCE":
            _hybrid(loop, count)
    loop.flush()
    return loop.graph
