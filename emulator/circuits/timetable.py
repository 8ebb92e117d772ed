"""A policy's schedule with ports assigned. The controllers follow it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stepwire.emulator.circuits.policy import Circuits
from stepwire.emulator.graph.trunk import PortId, Trunk


class CircuitSet(NamedTuple):
    """Circuits that are up at the same time."""

    trunks: tuple[Trunk, ...]
    task: int = -1  # in a phased timetable: whose it is
    group: tuple[int, ...] = ()


@dataclass(frozen=True)
class Timetable:
    mode: Literal["fixed", "asked", "ahead", "cycle"]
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


def assign_ports(stages: Sequence[Circuits], ports: int) -> list[tuple[Trunk, ...]]:
    """Choose ports for each set of circuits. A trunk that is already up keeps its ports, also across iterations."""
    ports_held, last_used = PortAssignment(), defaultdict[PortId, int](int)
    passes: list[list[tuple[Trunk, ...]]] = []

    def choose(gpu: int, width: int) -> tuple[int, ...]:
        """Take free ports first, then those unused for longest.

        Ports of the current set come last, and are never taken.
        """
        order = sorted(range(ports), key=lambda port: last_used[gpu, port] if (gpu, port) in ports_held.holders else 0)
        return tuple(sorted(order[:width]))

    while len(passes) < 4 and (len(passes) < 2 or passes[-1] != passes[-2]):
        passes.append([])
        for circuits in stages:
            moment = len(passes) * len(stages) + len(passes[-1])
            holders = (ports_held.holders.get((a, port)) for a, _ in circuits for port in range(ports))
            trunks = {t.pair: t for t in holders if t and circuits.get(t.pair) == t.width}
            last_used |= {port: moment for trunk in trunks.values() for port in trunk.ports}
            for pair in (pair for pair in circuits if pair not in trunks):
                trunks[pair] = Trunk(*pair, choose(pair[0], circuits[pair]), choose(pair[1], circuits[pair]))
                ports_held.change(*ports_held.changes([trunks[pair]]))
                last_used |= dict.fromkeys(trunks[pair].ports, moment)
            passes[-1].append(tuple(sorted(trunks.values())))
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
                holders[port], before[port], users[port] = trunk, users[port], []
            users[port].append(index)
        result.append({earlier for port, _ in ports for earlier in before[port]})
    return result[len(stages) :]
