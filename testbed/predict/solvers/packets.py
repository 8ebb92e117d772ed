"""The packet model's links: the data plane, driven by the flow model's ranks in place of real ones."""

from collections.abc import Callable, Sequence
from math import inf

from stepwire.emulator.faults.effects import Conditions, Detours
from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.emulator.graph.trunk import Trunk
from stepwire.emulator.roce.data_plane import TIMERS_AT_ONCE, DataPlane, packet_bytes_in_a_server
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.statistics import Statistics
from stepwire.emulator.roce.timers import NEVER_PS
from stepwire.progress import report
from stepwire.results.prediction import (
    PacketCounts,
)
from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.flow import WorkLimitError
from stepwire.testbed.predict.solvers.fluids import NEVER_S, LinkModel, ModelledFlow
from stepwire.units import format_time

_TIMERS_A_HOP = 4  # at most, for one data packet: it and its ACK each leave and arrive


def packet_hops(design: RoceDesign, route: Route, size_bytes: int) -> int:
    """A message's packets, counted at each hop."""
    packet_bytes = design.config.mtu_bytes
    if not any(design.buffers.ports[hop >> 1] for hop in route):
        packet_bytes = packet_bytes_in_a_server(size_bytes, packet_bytes)
    return -(-size_bytes // packet_bytes) * len(route)


def post_on(plane: DataPlane, flow: ModelledFlow, byte_factor: int = 1) -> None:
    """On a fabric with circuits, the flow keeps the route that the model gave it."""
    fabric = plane.design.fabric
    hops = flow.path.hops
    network = 0
    if fabric.switches:
        on_circuits = any(fabric.is_circuit_switch(fabric.ends(hop)[0]) for hop in hops)
        network = int(not on_circuits)
        back = tuple(hop ^ 1 for hop in reversed(hops))
        plane.pin([((flow.src, flow.dst, network), hops), ((flow.dst, flow.src, network), back)])
    plane.post((flow.src, flow.dst, network), flow.size_bytes * byte_factor, flow)


class PacketLinks(LinkModel):
    """Its circuits are never dark: the controller here cannot wait for ACKs, as the emulation's does."""

    resends = True

    def __init__(
        self,
        design: RoceDesign,
        max_packet_hops: float,
        fabric: Fabric,
        detours: Detours,
        clock: Clock,
        arrive: Callable[[ModelledFlow], None],
    ) -> None:
        super().__init__(fabric, detours, clock, arrive)
        self._plane = DataPlane(design)
        self._timers_left = _TIMERS_A_HOP * max_packet_hops
        self._scheduler = self._plane.scheduler
        self._origin_s = 0.0
        self._origin_ps = 0
        self._stuck = False
        self._share = 0.0
        self._show_at = 0

    def _time_ps(self, time_s: float) -> int:
        return NEVER_PS - 1 if time_s >= NEVER_S else self._origin_ps + round((time_s - self._origin_s) * 1e12)

    def _catch_up(self) -> None:
        now_ps = self._time_ps(self._clock.now_s)
        self._plane.run(now_ps)
        self._scheduler.skip_to(now_ps)

    def begin(self, iteration: int) -> None:
        self._catch_up()
        self._plane.drain()
        self._plane.begin(iteration)
        self._origin_s = self._clock.now_s
        self._origin_ps = self._scheduler.now_ps
        self._statistics = Statistics(self._plane)
        self._retransmits = self._plane.nics.retransmits
        self._drops = sum(port.wire.drops for port in self._plane.ports)
        self._plane.impose(self._conditions)

    def counted(self) -> PacketCounts:
        plane = self._plane
        sent_bytes = self._plane.posted_bytes.total()
        totals = self._statistics.totals()
        return {
            "pauses": totals.pauses,
            "paused_s": totals.paused_s,
            "marks": totals.marks,
            "cnps": totals.cnps,
            "timeouts": totals.timeouts,
            "packet_hops": totals.packet_hops,
            "trims": totals.trims,
            "drops": sum(port.wire.drops for port in plane.ports) - self._drops,
            "retransmits": plane.nics.retransmits - self._retransmits,
            "peak_queue_bytes": self._statistics.peak_queue_bytes(),
            "delivered": 1 - plane.lost_bytes / max(sent_bytes, 1),
        }

    def send(self, flow: ModelledFlow) -> None:
        self._catch_up()
        flow.hops = flow.path.hops
        post_on(self._plane, flow)

    def settle(self) -> None:
        """Packets have no rates to settle."""

    def _refresh(self, hop: int) -> None:
        """The data plane follows the conditions itself."""

    def impose(self, conditions: Conditions) -> None:
        self._catch_up()
        self._conditions = conditions
        self._plane.impose(conditions)

    def set_circuits(self, trunks: Sequence[Trunk]) -> None:
        self._catch_up()
        self._plane.set_circuit_rates(trunks)

    def advance(self, until_s: float) -> None:
        """Run up to the next message's end, or to this time. Raises `DeadlockError` and `WorkLimitError`."""
        nics = self._plane.nics
        any_ended = False
        while not (any_ended or self._stuck):
            arrived = nics.arrived_packets
            nics.interrupt_at_ends = True
            reached = bool(nics.ended) or self._scheduler.run(self._time_ps(until_s), TIMERS_AT_ONCE)
            nics.interrupt_at_ends = False
            if self._scheduler.fired > self._show_at:
                self.show_progress(self._share)
            stripes_ended = bool(nics.ended)
            for transfer in self._plane.take_ended():
                end_s = self._origin_s + (transfer.ended_ps - self._origin_ps) / 1e12
                any_ended = True
                self._clock.at(max(end_s, self._clock.now_s), self._arrive, transfer.owner)
            if not stripes_ended:
                if not reached or until_s == inf:
                    self._review(arrived)
                if reached:
                    return

    def show_progress(self, share: float) -> None:
        """One message can take minutes, so this also says how far the packets' clock has come."""
        self._share = share
        self._show_at = self._scheduler.fired + TIMERS_AT_ONCE
        simulated_s = (self._scheduler.now_ps - self._origin_ps) / 1e12
        report(f"running the packet model, {format_time(simulated_s)} into an iteration", share)

    def _review(self, arrived_before: int) -> None:
        self._plane.check_for_deadlock()
        if self._scheduler.fired > self._timers_left:
            raise WorkLimitError
        nothing_new = self._plane.nics.arrived_packets == arrived_before
        if nothing_new and self._conditions.cuts and self._clock.next_s == inf:
            self._stuck = True
            self._clock.at(2 * NEVER_S, lambda: None)
