"""The FIFO link model: flows are fluids that travel hop by hop, through first-in, first-out queues.

That is how the emulated ports serve frames. A message can leave its first link before it reaches its last, and meets
other traffic at each. At a sender's port, a credit or a shorter message can pass one of NCCL's long ones.
"""

from collections.abc import Callable, Set
from math import inf

from stepwire.emulator.faults.effects import Conditions, Detours
from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.fifo_network import FifoNetwork
from stepwire.testbed.predict.solvers.fifo_queue import CLOSE, FifoQueue, Stream
from stepwire.testbed.predict.solvers.fluids import LinkModel, ModelledFlow
from stepwire.testbed.scenario.messages.slices import shortest_turn, turn_for_messages


class FifoQueues(LinkModel):
    def __init__(self, fabric: Fabric, detours: Detours, clock: Clock, arrive: Callable[[ModelledFlow], None]) -> None:
        super().__init__(fabric, detours, clock, arrive)
        queues = [FifoQueue(hop, self._nominal_rates[hop], fabric.properties(hop).delay_s) for hop in fabric.hops]
        self._network = FifoNetwork(queues, clock, arrive)
        self._steady: dict[tuple[object, Route], Stream] = {}

    def send(self, flow: ModelledFlow) -> None:
        self._inject(flow, flow.size_bytes)

    def _inject(self, flow: ModelledFlow, size: float) -> None:
        flow.hops = self._routes.get((flow.src, flow.dst), flow.path.hops)
        stream = Stream(flow.hops, flow, size)
        stream.source = flow.stream if flow.patience_bytes == inf else None
        stream.patience = flow.patience_bytes
        if flow.limit and not flow.limit.is_tcps_own and flow.path.leaves_server:
            stream.turn = turn_for_messages(flow.limit, size)
            stream.shortest_turn = shortest_turn(size)
        self._network.send(stream)

    def settle(self) -> None:
        self._network.settle()

    def begin(self, iteration: int) -> None:
        for hop in [hop for hop, queue in enumerate(self._network.queues) if queue.parcels]:
            self._network.advance(hop).clear()
        self.settle()

    def uncrossed_bytes(self, links: Set[int]) -> dict[ModelledFlow, float]:
        uncrossed = {}
        for stream in self._network.under_way:
            for hop in stream.route:
                if hop >> 1 in links:
                    self._network.advance(hop)
                    uncrossed[stream.flow] = stream.size - stream.passed[hop]
        return uncrossed

    def _refresh(self, hop: int) -> None:
        queue = self._network.advance(hop)
        queue.rate = self._rate(hop)
        queue.delay_s = self._properties(hop).delay_s

    def impose(self, conditions: Conditions) -> None:
        """Apply new conditions. Data that has not yet crossed a link that is now avoided is resent by the new route."""
        super().impose(conditions)
        if conditions.avoided:
            for stream in list(self._network.under_way):
                flow = stream.flow
                dead = [hop for hop in stream.route if hop >> 1 in conditions.avoided]
                if flow and dead and (flow.src, flow.dst) in self._routes:
                    left = stream.size - min(stream.passed[hop] for hop in dead)
                    if left > CLOSE * stream.size:
                        del self._network.under_way[stream]
                        self._inject(flow, left)
        rates = {(effect, route): rate for effect, route, rate in self._background()}
        for key in [key for key in self._steady if key not in rates]:
            self._network.feed(key[1][0], [(self._steady.pop(key), 0.0)])
        for key in [key for key in rates if key not in self._steady]:
            self._steady[key] = Stream(key[1])
            self._network.feed(key[1][0], [(self._steady[key], rates[key])])
