"""Routes over a graph of any shape."""

from collections.abc import Container, Sequence

from stepwire.emulator.graph.fabric import Fabric, Link, Route


class ShortestPaths:
    """Shortest-path routing. Paths are ranked by fewest GPUs crossed, then fewest links, then most preferred switches.

    ECMP settles ties, parallel links included.
    """

    def __init__(
        self, nodes: int, gpus: int, links: Sequence[Link], without: Container[int] = (), preferred: Container[int] = ()
    ) -> None:
        import networkx

        self._graph = networkx.DiGraph()
        self._graph.add_nodes_from(range(nodes))
        self._exits: list[list[tuple[int, int]]] = [[] for _ in range(nodes)]
        self._cost_to_enter = [nodes * nodes if node < gpus else nodes for node in range(nodes)]
        for node in range(gpus, nodes):
            if node in preferred:
                self._cost_to_enter[node] -= 1
        for index, link in enumerate(links):
            for hop, here, there in ((2 * index, link.a, link.b), (2 * index + 1, link.b, link.a)):
                if index not in without:
                    self._exits[here].append((hop, there))
                    # Reversed, so that one search from a destination gives every node's cost to reach it.
                    self._graph.add_edge(there, here, weight=self._cost_to_enter[there])
        self._costs: dict[int, dict[int, int]] = {}

    def costs_to(self, dst: int) -> dict[int, int]:
        """The cost from each node that can reach `dst`."""
        import networkx

        if dst not in self._costs:
            self._costs[dst] = networkx.single_source_dijkstra_path_length(self._graph, dst)
        return self._costs[dst]

    def exits(self, node: int, end: int) -> list[tuple[int, int]]:
        """The hops from a node that lie on a best path to `end`, each with the node that it reaches."""
        costs = self.costs_to(end)
        return [each for each in self._exits[node] if costs[each[1]] + self._cost_to_enter[each[1]] == costs[node]]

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
