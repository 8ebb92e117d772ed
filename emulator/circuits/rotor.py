"""The controller that cycles by the clock. Traffic is cut into slices, and held until one fits in its slot."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from stepwire.emulator.circuits.controller import Controller, HeldMessage, Reconfiguration, SwitchDriver
from stepwire.emulator.circuits.timetable import Timetable
from stepwire.emulator.graph.fabric import CircuitSwitches
from stepwire.emulator.graph.trunk import Trunk

SLICES = 16  # in a slot, on one port
_FEWEST_SLICES = 4
GUARD = 0.015  # of a slot, at each end: for a late start, and for the last frame to leave the switch


def sending_s(switches: CircuitSwitches) -> float:
    """How much of a slot carries data."""
    return switches.slot_s * (1 - 2 * GUARD) - 2 * switches.ack_s


def slice_bytes(switches: CircuitSwitches, rate_share: float = 1.0, added_delay_s: float = 0.0) -> int:
    """A few slices must fit into a slot even on the circuit that events slow and lengthen most."""
    worst_s = (sending_s(switches) - 2 * added_delay_s) * rate_share
    return int(min(sending_s(switches) / SLICES, worst_s / _FEWEST_SLICES) * switches.port_bps / 8)


class RotorController(Controller):
    def __init__(
        self, timetable: Timetable, switches: CircuitSwitches, holds: Mapping[str, HeldMessage], driver: SwitchDriver
    ):
        super().__init__(timetable, switches, holds, driver)
        self._queues: dict[Trunk, deque[tuple[str, float]]] = defaultdict(deque)
        self._busy_until_s: dict[Trunk, float] = {}  # for each direction of the slot's trunks
        self._deadline_s = 0.0
        self._idle_since_s = 0.0
        self._iteration: int | None = None

    def begin(self, iteration: int, at_s: float) -> None:
        first = self._iteration is None
        self._iteration = iteration
        if first:
            self._turn(0, at_s)

    def _turn(self, slot: int, due_s: float) -> None:
        switches = self._switches
        stages = self._timetable.stages
        self._busy_until_s = {}

        def switched(new: Sequence[Trunk], old: Sequence[Trunk], start_s: float) -> None:
            up_s = due_s + switches.dark_s
            end_s = due_s + switches.dark_s + switches.slot_s
            now_s = self._driver.now_s()
            self._deadline_s = end_s - GUARD * switches.slot_s - 2 * switches.ack_s
            ways = [trunk.turned(gpu) for trunk in stages[slot].trunks for gpu in trunk.pair]
            self._busy_until_s = dict.fromkeys(ways, now_s)
            wanted_s = min((self._queues[way][0][1] for way in ways if self._queues[way]), default=now_s)
            slot_wait_s = max(start_s - max(wanted_s, self._idle_since_s), 0.0)
            for way in ways:
                self._serve(way, now_s)
            if new:
                # The first guard absorbs a little lateness. More than that costs a slice.
                late_s = now_s - up_s + switches.slot_s / SLICES if now_s - up_s > GUARD * switches.slot_s else 0.0
                stall_s = max(now_s - max(start_s, wanted_s), 0.0)
                assert self._iteration is not None
                self._driver.record(
                    Reconfiguration(
                        iteration=self._iteration,
                        task=-1,
                        trunks=new,
                        removed=old,
                        start_s=start_s,
                        end_s=now_s,
                        stall_s=stall_s,
                        late_s=late_s,
                        slot_wait_s=slot_wait_s,
                    )
                )
            self._at(end_s, lambda: self._turn((slot + 1) % len(stages), end_s))

        self._switch(stages[slot].trunks, switched)

    def wanted(self, flow_id: str, at_s: float) -> None:
        way = self._holds[flow_id].trunk
        self._queues[way].append((flow_id, at_s))
        if way in self._busy_until_s:
            self._serve(way, at_s)

    def _serve(self, way: Trunk, due_s: float) -> None:
        queue = self._queues[way]
        rate_share, added_delay_s = self._driver.worst_until(way, self._deadline_s) if queue else (1, 0)
        byte_s = 8 / (rate_share * self._switches.rate_bps(way.width))
        while queue:
            start_s = max(self._driver.now_s(), self._busy_until_s[way])
            end_s = start_s + self._holds[queue[0][0]].size_bytes * byte_s
            if end_s + 2 * added_delay_s > self._deadline_s:
                return
            self._busy_until_s[way] = end_s
            self._idle_since_s = max(self._idle_since_s, end_s)
            self._driver.release(queue.popleft()[0], due_s)
