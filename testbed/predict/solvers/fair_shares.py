"""The max-min link model: each flow is a fluid that uses its whole path at once, and flows share links fairly.

A sender's port takes messages in the order in which they are handed over, and a connection carries one at a time.
A message arrives one path delay after its last byte has left. Background flows take their rate off the top.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Set

from stepwire.emulator.faults.effects import Conditions, Detours
from stepwire.emulator.graph.fabric import Fabric
from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.fluids import NEVER_S, LinkModel, ModelledFlow
from stepwire.testbed.predict.solvers.max_min import max_min_rates

_CUT_RATE = 1e-3 / NEVER_S  # bytes a second over a cut
_MIN_FREE_SHARE = 0.05  # of a link, however much background is offered


class FairShares(LinkModel):
    def __init__(self, fabric: Fabric, detours: Detours, clock: Clock, arrive: Callable[[ModelledFlow], None]) -> None:
        super().__init__(fabric, detours, clock, arrive)
        self._capacities = self._nominal_rates.copy()
        self._taken: dict[int, float] = {}
        self._port_free_s: dict[int, float] = defaultdict(float)
        self._connections: dict[tuple[int, int, int], deque[ModelledFlow]] = defaultdict(deque)
        self._users: dict[int, dict[ModelledFlow, None]] = defaultdict(dict)  # dicts keep their order; sets do not
        self._changed: list[int] = []
        self._under_way: dict[ModelledFlow, None] = {}

    def send(self, flow: ModelledFlow) -> None:
        flow.left_bytes = flow.size_bytes
        flow.rate = 0.0
        self._under_way[flow] = None
        self._clock.at(self._take_turn(flow.path.hops[0], flow.size_bytes), self._enqueue, flow)

    def _take_turn(self, port: int, size_bytes: int) -> float:
        """Queue at a sender's port, and return when these bytes start to leave."""
        turn_s = max(self._clock.now_s, self._port_free_s[port])
        self._port_free_s[port] = turn_s + size_bytes / self._nominal_rates[port]
        return turn_s

    def _enqueue(self, flow: ModelledFlow) -> None:
        connection = self._connections[flow.src, flow.dst, flow.path.hops[0]]
        connection.append(flow)
        if len(connection) == 1:
            self._join(flow)

    def _transmitted(self, flow: ModelledFlow, version: int) -> None:
        if version == flow.version:
            self._leave(flow)
            del self._under_way[flow]
            connection = self._connections[flow.src, flow.dst, flow.path.hops[0]]
            connection.popleft()
            if connection:
                self._join(connection[0])
            delay_s = flow.path.delay_s
            if self._conditions.effects:
                delay_s += sum(self._properties(hop).delay_s for hop in flow.hops)
                delay_s -= sum(self._fabric.properties(hop).delay_s for hop in flow.path.hops)
            self._clock.at(self._clock.now_s + delay_s, self._arrive, flow)

    def _join(self, flow: ModelledFlow) -> None:
        flow.hops = self._routes.get((flow.src, flow.dst), flow.path.hops)
        for hop in flow.hops:
            self._users[hop][flow] = None
        self._changed += flow.hops

    def _leave(self, flow: ModelledFlow) -> None:
        for hop in flow.hops:
            del self._users[hop][flow]
        self._changed += flow.hops

    def uncrossed_bytes(self, links: Set[int]) -> dict[ModelledFlow, float]:
        crossing = (flow for flow in self._under_way if flow.crosses(links))
        return {flow: flow.left_bytes - flow.rate * (self._clock.now_s - flow.updated_s) for flow in crossing}

    def _refresh(self, hop: int) -> None:
        rate = self._rate(hop)
        self._capacities[hop] = max(rate - self._taken.get(hop, 0), _MIN_FREE_SHARE * rate, _CUT_RATE)
        self._changed.append(hop)

    def impose(self, conditions: Conditions) -> None:
        routes = self._routes
        taken = self._taken
        super().impose(conditions)
        self._taken = defaultdict(float)
        for _, route, rate in self._background():
            for hop in route:
                self._taken[hop] += rate
        for hop in sorted(taken | self._taken):
            self._refresh(hop)
        if routes is not self._routes:
            for flow in {flow: None for users in self._users.values() for flow in users}:
                self._leave(flow)
                self._join(flow)

    def settle(self) -> None:
        """Recompute the rates of all flows that share links, directly or indirectly, with a changed hop."""
        touched: dict[ModelledFlow, None] = {}
        seen = set()
        now_s = self._clock.now_s
        while self._changed:
            hop = self._changed.pop()
            if hop not in seen:
                seen.add(hop)
                for flow in self._users[hop]:
                    if flow not in touched:
                        touched[flow] = None
                        self._changed += flow.hops
        self._clock.work += sum(len(flow.hops) for flow in touched)
        for flow, rate in zip(touched, max_min_rates([flow.hops for flow in touched], self._capacities), strict=True):
            if rate != flow.rate:
                flow.left_bytes = max(flow.left_bytes - flow.rate * (now_s - flow.updated_s), 0)
                flow.rate = rate
                flow.updated_s = now_s
                flow.version = flow.version + 1
                self._clock.at(now_s + flow.left_bytes / rate, self._transmitted, flow, flow.version)
