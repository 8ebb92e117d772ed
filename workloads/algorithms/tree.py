"""Double binary trees (Sanders, Speck and Träff, 2009): each carries half, and no rank is inside both.

Chunks go up to the root and down again. A reduce-scatter sends only each subtree's own pieces down, and an
all-gather only those up. Every rank sends in the order of a common beat, so that no stream crowds out another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stepwire.workloads.algorithms.buffer_layout import Layout
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, Rounds, Span, Step, Transfer
from stepwire.workloads.plan.tasks import Op


class _Edge(NamedTuple):
    """One direction of an edge."""

    beat: int  # of its first chunk, in tree levels
    tree: int
    up: bool
    src: int
    dst: int
    places: range  # of the lower end's subtree, in the tree's order


def _height(place: int) -> int:
    """A place's height in a tree with in-order numbering, where even places are leaves."""
    return ((place + 1) & ~place).bit_length() - 1


def root_and_subtrees(places: range) -> tuple[int, list[range]]:
    root = places.start + (1 << (len(places).bit_length() - 1)) - 1
    return root, [side for side in (range(places.start, root), range(root + 1, places.stop)) if side]


def tree_orders(ranks: int) -> list[list[int]]:
    """The position at each place. The second tree is the first mirrored, or for an odd group shifted by one."""
    first = list(range(ranks))
    return [first, [*first[1:], 0] if ranks % 2 else first[::-1]]


@dataclass(frozen=True)
class _Trees:
    ranks: int
    chunks: int
    lag: int  # chunks under way on an edge

    @cached_property
    def orders(self) -> list[list[int]]:
        return tree_orders(self.ranks)

    @property
    def height(self) -> int:
        return self.ranks.bit_length() - 1

    @cached_property
    def edges(self) -> list[list[_Edge]]:
        """For each position, the edges that start or end there."""
        edges: list[list[_Edge]] = [[] for _ in range(self.ranks)]
        for edge in self._below(range(self.ranks)):
            edges[edge.src].append(edge)
            edges[edge.dst].append(edge)
        return edges

    def _below(self, places: range) -> Iterator[_Edge]:
        root, sides = root_and_subtrees(places)
        for side in sides:
            child = root_and_subtrees(side)[0]
            for tree, order in enumerate(self.orders):
                yield _Edge(_height(child), tree, True, order[child], order[root], side)
                yield _Edge(2 * self.height - _height(root), tree, False, order[root], order[child], side)
            yield from self._below(side)

    def _carried(self, op: Op, edge: _Edge) -> range:
        partial = op == ("all_gather" if edge.up else "reduce_scatter")
        return edge.places if partial else range(self.ranks)

    @cached_property
    def fill_rounds(self) -> dict[Op, float]:
        return {op: self._fill_rounds(op) for op in REDUCTIONS}

    def _fill_rounds(self, op: Op) -> float:
        """At each level, a chunk waits only for that level's messages. A round has those of all levels."""
        at_level: defaultdict[int, Counter[tuple[int, bool]]] = defaultdict(Counter)
        in_round: Counter[int] = Counter()
        for position, edges in enumerate(self.edges):
            for edge in edges:
                at_level[edge.beat][position, edge.src == position] += len(self._carried(op, edge))
                if edge.src == position:
                    in_round[position] += len(self._carried(op, edge))
        return max(sum(max(ports.values()) for ports in at_level.values()) / max(in_round.values()), 1.0)

    def layout(self, call: Call) -> list[Span]:
        return Layout(call, self.orders * self.chunks).spans()

    def steps(self, call: Call, me: int) -> list[Step]:
        layout = Layout(call, self.orders * self.chunks)
        steps: list[Step] = []
        arrivals: dict[int, list[int]] = {}
        last_send: tuple[int, ...] = ()
        timed = sorted((edge.beat * self.lag + c, edge, c) for edge in self.edges[me] for c in range(self.chunks))
        for _, edge, chunk in timed:
            part = 2 * chunk + edge.tree
            places = self._carried(call.op, edge)
            span = layout.offset(part, places.start), layout.offset(part, places.stop)
            if edge.src == me:
                steps.append(Step((Transfer(edge.dst, span),), after=(*last_send, *arrivals.get(part, ()))))
                last_send = (len(steps) - 1,)
            else:
                arrivals.setdefault(part, []).append(len(steps))
                reduce = edge.up and call.op != "all_gather"
                steps.append(Step(receives=(Transfer(edge.src, span, reduce),), after=() if edge.up else last_send))
        return steps

    def rounds(self, call: Call) -> list[Rounds]:
        return [
            Rounds(
                lambda p: [edge.dst for edge in self.edges[p] if edge.src == p],
                call.size / (2 * self.chunks),
                count=self.chunks,
                window=self.lag,
                depth=2 * self.height,
                fill_rounds=self.fill_rounds[call.op],
                shares=lambda p: [len(self._carried(call.op, e)) / self.ranks for e in self.edges[p] if e.src == p],
            )
        ]


def tree(call: Call, chunks: int) -> Algorithm:
    beat_s = 8 * 2 * call.size / chunks / min(level.rate_bps for level in call.levels)
    lag = min(1 + round(4 * max(level.delay_s for level in call.levels) / beat_s), chunks)
    trees = _Trees(call.ranks, chunks, lag)
    return Algorithm(REDUCTIONS, trees.steps, trees.rounds, parts=2 * chunks, layout=trees.layout)
