"""Messages as fluids on links, whose rates and routes follow the conditions of the moment."""

from collections import defaultdict
from dataclasses import dataclass

from stepwire.emulator.fabric import Fabric, Route
from stepwire.emulator.faults.effects import Conditions, Detours
from stepwire.testbed.models.max_min import max_min_rates
from stepwire.testbed.models.paths import Path

NEVER_S = 1e9
_TRICKLE = 1e-3 / NEVER_S  # bytes a second over a cut, so that what waits there has an end, beyond all others
_LEAST_LEFT = 0.05  # of a link, however much background is offered


@dataclass(eq=False, slots=True)
class ModelledFlow:
    flow_id: str
    task: int
    src: int
    dst: int
    number: int
    size_bytes: int
    path: Path
    inside_gloo: bool  # a segment of one of gloo's own collectives, which no rank can time
    send_action: int
    receive_action: int = -1
    start_s: float = 0.0
    handed_over_s: float = 0.0  # after any wait for a notice or a circuit
    end_s: float = 0.0
    missing: int = 1  # of the send call and, inside gloo, the notice
    hops: Route = ()  # its path's, or a detour
    left_bytes: float = 0.0
    rate: float = 0.0  # bytes a second
    updated_s: float = 0.0
    version: int = 0  # only the newest forecast of its end counts

    @property
    def fct_s(self) -> float:
        return self.end_s - self.start_s


class Fluids:
    """Who is transmitting, and how fast."""

    def __init__(self, fabric: Fabric, detours: Detours) -> None:
        self._fabric, self._detours = fabric, detours
        self.sound_rates = [fabric.wire(hop).rate_bps / 8 for hop in fabric.hops]  # without faults or background
        self._capacities = self.sound_rates.copy()
        self._conditions, self._background = Conditions(), dict[int, float]()
        self._routes: dict[tuple[int, int], Route] = {}
        self._users: dict[int, dict[ModelledFlow, None]] = defaultdict(dict)  # dicts keep their order; sets do not
        self._changed: list[int] = []

    def add(self, flow: ModelledFlow) -> None:
        flow.left_bytes = flow.size_bytes
        self._join(flow)

    def _join(self, flow: ModelledFlow) -> None:
        flow.hops = self._routes.get((flow.src, flow.dst), flow.path.hops)
        for hop in flow.hops:
            self._users[hop][flow] = None
        self._changed += flow.hops

    def remove(self, flow: ModelledFlow) -> None:
        for hop in flow.hops:
            del self._users[hop][flow]
        self._changed += flow.hops

    def delay_s(self, flow: ModelledFlow) -> float:
        if not self._conditions.effects:
            return flow.path.delay_s
        now_s = sum(self._conditions.wire(hop, self._fabric.wire(hop)).delay_s for hop in flow.hops)
        return flow.path.delay_s + now_s - sum(self._fabric.wire(hop).delay_s for hop in flow.path.hops)

    def set_rate(self, hop: int, rate: float) -> None:
        self.sound_rates[hop], sound = rate, self._fabric.wire(hop)
        wire = self._conditions.wire(hop, sound)
        rate *= wire.rate_bps / sound.rate_bps
        self._capacities[hop] = _TRICKLE if wire.cut else max(rate - self._background.get(hop, 0), _LEAST_LEFT * rate)
        self._changed.append(hop)

    def impose(self, conditions: Conditions) -> None:
        """Background flows take their rate off the top. A cut only pauses what crosses it."""
        before, routes = self._conditions.hops | self._background.keys(), self._routes
        self._conditions, self._routes = conditions, self._detours(conditions.avoided)
        self._background = defaultdict(float)
        for effect in conditions.effects:
            for hop in self._routes.get(effect.flow) or self._fabric.route(*effect.flow) if effect.flow else ():
                self._background[hop] += effect.flow_bps / 8
        for hop in sorted(before | conditions.hops | self._background.keys()):
            self.set_rate(hop, self.sound_rates[hop])
        if routes is not self._routes:
            for flow in {flow: None for users in self._users.values() for flow in users}:
                self.remove(flow)
                self._join(flow)

    def reshare(self, now_s: float) -> list[ModelledFlow]:
        """Set new rates wherever a change can be felt, and return the flows whose rates moved."""
        touched: dict[ModelledFlow, None] = {}
        seen = set()
        while self._changed:
            if (hop := self._changed.pop()) not in seen:
                seen.add(hop)
                for flow in self._users[hop]:
                    if flow not in touched:
                        touched[flow] = None
                        self._changed += flow.hops
        moved = []
        for flow, rate in zip(touched, max_min_rates([flow.hops for flow in touched], self._capacities), strict=True):
            if rate != flow.rate:
                flow.left_bytes = max(flow.left_bytes - flow.rate * (now_s - flow.updated_s), 0)
                flow.rate, flow.updated_s = rate, now_s
                moved.append(flow)
        return moved
