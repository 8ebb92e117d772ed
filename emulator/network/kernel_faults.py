"""Effects on a network whose kernel forwards the frames: reshaped links, detours as routes, and background UDP."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from stepwire.emulator.faults.effects import Conditions, Detours, Effect
from stepwire.emulator.graph.addressing import address, route_line
from stepwire.emulator.graph.fabric import Route
from stepwire.emulator.network.background_flows import BackgroundFlows
from stepwire.emulator.network.network import Network

_FIRST_TABLE = 10_000  # one for each source, looked at before its usual routes


class KernelFaults(BackgroundFlows):
    def __init__(
        self, net: Network, effects: Sequence[Effect], pairs: Iterable[tuple[int, int]], stack: ExitStack
    ) -> None:
        super().__init__(net, effects, stack)
        self._net = net
        self._options = net.host_stack.route_options()
        self._detours = Detours(net.fabric, pairs)
        self._routes: dict[tuple[int, int], Route] = {}
        self._ruled: set[tuple[int, int]] = set()
        for effect in effects:
            if effect.avoided:  # once beforehand, so that the real change is quick
                self._reroute(effect.links)
        self._reroute(frozenset())

    def impose(self, conditions: Conditions) -> None:
        self._net.impose(conditions)
        self._reroute(conditions.avoided)

    def _reroute(self, avoided: frozenset[int]) -> None:
        routes = self._detours(avoided)
        fabric = self._net.fabric
        lines: list[tuple[int, str]] = []
        for verb, these, others in (("del", self._routes, routes), ("add", routes, self._routes)):
            for (src, dst), route in these.items():
                if others.get((src, dst)) != route:
                    for hop in route:
                        node = fabric.ends(hop)[0]
                        table = _FIRST_TABLE + src
                        way = route_line(address(dst), self._net.ports[hop].name)
                        lines.append((node, f"route {verb} {way} table {table} {self._options}"))
                        if (node, src) not in self._ruled:
                            self._ruled.add((node, src))
                            lines.append((node, f"rule add priority 2 from {address(src)} table {table}"))
        self._routes = routes
        self._net.tell("ip", lines)
