"""The alpha-beta model: closed forms for each collective, added along the plan's critical path.

A round costs alpha, its longest path's delay, plus its bytes times beta, the time for a byte on a path's slowest
link. Messages that leave a rank by one port add up. Links shared between *different* senders are not seen, except
for those between sites: that is the flow model's job, and `has_contention` says where it is needed.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np

from stepwire.emulator.graph.hop_arrays import Floats, Indices
from stepwire.progress import report
from stepwire.testbed.predict.solvers.round_prices import Group, RoundPrice, RoundPrices
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.actions.expansion import rounds_by_group, rounds_of
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Compute, Groups, Op, Plan, Task

_REPORT_EVERY = 1024  # tasks


RoundCost = Callable[[Rounds, RoundPrice], float]
PricedRounds = list[tuple[Rounds, list[RoundPrice]]]  # a round has several prices where circuits serve it in parts
Finish = Callable[[float, PricedRounds, RoundCost], float]


def round_trips(rounds: Rounds, price: RoundPrice) -> int:
    """How often the busiest connection must wait for its window to reopen."""
    return rounds.limit.round_trips(rounds.count * rounds.size * price.connection_share) if rounds.limit else 0


def window_time_s(rounds: Rounds, price: RoundPrice) -> float:
    """A connection sends one window in each round trip, and then what is left."""
    waits = round_trips(rounds, price)
    if not (rounds.limit and waits):
        return 0.0
    left_bytes = rounds.count * rounds.size - waits * rounds.limit.window_bytes / price.connection_share
    return price.alpha_s + waits * price.round_trip_s + left_bytes * _beta_s(rounds, price)


def window_overlap_s(op: Op, rounds: Rounds, price: RoundPrice) -> float:
    """What formulas take to be hidden, where a window and a link each hold back traffic that goes both ways.

    Credits and ACKs then queue behind data, so the true time lies between the larger of the two limits and their sum.
    """
    if op in ("send", "broadcast"):
        return 0.0
    waiting_s = round_trips(rounds, price) * price.round_trip_s
    sending_s = rounds.count * rounds.size * price.beta_s
    return min(waiting_s, sending_s) if 2 * waiting_s > sending_s else 0.0


def _beta_s(rounds: Rounds, price: RoundPrice) -> float:
    return max(price.beta_s, 8 * price.connection_share / rounds.limit.rate_bps) if rounds.limit else price.beta_s


def rounds_time_s(rounds: Rounds, price: RoundPrice) -> float:
    """With a window of one and a depth of one, this is the textbook `count × (alpha + size × beta)`."""
    send_s = rounds.size * _beta_s(rounds, price)
    trip_s = price.alpha_s + send_s / rounds.lanes
    link_bound_s = price.alpha_s + rounds.count * send_s
    behind_s = ((rounds.count - 1) % rounds.window + 1 - 1 / rounds.lanes) * send_s
    steps_bound_s = ceil(rounds.count / rounds.window) * trip_s + behind_s
    fill_s = ((rounds.fill_delays or rounds.depth) - 1) * price.alpha_s
    fill_s += ((rounds.fill_rounds or rounds.depth) - 1) * send_s
    return max(link_bound_s, steps_bound_s, window_time_s(rounds, price)) + fill_s


def pipelined_s(priced: PricedRounds, cost: RoundCost) -> float:
    """The time of pipelined rounds. Each occupies its port, and then its level, only while its bytes are being sent."""
    sent_s: dict[str, float] = defaultdict(float)
    free_s: dict[str | int, float] = defaultdict(float)
    ends_s: list[float] = []
    for rounds, (price, *_) in priced:
        assert rounds.turn
        after, port, level = rounds.turn
        start_s = max(sent_s[port], 0.0 if after is None else ends_s[after])
        sent_s[port] = start_s
        for resource, beta_s in ((port, price.port_beta_s), (level, price.beta_s)):
            start_s = max(start_s, free_s[resource])
            free_s[resource] = start_s + cost(rounds, RoundPrice(0, beta_s, 0)) - cost(rounds, RoundPrice(0, 0, 0))
        ends_s.append(start_s + cost(rounds, price))
    return max(ends_s)


def computed_s(task: Task) -> float:
    return task.duration_s if isinstance(task, Compute) else 0.0


def declared_s(task: Task) -> float:
    """The time that a rank spends on a task apart from its messages."""
    return task.duration_s if isinstance(task, Compute) else task.wait_s


def is_pipelined(priced: PricedRounds) -> bool:
    return bool(priced) and priced[0][0].turn is not None


def _selector(indices: Indices) -> Indices | slice:
    """A slice where the indices are consecutive, since that is several times faster."""
    consecutive = len(indices) and bool((np.diff(indices) == 1).all())
    return slice(int(indices[0]), int(indices[-1]) + 1) if consecutive else indices


def _members(groups: Groups) -> tuple[Indices | slice, Indices, Indices]:
    """All the groups' ranks in one row, where each group starts in it, and the group at each place."""
    sizes = np.array([len(group) for group in groups.members])
    return _selector(np.array(list(groups.place))), np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)


