"""Sends a buffer chunk by chunk along a fixed graph of edges, as trees and in-network reductions do.

A chunk takes a beat for each stage. Every node sends in the order of the beats, so that no edge crowds out another.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.workloads.plan.grid import ReductionTree, Servers
from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer
from stepwire.workloads.plan.tasks import Op


class Edge(NamedTuple):
    stage: int
    src: int
    dst: int
    parts: range  # of each chunk
    reduce: bool = False


def up_and_down(tree: ReductionTree, parts: range, first_stage: int = 0) -> list[Edge]:
    """Reduce to the tree's root, and send the sum back the same way."""
    heights: defaultdict[int, int] = defaultdict(int)
    for child, parent in tree:
        heights[parent] = max(heights[parent], heights[child] + 1)
    last = first_stage + 2 * max(heights.values(), default=0)
    ups = [Edge(first_stage + heights[child], child, parent, parts, reduce=True) for child, parent in tree]
    return ups + [Edge(last - heights[parent], parent, child, parts) for child, parent in tree]


def stage_after(edges: Sequence[Edge]) -> int:
    return 1 + max((edge.stage for edge in edges), default=-1)


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


@dataclass(frozen=True, eq=False)
class EdgeGraph:
    """The edges that every chunk follows, on one group's servers."""

    edges: Sequence[Edge]
    servers: Servers

    @cached_property
    def stages(self) -> int:
        return stage_after(self.edges)

    @cached_property
    def parts(self) -> int:
        return max(edge.parts.stop for edge in self.edges)

    @cached_property
    def at(self) -> dict[int, list[Edge]]:
        """For each position, the edges that start or end there."""
        edges: defaultdict[int, list[Edge]] = defaultdict(list)
        for edge in self.edges:
            edges[edge.src].append(edge)
            edges[edge.dst].append(edge)
        return edges

    def _is_inside(self, edge: Edge) -> bool:
        return self.servers.server_of.get(edge.src, -1) == self.servers.server_of.get(edge.dst)

    def channel(self, edge: Edge) -> int:
        """Between servers, each of a double tree's two has connections of its own."""
        return 0 if self._is_inside(edge) else edge.parts.start % 2

    @cached_property
    def _port_loads_s(self) -> NDArray[np.float64]:
        """For each kind of GPU port and each stage, the time that a chunk of one byte takes there."""
        servers = self.servers
        loads: defaultdict[object, list[float]] = defaultdict(lambda: [0.0] * self.stages)
        for edge in self.edges:
            inside = self._is_inside(edge)
            time_s = 8 * len(edge.parts) / self.parts / (servers.scale_up_bps if inside else servers.nic_bps)
            for end, position in enumerate((edge.src, edge.dst)):
                if position < servers.ranks:
                    loads[position, end, inside][edge.stage] += time_s
        return np.unique(list(loads.values()), axis=0)

    @cached_property
    def round_s(self) -> float:
        """The busiest port's time for each byte of a chunk, once the pipeline is full."""
        return float(self._port_loads_s.sum(axis=1).max())

    def byte_s(self, chunks: int) -> float:
        """The time for each byte of the buffer, where only the GPUs' own ports limit it."""
        loads = self._port_loads_s
        beats = np.arange(chunks + self.stages - 1)
        before = np.pad(loads.cumsum(axis=1), ((0, 0), (1, 0)))
        in_beat = before[:, np.minimum(beats + 1, self.stages)] - before[:, np.maximum(beats - chunks + 1, 0)]
        return float(in_beat.max(axis=0).sum()) / chunks

    @cached_property
    def _delays(self) -> tuple[float, float]:
        """How many scale-up delays and network delays a chunk has. A path to a switch is half of one."""
        stages: dict[int, tuple[bool, float]] = {}
        for edge in self.edges:
            own = not self._is_inside(edge), 1.0 if max(edge.src, edge.dst) < self.servers.ranks else 0.5
            stages[edge.stage] = max(stages.get(edge.stage, own), own)
        inside, between = (sum(n for crosses, n in stages.values() if crosses == kind) for kind in (False, True))
        return inside, between

    def delay_s(self, network_s: float) -> float:
        """A chunk's delay over all stages, given that from one server to another."""
        return self._delays[0] * self.servers.scale_up_delay_s + self._delays[1] * network_s

    @cached_property
    def longest_delays(self) -> float:
        """`delay_s` over the farthest servers, counted in delays of the longest edge."""
        servers = self.servers
        direct = [edge for edge in self.edges if max(edge.src, edge.dst) < self.servers.ranks]
        if self._delays[1]:
            longest_s = servers.farthest_s * (0.5 if all(map(self._is_inside, direct)) else 1)
        else:
            longest_s = servers.scale_up_delay_s * (1 if direct else 0.5)
        return self.delay_s(servers.farthest_s) / longest_s if longest_s else 1.0

    def peers(self, position: int) -> list[int]:
        return [edge.dst for edge in self.at.get(position, ()) if edge.src == position]

    def shares(self, position: int) -> list[float]:
        return [len(edge.parts) / self.parts for edge in self.at.get(position, ()) if edge.src == position]


@dataclass(frozen=True)
class ChunkPipeline:
    graph: EdgeGraph
    chunks: int
    lag: int = 1  # beats for each stage, so that chunks can be under way on a long link

    def steps(self, call: Call, me: int) -> list[Step]:
        edges = self.graph.at.get(me, [])
        parts = self.graph.parts
        steps: list[Step] = []
        incoming = [(number, edge) for number, edge in enumerate(edges) if edge.dst == me]
        needs = [
            [n for n, other in incoming if other.stage < edge.stage and _overlap(edge.parts, other.parts)]
            for edge in edges
        ]
        timed = sorted(
            (edge.stage * self.lag + chunk, -edge.stage, number, chunk)
            for number, edge in enumerate(edges)
            for chunk in range(self.chunks)
        )
        channels = [self.graph.channel(edge) for edge in edges]
        arrivals: dict[tuple[int, int], int] = {}
        last_send: tuple[int, ...] = ()
        for *_, number, chunk in timed:
            edge = edges[number]
            after = tuple(arrivals[earlier, chunk] for earlier in needs[number])
            start = call.size * (chunk * parts + edge.parts.start) // (self.chunks * parts)
            stop = call.size * (chunk * parts + edge.parts.stop) // (self.chunks * parts)
            if edge.src == me:
                sent = Transfer(edge.dst, (start, stop))
                steps.append(Step((sent,), after=(*last_send, *after), channel=channels[number]))
                last_send = (len(steps) - 1,)
            else:
                arrivals[number, chunk] = len(steps)
                arrival = Transfer(edge.src, (start, stop), edge.reduce)
                steps.append(Step(receives=(arrival,), after=after, channel=channels[number]))
        return steps

    def rounds(self, call: Call) -> list[Rounds]:
        graph = self.graph
        chunks = self.chunks
        return [
            Rounds(
                graph.peers,
                call.size / chunks,
                count=chunks,
                window=chunks,
                depth=graph.stages,
                fill_rounds=max(graph.byte_s(chunks) * chunks / graph.round_s - chunks + 1, 1),
                fill_delays=graph.longest_delays,
                shares=graph.shares,
            )
        ]

    def algorithm(self, op: Op, wire_ratio: float = 1.0) -> Algorithm:
        ranks = self.graph.servers.ranks
        return Algorithm(
            (op,),
            self.steps,
            self.rounds,
            parts=ceil(self.chunks * self.graph.parts / ranks),
            wire_ratio=wire_ratio,
            switches=max(max(self.graph.at) + 1 - ranks, 0),
        )
