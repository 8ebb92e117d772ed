"""The base of all circuit controllers. A controller decides when circuits change and when held messages may leave.

It is a state machine with no clock or network of its own, so the emulation and the flow model run the same one.
"""

from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple, Protocol

from stepwire.emulator.circuits.timetable import PortAssignment, Timetable
from stepwire.emulator.graph.fabric import CircuitSwitches
from stepwire.emulator.graph.trunk import Trunk

_POLL_S = 2e-4  # only the emulation is ever not idle when expected, so this is on its clock


class HeldMessage(NamedTuple):
    """A message that must wait for its circuit."""

    stage: int
    trunk: Trunk  # turned the way that it crosses
    size_bytes: int


class Reconfiguration(NamedTuple):
    iteration: int  # that needs it
    task: int
    trunks: Sequence[Trunk]
    removed: Sequence[Trunk]
    start_s: float
    end_s: float
    stall_s: float  # for how much of it traffic was waiting
    late_s: float  # how much time the machine added
    slot_wait_s: float = 0.0  # before its start, while traffic waited for this slot and no circuit carried any


class SwitchDriver(Protocol):
    """The switches and ranks that a controller controls. Their clock is paused between iterations."""

    def now_s(self) -> float: ...

    def idle(self, trunks: Sequence[Trunk]) -> bool:
        """Whether everything sent over these trunks has been acknowledged."""

    def worst_until(self, trunk: Trunk, until_s: float) -> tuple[float, float]:
        """The least share of its rate that events leave a trunk from now until then, and the most delay they add."""

    def disconnect(self, trunks: Sequence[Trunk]) -> None: ...

    def prepare(self, trunks: Sequence[Trunk]) -> None:
        """Get ready to connect these trunks, while their ports are dark."""

    def connect(self, trunks: Sequence[Trunk]) -> None: ...

    def release(self, flow_id: str, due_s: float) -> None: ...

    def record(self, switching: Reconfiguration) -> None: ...


class Controller:
    """The base class never switches, so it also serves fixed circuits."""

    def __init__(
        self, timetable: Timetable, switches: CircuitSwitches, holds: Mapping[str, HeldMessage], driver: SwitchDriver
    ):
        self._timetable = timetable
        self._switches = switches
        self._holds = holds
        self._driver = driver
        self._ports_held = PortAssignment()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    def begin(self, iteration: int, at_s: float) -> None:
        """An iteration starts."""

    def reached(self, task: int, rank: int, at_s: float) -> None:
        """A rank has come to a task."""

    def wanted(self, flow_id: str, at_s: float) -> None:
        """A held message is ready to leave."""

    def arrived(self, flow_id: str, at_s: float) -> None:
        """A held message has arrived."""

    @property
    def wake_s(self) -> float:
        """When `wake` is next due."""
        return self._timers[0][0] if self._timers else inf

    def wake(self) -> None:
        heappop(self._timers)[2]()

    def _at(self, time_s: float, action: Callable[[], None]) -> None:
        heappush(self._timers, (time_s, next(self._order), action))

    def _switch(self, trunks: Sequence[Trunk], then: Callable[[Sequence[Trunk], Sequence[Trunk], float], None]) -> None:
        """Bring these trunks up once the circuits that hold their ports are idle.

        `then` is called with the new trunks, the removed trunks and the time at which switching started.
        """
        old, new = self._ports_held.changes(trunks)
        if not self._driver.idle(old):
            self._at(self._driver.now_s() + _POLL_S, lambda: self._switch(trunks, then))
            return
        if not new:
            then(new, old, self._driver.now_s())
            return
        self._ports_held.change(old, new)
        self._driver.disconnect(old)
        start_s = self._driver.now_s()
        self._driver.prepare(new)

        def connect() -> None:
            self._driver.connect(new)
            then(new, old, start_s)

        self._at(start_s + self._switches.dark_s, connect)
