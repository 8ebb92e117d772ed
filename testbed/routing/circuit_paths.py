"""Paths on a circuit-switched fabric, where they depend on the task and the round."""

from functools import cached_property

from stepwire.emulator.fabrics.ocs import CircuitRouting
from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.testbed.routing.circuit_booking import Booking, Seat
from stepwire.testbed.routing.paths import Path, Paths

_SIMULATED = 5  # measured iterations, at most


class CircuitPaths(Paths):
    def __init__(self, fabric: Fabric, booking: Booking, iterations: range, frame_bytes: int = 0) -> None:
        super().__init__(fabric, frame_bytes)
        assert fabric.switches and isinstance(fabric.routing, CircuitRouting)
        self.booking, self.switches, self._routing = booking, fabric.switches, fabric.routing
        self._given = iterations
        self._seated: dict[tuple[int, int, Seat], Path] = {}

    @cached_property
    def iterations(self) -> range:
        """Those that a model must follow. Circuits carry over, and a rotor is somewhere else each time."""
        if self.booking.timetable.mode == "fixed":
            return range(1)
        if self.booking.timetable.mode == "cycle":
            return range(max(self._given.start, -_SIMULATED), min(self._given.stop, _SIMULATED))
        return range(1) if self._given == range(1) else range(-1, 1)

    def of(self, task: int, src: int, dst: int, number: int) -> Path:
        return self.seated(src, dst, self.booking.seat(task, src, dst, number))

    def seated(self, src: int, dst: int, seat: Seat) -> Path:
        if (src, dst, seat) not in self._seated:
            rates_bps = {self.fabric.trunk_hops(t, dst)[0]: self.switches.rate_bps(t.width) for t in seat.trunks}
            self._seated[src, dst, seat] = self._along(self.route(src, dst, seat), rates_bps)
        return self._seated[src, dst, seat]

    def route(self, src: int, dst: int, seat: Seat) -> Route:
        if seat.packet:
            return self._routing.by_packet(self.fabric, src, dst)
        return self._routing.over(self.fabric, src, dst, seat.trunks)
