"""Routes over a graph of any shape."""

from collections.abc import Container, Sequence
from functools import cached_property
from heapq import heappop, heappush

from stepwire.emulator.graph.fabric import Fabric, Link, Route


class ShortestPaths:
    """Shortest-path routing. Paths are ranked by fewest GPUs crossed, then fewest links, then most preferred switches.

    ECMP settles ties, parallel links included.
    """

    def __init__(
        self, nodes: int, gpus: int, links: Sequence[Link], without: Container[int] = (), preferred: Container[int] = ()
    ) -> None:
        self._nodes = nodes
        self._links = links
        self._without = without
        self._cost_to_enter = [nodes * nodes] * gpus + [
            nodes - 1 if node in preferred else nodes for node in range(gpus, nodes)
        ]
        self._costs: dict[int, dict[int, int]] = {}
        self._best: dict[tuple[int, int], list[tuple[int, int]]] = {}

    @cached_property
    def _exits(self) -> list[list[tuple[int, int]]]:
        exits: list[list[tuple[int, int]]] = [[] for _ in range(self._nodes)]
        for index, link in enumerate(self._links):
            if index not in self._without:
                exits[link.a].append((2 * index, link.b))
                exits[link.b].append((2 * index + 1, link.a))
        return exits

    def costs_to(self, dst: int) -> dict[int, int]:
        """The cost from each node that can reach `dst`, by Dijkstra's search.

        All ways into a node cost the same, so the first to reach a neighbour is the best.
        """
        if dst not in self._costs:
            costs = {dst: 0}
            self._costs[dst] = costs
            waiting = [(self._cost_to_enter[dst], dst)]
            while waiting:
                cost, node = heappop(waiting)
                for _, other in self._exits[node]:
                    if other not in costs:
                        costs[other] = cost
                        heappush(waiting, (cost + self._cost_to_enter[other], other))
        return self._costs[dst]

    def exits(self, node: int, end: int) -> list[tuple[int, int]]:
        """The hops from a node that lie on a best path to `end`, each with the node that it reaches."""
        if (node, end) not in self._best:
            costs = self.costs_to(end)
            to_enter = self._cost_to_enter
            self._best[node, end] = [
                each for each in self._exits[node] if costs[each[1]] + to_enter[each[1]] == costs[node]
            ]
        return self._best[node, end]

    def route(self, fabric: Fabric, src: int, dst: int) -> Route:
        return self.between(fabric, src, dst, (src, dst))

    def routes(self, fabric: Fabric, src: int, dst: int) -> list[Route]:
        return self.all_between(src, dst)

    def all_between(self, node: int, end: int) -> list[Route]:
        if node == end:
            return [()]
        return [(hop, *rest) for hop, there in self.exits(node, end) for rest in self.all_between(there, end)]

    def between(self, fabric: Fabric, node: int, end: int, connection: tuple[int, int]) -> Route:
        """The route between any two nodes, with ECMP choosing as it would for this connection between two GPUs."""
        hops = []
        while node != end:
            best = self.exits(node, end)
            hop, node = best[fabric.ecmp(node, *connection, len(best))]
            hops.append(hop)
        return tuple(hops)
