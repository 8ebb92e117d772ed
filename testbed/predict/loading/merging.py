"""Keeps the answer where a pass's like collectives are sent as one.

A merged call has its parts' bytes, but crosses each link's delay fewer times. It waits for the difference. Its bytes
also meet other traffic at other moments, and a rank that ends one part early cannot go on to the next. Only a
simulation can judge those two.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import HopBytes
from stepwire.testbed.predict.folding.idle_time import IdleTimes
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.scenario.budgets import QUICK_MESSAGES
from stepwire.testbed.scenario.building.algorithm_choice import AlgorithmChooser
from stepwire.testbed.scenario.messages.loads import Loads, RoundLoad
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.actions.expansion import count_messages
from stepwire.workloads.plan.tasks import Collective, Groups, Plan, Task, changed

MERGING_LIMIT = 0.009  # on the change in an iteration
_NEGLIGIBLE = 0.002  # of the compute
_LAYER_PARALLELISM = ("tp", "cp", "ep")


def unmerged_messages(plan: Plan) -> int:
    """About how many messages the plan would have without merging."""
    calls: Counter[object] = Counter()
    for task in plan.collectives:
        calls[task.pattern, task.size_bytes] += task.calls
    distinct = (task for task, _ in plan.distinct_collectives)
    return sum(calls[task.pattern, task.size_bytes] * count_messages(Plan(plan.ranks, (task,))) for task in distinct)


class _MergedCalls:
    def __init__(self, fabric: Fabric, chooser: AlgorithmChooser) -> None:
        self._fabric = fabric
        self._chooser = chooser
        self._farthest: dict[Groups, Groups] = {}
        self._loads: dict[Groups, Loads] = {}
        self._idle_times = IdleTimes(fabric)
        self._fields: dict[object, dict[str, float]] = {}

    def paying(self, given: Plan, fitted: Plan) -> Plan:
        """The fitted plan, in which each merged call takes as long on an idle fabric as its parts would."""
        return replace(fitted, tasks=tuple(map(self._task, given.tasks, fitted.tasks)))

    def _task(self, given: Task, fitted: Task) -> Task:
        if not (isinstance(given, Collective) and isinstance(fitted, Collective) and given.calls > 1):
            return fitted
        key = given.groups, given.op, given.size_bytes, given.calls, given.algorithm
        if key not in self._fields:
            whole = changed(given, groups=self._farthest_group(given.groups), after=())
            part = changed(whole, size_bytes=given.size_bytes // given.calls, calls=1)
            added_s = max(given.calls * self._idle_s(part) - self._idle_s(whole), -fitted.wait_s)
            lead_s = given.calls * self._lead_s(part)
            self._fields[key] = {"wait_s": fitted.wait_s + added_s, "merging_s": added_s, "lead_s": lead_s}
        return changed(fitted, **self._fields[key])

    def _farthest_group(self, groups: Groups) -> Groups:
        def delay_s(group: tuple[int, ...]) -> float:
            route = self._fabric.without_ecmp.route(min(group), max(group))
            return sum(self._fabric.properties(hop).delay_s for hop in route)

        if groups not in self._farthest:
            group = max(groups.members, key=delay_s)
            own = Groups((group,))
            self._farthest[groups] = own
            self._loads[own] = Loads(self._fabric, group, spread=False)
        return self._farthest[groups]

    def _idle_s(self, task: Collective) -> float:
        fitted = self._chooser.made_for_its_groups(task)
        (rounds,) = self._loads[task.groups].of(fitted)
        return fitted.wait_s + self._idle_times.of(task.op, rounds).time_s

    def _lead_s(self, task: Collective) -> float:
        """How much sooner a step's first sender can be done than its last, as where ranks share a NIC."""
        if task.op == "all_to_all":  # every rank waits for every other
            return 0.0
        (each,) = self._loads[task.groups].of(self._chooser.made_for_its_groups(task))
        return max((rounds.size * self._spread_s(load) for rounds, load in each if load.routes.size), default=0.0)

    def _spread_s(self, load: RoundLoad) -> float:
        """For each byte of the round: the busiest link's time, less that of the fastest sender alone."""
        arrays = self._fabric.arrays
        senders = load.messages.senders
        own = (senders == sender for sender in np.unique(senders))
        alone = (HopBytes.along(load.routes[rows], load.messages.shares[rows]) for rows in own)
        return max(load.hop_bytes.longest_s(arrays) - min(each.longest_s(arrays) for each in alone), 0.0)


def with_merged_waits(fabric: Fabric, chooser: AlgorithmChooser, given: Plan, fitted: Plan) -> Plan:
    return _MergedCalls(fabric, chooser).paying(given, fitted)


def contended_s(plan: Plan, fabric: Fabric, alpha_beta: AlphaBeta) -> float:
    """For how long merged calls and the traffic beside them could be on the same links, on each tier's mean link."""
    inside = [task for task in plan.collectives if task.parallelism in _LAYER_PARALLELISM]
    beside = [task for task in plan.collectives if task.parallelism not in _LAYER_PARALLELISM]
    inside_bytes = alpha_beta.tier_bytes(Plan(plan.ranks, tuple(inside)))
    beside_bytes = alpha_beta.tier_bytes(Plan(plan.ranks, tuple(beside)))
    capacity_bps: dict[str, float] = defaultdict(float)
    for link in fabric.links:
        capacity_bps[link.tier] += 2 * link.properties.rate_bps
    return sum(8 * min(size, beside_bytes[tier]) / capacity_bps[tier] for tier, size in inside_bytes.items())


def _longest_total_s(plan: Plan, time_s: Callable[[Collective], float]) -> float:
    by_first_rank: dict[int, float] = defaultdict(float)
    for task in plan.collectives:
        by_first_rank[min(task.groups.members[0])] += time_s(task)
    return max(by_first_rank.values(), default=0.0)


def added_waits_s(plan: Plan) -> float:
    """What the merged calls wait for the delays that they skip, on the ranks that wait longest."""
    return _longest_total_s(plan, lambda task: task.merging_s)


def lost_leads_s(plan: Plan) -> float:
    """About the most that ranks could gain by going on from separate calls before the rest of their group."""
    return _longest_total_s(plan, lambda task: task.lead_s)


def may_differ(plan: Plan, fabric: Fabric, has_events: bool) -> bool:
    """Merging is exact, and is cheap to trust, where the merged calls have equal links to themselves."""
    if has_events or plan.jobs or count_messages(plan) > QUICK_MESSAGES:
        return True
    exposed_s = max(contended_s(plan, fabric, AlphaBeta(Paths(fabric))), added_waits_s(plan), lost_leads_s(plan))
    return exposed_s > _NEGLIGIBLE * plan.compute_time_s()