def _common(groups: Groups, earlier: Groups) -> tuple[Indices | slice, Indices | slice]:
    """The ranks that are in both, and each one's index among the ranks of `earlier`."""
    both, _, among_earlier = np.intersect1d(list(groups.place), list(earlier.place), return_indices=True)
    return _selector(both), _selector(among_earlier)


class _Kinds(NamedTuple):
    """A collective's groups, by their prices. Those do not depend on the size, so similar tasks share them."""

    task: Collective  # which keeps its pattern unique
    examples: list[Group]
    prices: list[list[RoundPrice]]  # for each example's rounds
    kind_of: Indices  # by group


class AlphaBeta:
    def __init__(self, paths: Paths, share_all: bool = False) -> None:
        self._fabric = paths.fabric
        self._members = cache(_members)
        self._common = cache(_common)
        # Real servers share NICs, and relay for each other.
        self._prices = RoundPrices(paths, share_all or self._fabric.gpu is not None)
        self._kinds: dict[object, _Kinds] = {}

    @property
    def has_contention(self) -> bool:
        """Whether a round priced so far needs longer on some link than its price allows."""
        return self._prices.has_contention

    def time_s(self, plan: Plan, cost: RoundCost = rounds_time_s) -> float:
        return max(self.ends_s(plan, cost))

    def ends_s(self, plan: Plan, cost: RoundCost = rounds_time_s) -> list[float]:
        """When each rank ends its iteration."""
        return self.longest_paths(plan, cost, declared_s)

    def alone_s(self, index: int, task: Collective) -> float:
        """On its slowest group, with nothing else under way and any circuits up."""
        kinds, _ = self.priced_kinds(index, task)
        return max(self._back_to_back(task.wait_s, each, rounds_time_s) for each in kinds)

    def compute_chain_s(self, plan: Plan, own_s: Callable[[Task], float] = declared_s) -> float:
        """The iteration if every message took no time: compute and NCCL's waits, with the bubble that they make."""
        return max(self.longest_paths(plan, lambda *_: 0.0, own_s))

    def dependent_steps(self, plan: Plan) -> int:
        """The most messages and compute tasks that follow one another anywhere in the plan."""

        def steps(rounds: Rounds, price: RoundPrice) -> float:
            own = (ceil(rounds.count / rounds.window) + rounds.depth - 1) * (2 if rounds.handshake else 1)
            if not rounds.limit or rounds.limit.is_tcps_own:
                return own
            is_held_back = rounds.limit.window_bytes * price.beta_s < price.connection_share * price.round_trip_s
            return own + (2 * round_trips(rounds, price) if is_held_back else 0)

        return round(
            max(self.longest_paths(plan, steps, lambda task: 1 if isinstance(task, Compute) or task.wait_s else 0))
        )

    def longest_paths(
        self, plan: Plan, cost: RoundCost, compute_cost: Callable[[Task], float], finish: Finish | None = None
    ) -> list[float]:
        """The critical path to each rank's end.

        A collective starts when its whole group is ready, and ends for all at once.
        """
        awaited = {index for task in plan.tasks for index in task.after}
        task_ends: dict[int, Floats] = {}
        stream_ends: dict[int, Floats] = defaultdict(lambda: np.zeros(plan.ranks))
        durations: dict[object, Floats] = {}
        for index, task in enumerate(plan.tasks):
            if finish or not index % _REPORT_EVERY:
                report("running alpha-beta", index / len(plan.tasks))
            ends = stream_ends[task.stream]
            ranks, firsts, group_of = self._members(task.groups)
            for earlier in task.after:
                both, among_earlier = self._common(task.groups, plan.tasks[earlier].groups)
                ends[both] = np.maximum(ends[both], task_ends[earlier][among_earlier])
            if isinstance(task, Compute):
                own = (
                    np.maximum(ends[ranks], compute_cost(task)) if task.from_start else ends[ranks] + compute_cost(task)
                )
            elif finish:
                ready = np.maximum.reduceat(ends[ranks], firsts) + compute_cost(task)
                each = zip(ready.tolist(), self.priced_rounds(index, task), strict=True)
                own = np.array([finish(*group, cost) for group in each])[group_of]
            else:
                key = (task.pattern, task.size_bytes, task.wait_s)
                if (time_s := durations.get(key)) is None:
                    report("running alpha-beta", index / len(plan.tasks))
                    kinds, kind_of = self.priced_kinds(index, task)
                    time_s = np.array([self._back_to_back(compute_cost(task), each, cost) for each in kinds])[kind_of]
                    durations[key] = time_s
                own = (np.maximum.reduceat(ends[ranks], firsts) + time_s)[group_of]
            ends[ranks] = own
            if index in awaited:
                task_ends[index] = own
        return list(np.max(list(stream_ends.values()), axis=0).tolist())

    @staticmethod
    def _back_to_back(ready: float, priced: PricedRounds, cost: RoundCost) -> float:
        if is_pipelined(priced):
            return ready + pipelined_s(priced, cost)
        return ready + sum(cost(rounds, price) for rounds, prices in priced for price in prices)

    def priced_rounds(self, index: int, task: Collective) -> list[PricedRounds]:
        """Each group's rounds with their prices. Groups that are alike share one list."""
        kinds, kind_of = self.priced_kinds(index, task)
        return list(map(kinds.__getitem__, kind_of.tolist()))

    def priced_kinds(self, index: int, task: Collective) -> tuple[list[PricedRounds], Indices]:
        """The distinct ones among `priced_rounds`, and which of those each group has."""
        if task.pattern not in self._kinds:
            self._kinds[task.pattern] = self._find_kinds(task)
        kinds = self._kinds[task.pattern]
        priced = [
            [(rounds, [price]) for rounds, price in zip(rounds_of(task, group), prices, strict=True)]
            for group, prices in zip(kinds.examples, kinds.prices, strict=True)
        ]
        return priced, kinds.kind_of

    def distinct_groups(self, index: int, task: Collective) -> list[tuple[Group, PricedRounds]]:
        """The first of each set of groups that are alike, with its priced rounds."""
        kinds, kind_of = self.priced_kinds(index, task)
        _, firsts = np.unique(kind_of, return_index=True)
        return [(task.groups.members[first], kinds[kind_of[first]]) for first in sorted(firsts)]

    def tier_bytes(self, plan: Plan) -> dict[str, float]:
        """The total bytes that each tier's links carry in one iteration."""
        carried: dict[str, float] = defaultdict(float)
        for task, count in plan.distinct_collectives:
            kinds, kind_of = self.priced_kinds(0, task)
            for priced, groups in zip(kinds, np.bincount(kind_of).tolist(), strict=True):
                for rounds, prices in priced:
                    for tier, crossings in (each for price in prices for each in price.crossings):
                        carried[tier] += count * groups * crossings * rounds.size * rounds.count
        return carried

    def _find_kinds(self, task: Collective) -> _Kinds:
        members = task.groups.members
        by_group = rounds_by_group(task)
        alike: dict[int, list[int]] = defaultdict(list)
        for number, each in enumerate(by_group):
            alike[id(each)].append(number)
        kinds = _Kinds(task, [], [], np.zeros(len(members), np.intp))
        for numbers in alike.values():
            each = by_group[numbers[0]]
            groups = [task.nodes(members[number]) for number in numbers]
            distinct = {rounds.peers: rounds for rounds in each}
            by_round = [self._prices.of(groups, rounds) for rounds in distinct.values()]
            known: dict[tuple[RoundPrice, ...], int] = {}
            for number, *own in zip(numbers, *by_round, strict=True):
                kind = known.setdefault(tuple(own), len(kinds.examples))
                if kind == len(kinds.examples):
                    price_of = dict(zip(distinct, own, strict=True))
                    kinds.examples.append(members[number])
                    kinds.prices.append([price_of[rounds.peers] for rounds in each])
                kinds.kind_of[number] = kind
        return kinds
