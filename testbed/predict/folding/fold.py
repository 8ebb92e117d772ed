"""Folds a job: keeps some ranks, divides the shared links, and rewrites each collective for the ranks that are left."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import zip_longest
from typing import Any

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.emulator.graph.hop_arrays import HopBytes
from stepwire.testbed.predict.folding.collectives import (
    FoldedPhase,
    Pair,
    Phase,
    hop_bytes_of,
    narrowest_window,
    phases_of,
)
from stepwire.testbed.predict.folding.events import folded_effects
from stepwire.testbed.predict.folding.idle_time import IdleTime, IdleTimes
from stepwire.testbed.predict.folding.kept_ranks import KeptRanks
from stepwire.testbed.predict.folding.subfabric import Subfabric
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.folding import Fold
from stepwire.testbed.scenario.messages.loads import Loads, RoundLoad, total_bytes
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.algorithms.exchange import Exchange, ExchangePhase
from stepwire.workloads.plan.grid import Grid
from stepwire.workloads.plan.schedule import Method, Rounds
from stepwire.workloads.plan.tasks import Collective, Compute, FoldedWait, Groups, Plan, Task, changed

_MESSAGES = 10_000  # in an iteration: the collectives that lose ranks take as many steps as this allows
_MOST_STEPS = 16
_LEAST_STEPS = 2
_LARGEST_SERVER = 256
Group = tuple[int, ...]


class FoldBuilder:
    def __init__(self, fabric: Fabric, plan: Plan, kept: KeptRanks, spread: bool, simulate: bool) -> None:
        """With `simulate`, a collective that has no closed form is timed by the flow model, and not by alpha-beta."""
        self._whole = fabric
        self._plan = plan
        self._kept = kept
        self._spread = spread
        self._simulate = simulate
        self._loads = Loads(fabric, kept.ranks, spread)
        self._idle_times = IdleTimes(fabric)
        self._groups = cache(self._find_groups)
        self._folded_groups = cache(self._fold_groups)
        self._phases = {
            (task.pattern, task.size_bytes): {g: phases_of(task, g, fabric, kept) for g in self._groups(task.groups)}
            for task, _ in plan.distinct_collectives
        }
        self._estimated_s, self._excess_s, self._shortened_s = (defaultdict[Groups, float](float) for _ in range(3))

    def _find_groups(self, groups: Groups) -> dict[Group, Group]:
        """Each whole group that has kept ranks, and those ranks."""
        firsts = {groups.place[rank][0][0]: groups.place[rank][0] for rank in self._kept.ranks if rank in groups.place}
        return {group: tuple(rank for rank in group if rank in self._kept.number) for group in firsts.values()}

    def _fold_groups(self, groups: Groups) -> Groups:
        return Groups(tuple(tuple(map(self._kept.number.__getitem__, kept)) for kept in self._groups(groups).values()))

    def _is_intact(self, task: Collective) -> bool:
        return all(len(group) == len(kept) for group, kept in self._groups(task.groups).items())

    @cached_property
    def _steps(self) -> int:
        in_one_step = sum(
            count * len(phase.pair_bytes)
            for task, count in self._plan.distinct_collectives
            if not self._is_intact(task)
            for phases in self._phases[task.pattern, task.size_bytes].values()
            for phase in phases
        )
        return max(min(_MESSAGES // max(in_one_step, 1), _MOST_STEPS), _LEAST_STEPS)

    def _carried(self) -> tuple[HopBytes, HopBytes, dict[str, float]]:
        """The bytes on each hop in the whole job and from the kept ranks, and the whole job's on each tier."""
        kept: defaultdict[int, float] = defaultdict(float)
        rounds: defaultdict[object, list[tuple[Rounds, RoundLoad]]] = defaultdict(list)
        for task, count in self._plan.distinct_collectives:
            listed = (each for alike in self._loads.of(task) for each in alike)
            rounds[task.pattern] += [(replace(each, count=count * each.count), load) for each, load in listed]
            phases = [phase for each in self._phases[task.pattern, task.size_bytes].values() for phase in each]
            for hop, size in hop_bytes_of(phases, self._whole.without_ecmp.route).items():
                kept[hop] += count * size
        routed = {pattern: total_bytes(each) for pattern, each in rounds.items()}
        copied = HopBytes.total(each.times(1 / self._loads.routed_share[key]) for key, each in routed.items())
        if self._spread:
            copied = copied.times(self._loads.bundles.widths(copied.hops))
        tiers = {tier: float(each.sizes.sum()) for tier, each in copied.by_tier(self._whole.arrays).items()}
        return HopBytes.total(routed.values()), HopBytes.of(kept), tiers

    def _busiest_s(self, hop_bytes: HopBytes) -> dict[str, float]:
        """Among each tier's shared links."""
        arrays = self._whole.arrays
        return {
            tier: each.longest_s(arrays) for tier, each in hop_bytes.among(arrays.is_shared).by_tier(arrays).items()
        }

    def fold(self, effects: Sequence[Effect]) -> Fold:
        """The busiest shared link of each tier takes as long for an iteration's bytes as it does in the whole job."""
        whole_bytes, kept_bytes, tier_bytes = self._carried()
        whole_s = self._busiest_s(whole_bytes)
        kept_s = self._busiest_s(kept_bytes)
        shares = {tier: kept_s[tier] / time_s for tier, time_s in whole_s.items() if kept_s.get(tier)}
        pairs = {
            pair
            for by_group in self._phases.values()
            for phases in by_group.values()
            for phase in phases
            for pair in phase.pair_bytes
        }
        part = Subfabric(self._whole, self._kept, pairs | {e.flow for e in effects if e.flow}, self._loads.bundles)
        fabric = part.build(shares)
        number = self._kept.number
        fields = {
            (task.pattern, task.size_bytes): self._fields(task, count, fabric, part.node_number)
            for task, count in self._plan.distinct_collectives
        }

        def folded(task: Task) -> Task:
            own = {} if isinstance(task, Compute) else fields[task.pattern, task.size_bytes]
            return changed(task, groups=self._folded_groups(task.groups), **own)

        jobs = (job._replace(ranks=tuple(number[r] for r in job.ranks if r in number)) for job in self._plan.jobs)
        moved, event_doubts = folded_effects(effects, self._whole, part, self._loads, shares)
        bundled = {
            self._whole.links[link].tier
            for link in {hop >> 1 for hop in kept_bytes.hops.tolist()}
            if self._loads.bundles.width(link) > 1
        }
        return Fold(
            fabric=fabric,
            plan=replace(self._plan, ranks=fabric.gpus, tasks=tuple(map(folded, self._plan.tasks)), jobs=tuple(jobs)),
            effects=tuple(moved),
            ranks=self._kept.ranks,
            loads=self._loads,
            link_shares=shares,
            tier_bytes=tier_bytes,
            hop_bytes=None if self._spread or self._loads.sampled or fabric.switches else whole_bytes,
            event_doubts=event_doubts,
            hashed_s={tier: time_s for tier, time_s in whole_s.items() if tier in bundled and not self._spread},
            waits_only=sorted({f"{task.parallelism} {task.op}".strip() for task in self._without_messages()}),
            may_be_held_back=any(self._may_hold_back(task) for task, _ in self._plan.distinct_collectives),
            sampled=self._loads.sampled,
            estimated_s=self._on_the_busiest_rank(self._estimated_s),
            shortened_s=self._on_the_busiest_rank(self._shortened_s),
            excess_s=self._on_the_busiest_rank(self._excess_s),
        )

    def _without_messages(self) -> Iterator[Collective]:
        for task, _ in self._plan.distinct_collectives:
            phases = [phase for each in self._phases[task.pattern, task.size_bytes].values() for phase in each]
            if phases and not any(phase.pair_bytes for phase in phases):
                yield task

    def _on_the_busiest_rank(self, times_s: Mapping[Groups, float]) -> float:
        return max(sum(s for groups, s in times_s.items() if rank in groups.place) for rank in self._kept.ranks)

    def _idle_time(self, task: Collective) -> IdleTime:
        alike = [each for each in self._loads.of(task) if each]
        idle = max((self._idle_times.of(task.op, each) for each in alike), default=IdleTime(0.0, 0.0))
        if self._simulate and idle.estimated_s and not self._whole.switches and not self._is_intact(task):
            alone = Plan(self._whole.gpus, (changed(task, after=(), wait_s=0.0, job=0),))
            return IdleTime(Solvers.of(self._whole, None, range(1)).simulate(alone).time_s, idle.sending_s)
        if len(alike) < 2:
            return idle
        together_s = total_bytes(both for each in alike for both in each).longest_s(self._whole.arrays)
        added_s = max(together_s - idle.sending_s, 0.0)
        return IdleTime(idle.time_s + added_s, idle.sending_s + added_s, idle.estimated_s, idle.limited_s)

    def _fields(self, task: Collective, count: int, fabric: Fabric, node: Mapping[int, int]) -> dict[str, Any]:
        """What changes in a collective, apart from its groups. It occurs `count` times."""
        by_group = self._phases[task.pattern, task.size_bytes]
        idle = self._idle_time(task)
        timed = []
        for side_by_side in zip_longest(*by_group.values(), fillvalue=Phase({}, 1)):
            pair_bytes: dict[Pair, float] = defaultdict(float)
            for (src, dst), size in (each for phase in side_by_side for each in phase.pair_bytes.items()):
                pair_bytes[node[src], node[dst]] += size
            timed.append(
                (FoldedPhase(fabric, pair_bytes), min(max(phase.steps for phase in side_by_side), self._steps))
            )
        sending_s = sum(phase.sending_s for phase, _ in timed)
        if self._is_intact(task):
            self._excess_s[task.groups] += count * max(sending_s - idle.sending_s, 0.0)
            added_s = 0.0 if is_native(task) else _beyond(idle.sending_s, max(sending_s, idle.limited_s))
            return self._renumbered(task, node) | {"wait_s": task.wait_s + added_s, "folded": FoldedWait(added_s)}
        share = min(min(idle.sending_s, idle.time_s) / sending_s, 1.0) if sending_s else 1.0
        window, time_s = narrowest_window(timed, share, idle.time_s)
        self._excess_s[task.groups] += count * max(time_s - idle.time_s, 0.0)
        group = next(iter(by_group))
        if self._leaves_a_server(group):
            self._estimated_s[task.groups] += count * self._uncertain_s(task, group, idle)
            self._shortened_s[task.groups] += count * idle.time_s
        methods = {}
        for phases, kept in zip(by_group.values(), self._groups(task.groups).values(), strict=True):
            position = {rank: place for place, rank in enumerate(kept)}
            scale = share / task.size_bytes
            exchange = [
                ExchangePhase(
                    {(position[src], position[dst]): size * scale for (src, dst), size in phase.pair_bytes.items()},
                    steps,
                    min(window, steps),
                )
                for phase, (_, steps) in zip(phases, timed, strict=False)
            ]
            methods[node[kept[0]]] = Method(Exchange(tuple(exchange)).algorithm(task.op), Grid())
        parts = max(method.algorithm.parts for method in methods.values())
        added_s = _beyond(idle.time_s, time_s)
        unsent_s = min(max(idle.sending_s - share * sending_s, 0.0), added_s)
        windows_s = min(max(idle.limited_s - idle.sending_s, 0.0), added_s - unsent_s)
        return {
            "methods": methods,
            "switches": None,
            "limit": None if self._may_hold_back(task) else task.limit,  # the wait stands for it
            "parts": parts,
            "wait_s": task.wait_s + added_s,
            "folded": FoldedWait(unsent_s, windows_s, added_s - unsent_s - windows_s),
        }

    def _may_hold_back(self, task: Collective) -> bool:
        """Whether a connection's limit could slow it, even with a link to itself."""
        if task.limit is None:
            return False
        prices = (self._idle_times.price(load) for alike in self._loads.of(task) for _, load in alike)
        in_a_round_trip = max((price.round_trip_s for price in prices), default=0.0) * self._fastest_nic_bps / 8
        return task.limit.is_tcps_own or task.limit.window_bytes / task.calls < in_a_round_trip

    @cached_property
    def _fastest_nic_bps(self) -> float:
        arrays = self._whole.arrays
        ports = arrays.leaves_server & ~arrays.have(LinkRole.PCIE)
        own = arrays.have(LinkRole.NIC) | (arrays.start < self._whole.gpus)
        return float(arrays.rate_bps[ports & own].max(initial=0.0))

    def _uncertain_s(self, task: Collective, group: Group, idle: IdleTime) -> float:
        if self._whole.switches:  # paths over circuits are known only once they are booked
            return idle.time_s - idle.sending_s
        if task.algorithm != "direct":
            return idle.estimated_s
        # Skipping the peers in its own server puts each rank out of step, so some pick the same receiver.
        near = sum(1 for rank in group[1:_LARGEST_SERVER] if not self._leaves_a_server((group[0], rank)))
        return idle.estimated_s + idle.time_s * near / len(group)

    def _leaves_a_server(self, group: Group) -> bool:
        route = self._whole.route(min(group), max(group))
        return any(self._whole.links[hop >> 1].role is not LinkRole.SCALE_UP for hop in route)

    def _renumbered(self, task: Collective, node: Mapping[int, int]) -> dict[str, Any]:
        firsts = [group[0] for group in self._groups(task.groups)]
        methods = task.methods and {node[first]: task.methods[first] for first in firsts if first in task.methods}
        listed = task.switches or {}
        switches = {node[first]: tuple(node[each] for each in listed[first]) for first in firsts if first in listed}
        return {"methods": methods, "switches": switches or None}


def _beyond(whole_s: float, folded_s: float) -> float:
    """A difference that is only rounding is no wait."""
    return whole_s - folded_s if whole_s > folded_s * (1 + 1e-6) else 0.0
