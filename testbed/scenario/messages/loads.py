"""The load that each of the whole job's collectives puts on the links."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.emulator.graph.hop_arrays import Floats, HopBytes, Indices
from stepwire.testbed.scenario.messages.round_messages import RoundMessages, RoutedRounds
from stepwire.workloads.actions.expansion import rounds_by_group
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective

_MAX_ROUTES = 1_000_000  # for one collective; beyond this its rounds or its peers are sampled
_LEAST_SAMPLES = 16
Group = tuple[int, ...]


class Bundles:
    """How many equal-cost links each link of a first route stands for. A link's `a` is its end nearer the GPUs."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric

    @cached_property
    def _above(self) -> dict[int, Counter[int]]:
        """For each switch, its links to each higher switch."""
        above: dict[int, Counter[int]] = defaultdict(Counter)
        for link in self._fabric.links:
            if link.role in (LinkRole.UPLINK, LinkRole.GATEWAY, LinkRole.LONG_HAUL):
                above[link.a][link.b] += 1
        return above

    @cached_property
    def _below(self) -> dict[int, int]:
        return {link.b: link.a for link in self._fabric.links if link.role is LinkRole.UPLINK}

    def _equal_switches(self, node: int) -> int:
        if node not in self._below:
            return 1
        return self._equal_switches(self._below[node]) * len(self._above[self._below[node]])

    def width(self, index: int) -> int:
        link = self._fabric.links[index]
        if link.role is LinkRole.LONG_HAUL:
            return self._above[link.a][link.b]
        if link.role in (LinkRole.UPLINK, LinkRole.GATEWAY):
            return self._equal_switches(link.a) * self._above[link.a].total()
        return 1

    def widths(self, hops: Indices) -> Floats:
        widths = np.ones(len(hops))
        shared = self._fabric.arrays.is_shared[hops] | self._fabric.arrays.have(LinkRole.GATEWAY)[hops]
        widths[shared] = [self.width(hop >> 1) for hop in hops[shared].tolist()]
        return widths


@dataclass(frozen=True, eq=False)
class RoundLoad:
    """One round, for each byte of its size."""

    hop_bytes: HopBytes  # from all the groups that were routed
    messages: RoundMessages
    routes: Indices  # of those messages in the first group


class Loads:
    def __init__(self, fabric: Fabric, kept: Iterable[int], spread: bool) -> None:
        """With `spread`, traffic is divided evenly among equal-cost routes, and is not hashed."""
        self._fabric = fabric
        self._kept = list(kept)
        self._spread = spread
        self.bundles = Bundles(fabric)
        self._routed = RoutedRounds.of(fabric)
        self._known: dict[object, dict[int, list[RoundLoad]]] = {}
        self.routed_share: dict[object, float] = {}  # of each pattern's groups
        self.sampled = False

    def is_shared(self, link: int) -> bool:
        """Whether a link has no GPU at either end."""
        return min(self._fabric.links[link].a, self._fabric.links[link].b) >= self._fabric.gpus

    def of(self, task: Collective) -> list[list[tuple[Rounds, RoundLoad]]]:
        """For each set of groups that behave identically, their rounds and the loads."""
        by_group = rounds_by_group(task)
        if task.pattern not in self._known:
            self._known[task.pattern] = self._route(task, by_group)
        return [list(zip(by_group[first], loads, strict=True)) for first, loads in self._known[task.pattern].items()]

    def _route(self, task: Collective, by_group: Sequence[list[Rounds]]) -> dict[int, list[RoundLoad]]:
        """Groups without a kept rank matter only if they share links with those that have one."""
        members = task.groups.members
        place = task.groups.place
        with_kept = {place[rank][0][0] for rank in self._kept if rank in place}
        chosen = [number for number, group in enumerate(members) if group[0] in with_kept]
        found = self._loads(task, by_group, chosen)
        distinct = {load for loads in found.values() for load in loads}
        is_shared = self._fabric.arrays.is_shared
        if len(chosen) < len(members) and any(is_shared[load.hop_bytes.hops].any() for load in distinct):
            chosen = list(range(len(members)))
            found = self._loads(task, by_group, chosen)
        self.routed_share[task.pattern] = len(chosen) / len(members)
        return found

    def _loads(
        self, task: Collective, by_group: Sequence[list[Rounds]], chosen: list[int]
    ) -> dict[int, list[RoundLoad]]:
        alike: dict[int, list[int]] = defaultdict(list)
        for number in chosen:
            alike[id(by_group[number])].append(number)
        return {
            numbers[0]: self._alike([task.nodes(task.groups.members[n]) for n in numbers], by_group[numbers[0]])
            for numbers in alike.values()
        }

    def _alike(self, groups: list[Group], each: list[Rounds]) -> list[RoundLoad]:
        distinct = list({(rounds.peers, rounds.shares): rounds for rounds in each}.values())
        routes = len(groups) * len(groups[0]) * sum(len(list(rounds.peers(0))) for rounds in distinct)
        every = ceil(routes / _MAX_ROUTES)
        step = max(min(every, len(distinct) // _LEAST_SAMPLES), 1)
        self.sampled |= step > 1
        loads: dict[object, RoundLoad] = {}
        for first in range(0, len(distinct), step):
            some = distinct[first : first + step]
            load = self._round(groups, some[len(some) // 2], every if step == 1 else 1)
            loads |= {(rounds.peers, rounds.shares): load for rounds in some}
        return [loads[rounds.peers, rounds.shares] for rounds in each]

    def _round(self, groups: list[Group], rounds: Rounds, every: int) -> RoundLoad:
        peers = len(list(rounds.peers(0)))
        every = min(every, peers // _LEAST_SAMPLES) if rounds.rotates else 1
        self.sampled |= every > 1
        spread = self._spread or every > 1
        messages = self._routed.messages(rounds, len(groups[0]), max(every, 1))
        routes = self._routed.routes(groups, messages, hashed=not spread)
        hop_bytes = HopBytes.along(routes, np.tile(messages.shares, len(groups)))
        if spread:
            hop_bytes = hop_bytes.times(1 / self.bundles.widths(hop_bytes.hops))
        return RoundLoad(hop_bytes, messages, routes[: len(messages.shares)])


def total_bytes(each: Iterable[tuple[Rounds, RoundLoad]]) -> HopBytes:
    """What each hop carries in all these rounds."""
    sizes: defaultdict[RoundLoad, float] = defaultdict(float)
    for rounds, load in each:
        sizes[load] += rounds.count * rounds.size
    return HopBytes.total(load.hop_bytes.times(size) for load, size in sizes.items())
