"""What the flow model's two link models share: the flows, and the links' present state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from math import inf
from operator import attrgetter

from stepwire.emulator.faults.effects import Conditions, Detours
from stepwire.emulator.graph.fabric import Fabric, LinkProperties, Route
from stepwire.emulator.graph.trunk import Trunk
from stepwire.progress import report
from stepwire.results.prediction import (
    PacketCounts,
)
from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.scenario.messages.paths import RoutePath
from stepwire.testbed.scenario.messages.slices import Connection
from stepwire.workloads.plan.tasks import ConnectionLimit

NEVER_S = 1e9  # what waits at a cut ends after this


@dataclass(eq=False, slots=True)
class ModelledFlow:
    flow_id: str
    task: int
    src: int
    dst: int
    number: int
    size_bytes: int
    path: RoutePath
    stream: int
    channel: int
    inside_gloo: bool  # a segment of one of gloo's own collectives, which no rank can time
    is_signal: bool = False
    limit: ConnectionLimit | None = None
    is_held: bool = False  # until its circuit is up
    send_action: int = -1
    receive_action: int = -1
    permits: "ModelledFlow | None" = None  # set if this is the "ready" notice for that flow
    start_s: float = 0.0
    handed_over_s: float = 0.0  # after any wait for a notice or a circuit
    end_s: float = 0.0
    earliest_s: float = 0.0  # on the clock: when its connection's limit lets it arrive
    missing: int = 1  # of the send call and, inside gloo, the notice
    patience_bytes: float = inf  # of a credit: what it is willing to wait behind at its sender's port
    turn_taken_bytes: float = inf  # the shortest of its turns at that port, if a credit or a message passed it
    hops: Route = ()  # its path's, or a detour
    left_bytes: float = 0.0
    rate: float = 0.0  # bytes a second
    updated_s: float = 0.0
    version: int = 0  # only the newest forecast of its end counts

    @property
    def connection(self) -> Connection:
        return Connection(self.src, self.dst, self.stream, self.channel)

    @property
    def is_overtaken(self) -> bool:
        return self.turn_taken_bytes < inf

    def crosses(self, links: Set[int]) -> bool:
        return any(hop >> 1 in links for hop in self.hops or self.path.hops)

    def piece(self, flow_id: str, size_bytes: int, back: RoutePath | None = None) -> "ModelledFlow":
        """A slice of this message, or on the path `back` a credit for one."""
        return ModelledFlow(
            flow_id=flow_id,
            task=self.task,
            src=self.dst if back else self.src,
            dst=self.src if back else self.dst,
            number=self.number,
            size_bytes=size_bytes,
            path=back or self.path,
            inside_gloo=False,
            is_signal=back is not None,
            stream=self.stream,
            channel=self.channel,
        )

    def copy(self) -> "ModelledFlow":
        return ModelledFlow(*_FIELDS(self))

    @property
    def fct_s(self) -> float:
        return self.end_s - self.start_s


_FIELDS = attrgetter(*ModelledFlow.__slots__)


class LinkModel(ABC):
    """Carries flows across a fabric, and calls `arrive` for each.

    A cut pauses the flows that cross it, and loses nothing, unless the model `resends` by timers of its own. Under
    NCCL's timers, `Outages` keeps cuts from the other models, and works out what they lose.
    """

    resends = False

    def __init__(self, fabric: Fabric, detours: Detours, clock: Clock, arrive: Callable[[ModelledFlow], None]) -> None:
        self._fabric = fabric
        self._detours = detours
        self._clock = clock
        self._arrive = arrive
        self._nominal_rates = [fabric.properties(hop).rate_bps / 8 for hop in fabric.hops]  # without faults
        self._conditions = Conditions()
        self._routes = detours(frozenset())

    @abstractmethod
    def send(self, flow: ModelledFlow) -> None: ...

    @abstractmethod
    def settle(self) -> None:
        """Update rates, once every event at the present moment has been handled."""

    @abstractmethod
    def _refresh(self, hop: int) -> None:
        """Take account of a change in a hop's rate or conditions."""

    def set_rate(self, hop: int, rate: float) -> None:
        self._nominal_rates[hop] = rate
        self._refresh(hop)

    def set_circuits(self, trunks: Sequence[Trunk]) -> None:
        switches = self._fabric.switches
        assert switches
        for trunk in trunks:
            for port in trunk.ports:
                self.set_rate(switches.hop(*port), switches.rate_bps(trunk.width) / 8)

    def advance(self, until_s: float) -> None:  # noqa: B027
        """Nothing else happens before this time. A model with a clock of its own may now run up to it."""

    def begin(self, iteration: int) -> None:  # noqa: B027
        """Forget any background traffic that is still queued. In a run it drains between iterations."""

    def uncrossed_bytes(self, links: Set[int]) -> dict[ModelledFlow, float]:
        """For each flow that is under way over one of these links, what has yet to cross it. Not if it `resends`."""
        raise NotImplementedError

    def show_progress(self, share: float) -> None:
        """Say which model is running, with the share of the ranks' actions that have ended."""
        report("running the flow model", share)

    def counted(self) -> PacketCounts | None:
        """Any counts of its own for the iteration that has just ended."""
        return None

    def impose(self, conditions: Conditions) -> None:
        changed = self._conditions.hops | conditions.hops
        self._conditions = conditions
        self._routes = self._detours(conditions.avoided)
        for hop in sorted(changed):
            self._refresh(hop)

    def delay_s(self, path: RoutePath) -> float:
        """A path's present delay."""
        if not self._conditions.effects:
            return path.delay_s
        return path.storing_s + sum(self._properties(hop).delay_s for hop in path.hops)

    def _properties(self, hop: int) -> LinkProperties:
        return self._conditions.properties(hop, self._fabric.properties(hop))

    def _rate(self, hop: int) -> float:
        """A hop's present rate, in bytes a second."""
        properties = self._properties(hop)
        return (
            0.0
            if properties.cut
            else self._nominal_rates[hop] * (properties.rate_bps / self._fabric.properties(hop).rate_bps)
        )

    def _background(self) -> list[tuple[object, Route, float]]:
        """Each active background flow, with its route and its rate in bytes a second."""
        flows = ((effect, effect.flow) for effect in self._conditions.effects if effect.flow)
        return [(each, self._routes.get(ends) or self._fabric.route(*ends), each.flow_bps / 8) for each, ends in flows]


MakeLinkModel = Callable[[Fabric, Detours, Clock, Callable[[ModelledFlow], None]], LinkModel]
