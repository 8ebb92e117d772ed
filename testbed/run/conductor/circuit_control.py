"""Runs a circuit controller against the emulated switches and the real ranks, in a thread of its own."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import TYPE_CHECKING

from stepwire.emulator.circuits.controller import Reconfiguration
from stepwire.emulator.circuits.controllers import CONTROLLERS
from stepwire.emulator.circuits.timetable import PortAssignment
from stepwire.emulator.faults.effects import Effect, EffectSchedule
from stepwire.emulator.graph.fabric import RouteTable
from stepwire.emulator.graph.trunk import PortId, Trunk
from stepwire.emulator.network.circuit_switching import EmulatedSwitches
from stepwire.emulator.network.network import Network
from stepwire.emulator.network.roce_network import RoceNetwork, RoceSwitches
from stepwire.errors import RunError
from stepwire.testbed.run.conductor.circuit_wiring import Routes, Wiring
from stepwire.workloads.runtime.protocol import Delivered, Reached, Release, Wanted

if TYPE_CHECKING:
    from stepwire.emulator.network.probes import Probe

_SETTLE_S = 60


class CircuitControl:
    """Connects and disconnects the emulated circuits for the controller.

    Its clock is paused between iterations, so that no reconfiguration can hide in the gap.
    """

    def __init__(self, net: Network, wiring: Wiring, stack: ExitStack, effects: Sequence[Effect] = ()) -> None:
        assert net.fabric.switches
        self._net = net
        self._wiring = wiring
        self._stack = stack
        self._schedule = EffectSchedule(effects)
        self._fixed = wiring.timetable.mode == "fixed"
        moving = {} if self._fixed else wiring.crossing
        self.switches = RoceSwitches(net, moving) if isinstance(net, RoceNetwork) else EmulatedSwitches(net, moving)
        net.add_routes(replace(net.fabric, routing=RouteTable(wiring.packet_routes)), wiring.packet_routes, plane=1)
        self._controller = CONTROLLERS[wiring.timetable.mode](wiring.timetable, net.fabric.switches, wiring.holds, self)
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._senders: dict[str, int] = {}
        self._on_their_way: set[str] = set()  # released, and not yet delivered
        self._delivers_all = not (isinstance(net, RoceNetwork) and net.host_stack.design.config.best_effort)
        self._paused_at_s = 0.0
        self._offsets_s: list[tuple[float, float]] = []  # from each resumption on: the real clock less this one
        self._switchings: list[Reconfiguration] = []
        self._error: Exception | None = None

    def attach(self, pids: Mapping[int, int], tell: Callable[[int, Release], None]) -> None:
        """Connect to the ranks, once they have started."""
        self._connections = self._net.host_stack.watch_acknowledgements(pids, self._stack)
        self._tell = tell

    @contextmanager
    def set_up_path(self) -> Iterator[None]:
        self.switches.set_up_path(True)
        yield
        self._connections.refresh()
        deadline_s = monotonic() + _SETTLE_S
        while not self._connections.acknowledged():
            if monotonic() > deadline_s:
                raise RunError("the ranks' connections did not fall idle between iterations")
            sleep(0.001)
        self.switches.set_up_path(False)

    def probe(self) -> list["Probe"]:
        """Probe every port that will be used, in one of its circuits. Only fixed circuits are left up."""
        from stepwire.emulator.network.probes import probe

        def along(routes: Routes, plane: int = 0) -> list["Probe"]:
            return probe(self._net, routes, replace(self._net.fabric, routing=RouteTable(routes)), plane)

        ports_held = PortAssignment()
        covered: set[PortId] = set()
        probes = []
        for index, stage in enumerate(self._wiring.timetable.stages):
            ports = {port for trunk in stage.trunks for port in trunk.ports}
            if not ports <= covered:
                covered |= ports
                old, new = ports_held.changes(stage.trunks)
                ports_held.change(old, new)
                self.switches.rewire(old, new)
                probes += along(self._wiring.routes.get(index, {}))
        probes += along(self._wiring.routes.get(None, {})) + along(self._wiring.packet_routes, plane=1)
        if not self._fixed:
            self.disconnect(list(dict.fromkeys(ports_held.holders.values())))
        return probes

    @contextmanager
    def iteration(self, number: int, start_s: float) -> Iterator[None]:
        self._offsets_s.append((self._paused_at_s, start_s - self._paused_at_s))
        thread = threading.Thread(target=self._serve, args=(number, start_s), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._inbox.put(None)
            thread.join(_SETTLE_S)
        self.check()

    def ended(self, end_s: float) -> list[tuple[Reconfiguration, float, float]]:
        """Pause the clock at the last rank's end.

        Returns the new reconfigurations, each with its real start and end.
        """

        def real_s(time_s: float) -> float:
            return time_s + next(offset for since, offset in reversed(self._offsets_s) if since <= max(time_s, 0))

        self._paused_at_s = end_s - self._offsets_s[-1][1]
        done = self._switchings
        self._switchings = []
        return [(each, real_s(each.start_s), real_s(each.end_s)) for each in done]

    def check(self) -> None:
        if self._error:
            raise self._error

    def hear(self, rank: int, news: Reached | Wanted | Delivered) -> None:
        at_s = news.at_s - self._offsets_s[-1][1]
        if isinstance(news, Reached):
            self._inbox.put(partial(self._controller.reached, news.task, rank, at_s))
        elif isinstance(news, Wanted):
            self._senders[news.flow_id] = rank
            self._inbox.put(partial(self._controller.wanted, news.flow_id, at_s))
        else:
            self._inbox.put(partial(self._arrived, news.flow_id, at_s))

    def _arrived(self, flow_id: str, at_s: float) -> None:
        self._on_their_way.discard(flow_id)
        self._controller.arrived(flow_id, at_s)

    def _serve(self, number: int, start_s: float) -> None:
        try:
            sleep(max(start_s - monotonic(), 0))
            self._schedule.begin(number, self._paused_at_s)
            self._controller.begin(number, self._paused_at_s)
            while True:
                wait_s = max(self._controller.wake_s - self.now_s(), 0)
                try:
                    work = self._inbox.get(timeout=None if wait_s == inf else wait_s)
                except Empty:
                    work = self._controller.wake
                if work is None:
                    return
                work()
        except Exception as error:
            self._error = error

    def now_s(self) -> float:
        return monotonic() - self._offsets_s[-1][1]

    def idle(self, trunks: Sequence[Trunk]) -> bool:
        """A late rank may not yet have sent what was released to it, and its connection then looks idle."""
        in_use = {port for flow_id in self._on_their_way for port in self._wiring.holds[flow_id].trunk.ports}
        if self._delivers_all and any(in_use.intersection(trunk.ports) for trunk in trunks):
            return False
        ways = (trunk.turned(gpu).pair for trunk in trunks for gpu in trunk.pair)
        pairs = (pair for way in ways for pair in self._wiring.crossing.get(way, ()))
        return self._connections.acknowledged(pairs) and self.switches.are_idle(trunks)

    def worst_until(self, trunk: Trunk, until_s: float) -> tuple[float, float]:
        return self._schedule.worst_on(self._net.fabric, trunk, self.now_s(), until_s)

    def disconnect(self, trunks: Sequence[Trunk]) -> None:
        self.switches.disconnect(trunks)

    def prepare(self, trunks: Sequence[Trunk]) -> None:
        self.switches.prepare(trunks)

    def connect(self, trunks: Sequence[Trunk]) -> None:
        self.switches.connect(trunks)

    def release(self, flow_id: str, due_s: float) -> None:
        self._on_their_way.add(flow_id)
        self._tell(self._senders[flow_id], Release(flow_id, due_s + self._offsets_s[-1][1]))

    def record(self, switching: Reconfiguration) -> None:
        self._switchings.append(switching)
