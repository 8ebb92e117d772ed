"""A policy's schedule with ports assigned. The controllers follow it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stepwire.emulator.circuits.policy import Circuits
from stepwire.emulator.circuits.rewiring import NoRoomError, least_rewiring
from stepwire.emulator.graph.trunk import Pair, PortId, Trunk


class CircuitSet(NamedTuple):
    """Circuits that are up at the same time."""

    trunks: tuple[Trunk, ...]
    task: int = -1  # in a phased timetable: whose it is
    group: tuple[int, ...] = ()


@dataclass(frozen=True)
class Timetable:
    mode: Literal["fixed", "on-demand", "provisioned", "cycle"]
    stages: tuple[CircuitSet, ...]

    @property
    def fixed(self) -> tuple[Trunk, ...]:
        return self.stages[0].trunks if self.mode == "fixed" else ()


class PortAssignment:
    """Records which trunk holds each port."""

    def __init__(self) -> None:
        self.holders: dict[PortId, Trunk] = {}

    def changes(self, trunks: Iterable[Trunk]) -> tuple[list[Trunk], list[Trunk]]:
        """The trunks to remove and the trunks to add, so that all of these are up."""
        new = [trunk for trunk in trunks if self.holders.get(trunk.ports[0]) != trunk]
        old = {self.holders[port]: None for trunk in new for port in trunk.ports if port in self.holders}
        return list(old), new

    def change(self, old: Iterable[Trunk], new: Iterable[Trunk]) -> None:
        for port in (port for trunk in old for port in trunk.ports):
            del self.holders[port]
        self.holders |= {port: trunk for trunk in new for port in trunk.ports}


class _PortChooser:
    def __init__(self, ports: int, switches: int) -> None:
        self._ports = ports
        self._switches = switches
        self._each = ports // switches
        self._held = PortAssignment()
        self._last_used: defaultdict[PortId, int] = defaultdict(int)
        self._moment = 0

    def _up(self, pairs: Iterable[Pair]) -> dict[Pair, Trunk]:
        holders = ((pair, self._held.holders.get((pair[0], port))) for pair in pairs for port in range(self._ports))
        return {pair: trunk for pair, trunk in holders if trunk and trunk.pair == pair}

    def _on_switches(self, trunk: Trunk) -> Counter[int]:
        return Counter(port // self._each for port in trunk.a_ports)

    def _shared_out(self, circuits: Circuits, up: dict[Pair, Trunk]) -> dict[Pair, Counter[int]]:
        """Each pair's circuits on each switch."""
        if self._switches == 1:
            return {pair: Counter({0: width}) for pair, width in circuits.items()}
        present = [{pair: self._on_switches(trunk)[n] for pair, trunk in up.items()} for n in range(self._switches)]
        try:
            placed = least_rewiring(circuits, present, self._each)
        except NoRoomError:  # single circuits may fit where parallel ones do not
            placed = least_rewiring(dict.fromkeys(circuits, 1), present, self._each)
        return {pair: Counter({n: each[pair] for n, each in enumerate(placed) if pair in each}) for pair in circuits}

    def _choose(self, gpu: int, widths: Counter[int]) -> tuple[int, ...]:
        """Take free ports first, then those unused for longest. Ports of the current set come last."""

        def last_used(port: int) -> int:
            return self._last_used[gpu, port] if (gpu, port) in self._held.holders else -1

        by_switch = {n: sorted(range(n * self._each, (n + 1) * self._each), key=last_used) for n in widths}
        return tuple(sorted(port for n, width in widths.items() for port in by_switch[n][:width]))

    def place(self, circuits: Circuits, dropped: Iterable[Pair]) -> tuple[Trunk, ...]:
        self._moment += 1
        self._last_used |= {port: 0 for trunk in self._up(dropped).values() for port in trunk.ports}
        up = self._up(circuits)
        widths = self._shared_out(circuits, up)
        trunks = {pair: trunk for pair, trunk in up.items() if self._on_switches(trunk) == widths[pair]}
        self._last_used |= {port: self._moment for trunk in trunks.values() for port in trunk.ports}
        for pair in circuits:
            if pair not in trunks:
                trunks[pair] = Trunk(*pair, self._choose(pair[0], widths[pair]), self._choose(pair[1], widths[pair]))
                self._held.change(*self._held.changes([trunks[pair]]))
                self._last_used |= dict.fromkeys(trunks[pair].ports, self._moment)
        return tuple(sorted(trunks.values()))


# An iteration starts from the ports that the one before left, so iterations are placed until two agree.
_MOST_PASSES = 4


def assign_ports(
    stages: Sequence[Circuits], ports: int, switches: int = 1, dropped: Sequence[Iterable[Pair]] = ()
) -> list[tuple[Trunk, ...]]:
    """Choose ports for each set of circuits. A trunk that is already up keeps its ports, also across iterations.

    `dropped` has, for each set, circuits that are no longer wanted. Raises `NoRoomError`.
    """
    chooser = _PortChooser(ports, switches)
    passes: list[list[tuple[Trunk, ...]]] = []
    for _ in range(_MOST_PASSES):
        passes.append([chooser.place(each, dropped[n] if dropped else ()) for n, each in enumerate(stages)])
        if len(passes) > 1 and passes[-1] == passes[-2]:
            break
    return passes[-1]


def blockers(stages: Sequence[CircuitSet]) -> list[set[int]]:
    """For each circuit set, the earlier sets that last used its ports for other circuits.

    Sets of the previous iteration have negative indices. A set waits only for sets earlier in the plan, so the
    controller cannot deadlock.
    """
    holders: dict[PortId, Trunk] = {}
    users: dict[PortId, list[int]] = defaultdict(list)
    before: dict[PortId, list[int]] = defaultdict(list)
    result = []
    for index in range(-len(stages), len(stages)):
        ports = [(port, trunk) for trunk in stages[index].trunks for port in trunk.ports]
        for port, trunk in ports:
            if holders.get(port) != trunk:
                holders[port] = trunk
                before[port] = users[port]
                users[port] = []
            users[port].append(index)
        result.append({earlier for port, _ in ports for earlier in before[port]})
    return result[len(stages) :]
