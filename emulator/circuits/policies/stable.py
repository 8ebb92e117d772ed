"""`stable`: stable matching, after "Scheduling Opportunistic Links in Two-Tiered Reconfigurable Datacenters".

That paper (arXiv 2010.07920) sends the heaviest waiting packets whose ports are free. Here every message weighs 1,
shared among its bytes, so the shortest goes first. One that has started is not interrupted.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf

from stepwire.emulator.circuits.matchings import Loads, fill, ports_needed
from stepwire.emulator.circuits.policy import Circuits, Demand, Phased


@dataclass(frozen=True, eq=False)
class Transfer:
    """Traffic that takes all the ports of its GPUs."""

    phase: int
    round: int
    circuits: Circuits
    gpus: frozenset[int]
    time_s: float


def stable_matching(waiting: Iterable[Transfer], busy: Collection[int]) -> Iterator[Transfer]:
    """Those that start now. `waiting` has the oldest first, which wins a tie."""
    taken = set(busy)
    for transfer in sorted(waiting, key=lambda each: each.time_s):
        if taken.isdisjoint(transfer.gpus):
            taken |= transfer.gpus
            yield transfer


class _Replay:
    """Plays the plan on ideal links, seeing each round only once it could start."""

    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._waits = demand.waits()
        self._now_s = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._waiting: dict[Transfer, None] = {}
        self._busy_s: dict[int, float] = {}
        self._packets_free_s: defaultdict[int, float] = defaultdict(float)
        self._up: dict[int, Circuits] = {}
        self._starts_s = [wait.start_s for wait in self._waits]
        self._unmet = [len(wait.after) for wait in self._waits]
        self._unfinished = [0] * len(demand.phases)
        self._followers: defaultdict[int, list[int]] = defaultdict(list)
        for phase, wait in enumerate(self._waits):
            for earlier in wait.after:
                self._followers[earlier].append(phase)
            if not wait.after:
                self._at(wait.start_s, partial(self._begin, phase, 0))

    def _at(self, time_s: float, action: Callable[[], None]) -> None:
        heappush(self._events, (time_s, next(self._order), action))

    def _transfer(self, phase: int, number: int, loads: Loads) -> Transfer:
        circuits = fill(loads, self._demand.ports)
        gpus = frozenset(gpu for pair in loads for gpu in pair)
        time_s = max(8 * loads[pair] / (width * self._demand.port_bps) for pair, width in circuits.items())
        return Transfer(phase, number, circuits, gpus, time_s)

    def _dark_s(self, transfer: Transfer) -> float:
        return 0.0 if all(self._up.get(gpu) == transfer.circuits for gpu in transfer.gpus) else self._demand.dark_s

    def _impact_s(self, new: Transfer) -> float:
        """What it would add to the sum of all completion times: its own, and the delay of each longer one."""
        rivals = [each for each in self._waiting if each.gpus & new.gpus]
        dark_s = 0.0 if any(each.circuits == new.circuits for each in rivals) else self._dark_s(new)
        busy_s = max(self._busy_s.get(gpu, self._now_s) for gpu in new.gpus) - self._now_s
        return busy_s + dark_s + new.time_s + sum(min(each.time_s, new.time_s) for each in rivals)

    def _by_packet_s(self, loads: Loads) -> float:
        """When it would end on the packet network."""
        if (packet := self._demand.packet) is None:
            return inf
        free_s = max(self._now_s, *(self._packets_free_s[gpu] for pair in loads for gpu in pair))
        return free_s + max(8 * size * packet.hops(*pair) for pair, size in loads.items()) / packet.rate_bps

    def _begin(self, phase: int, number: int) -> None:
        rounds = self._demand.phases[phase].rounds
        while number < len(rounds) and not rounds[number].bytes:
            number += 1
        if number == len(rounds):
            self._end(phase)
            return
        each = rounds[number]
        parts: list[Loads] = [each.bytes] if each.together else [{pair: size} for pair, size in each.bytes.items()]
        self._unfinished[phase] = len(parts)
        for loads in parts:
            transfer = self._transfer(phase, number, loads)
            end_s = self._by_packet_s(loads)
            if end_s - self._now_s <= self._impact_s(transfer) or (
                end_s < inf and ports_needed(loads) > self._demand.ports
            ):
                self._packets_free_s |= dict.fromkeys(transfer.gpus, end_s)
                self._at(end_s, partial(self._arrive, transfer))
            else:
                self._waiting[transfer] = None

    def _arrive(self, transfer: Transfer) -> None:
        self._unfinished[transfer.phase] -= 1
        if not self._unfinished[transfer.phase]:
            self._begin(transfer.phase, transfer.round + 1)

    def _end(self, phase: int) -> None:
        for later in self._followers[phase]:
            self._starts_s[later] = max(self._starts_s[later], self._now_s + self._waits[later].after[phase])
            self._unmet[later] -= 1
            if not self._unmet[later]:
                self._at(self._starts_s[later], partial(self._begin, later, 0))

    def started(self) -> Iterator[Transfer]:
        while self._events:
            self._now_s, _, action = heappop(self._events)
            action()
            if self._events and self._events[0][0] <= self._now_s:
                continue
            self._busy_s = {gpu: end_s for gpu, end_s in self._busy_s.items() if end_s > self._now_s}
            for transfer in list(stable_matching(self._waiting, self._busy_s)):
                del self._waiting[transfer]
                end_s = self._now_s + self._dark_s(transfer) + transfer.time_s
                self._busy_s |= dict.fromkeys(transfer.gpus, end_s)
                self._up |= dict.fromkeys(transfer.gpus, transfer.circuits)
                self._at(end_s, partial(self._arrive, transfer))
                yield transfer


def stable(demand: Demand) -> Phased:
    stages: list[list[Circuits]] = [[] for _ in demand.phases]
    rounds = [list[int]() for _ in demand.phases]
    order: list[tuple[int, int]] = []
    for transfer in _Replay(demand).started():
        order.append((transfer.phase, len(stages[transfer.phase])))
        stages[transfer.phase].append(transfer.circuits)
        rounds[transfer.phase].append(transfer.round)
    return Phased(stages, rounds=rounds, order=order)
