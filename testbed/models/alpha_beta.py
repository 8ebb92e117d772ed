"""The alpha-beta model: closed forms for each collective, added along the plan's critical path.

A round costs alpha, its longest path's delay, plus its bytes times beta, the time for a byte on a path's slowest
link. Messages that leave a rank by one port add up. Links shared between *different* senders are not seen: that
is the flow model's job.
"""

from collections import defaultdict
from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from stepwire.testbed.models.paths import Paths
from stepwire.workloads.algorithms.schedule import Rounds
from stepwire.workloads.plan import Collective, Compute, Groups, Plan
from stepwire.workloads.program import rounds_of

Group = tuple[int, ...]


class Price(NamedTuple):
    """What a round costs on one group's paths."""

    alpha_s: float
    beta_s: float
    store_byte_s: float
    stage: int | None = None  # on circuits, the one that it waits for


RoundCost = Callable[[Rounds, Price], float]
PricedRounds = list[tuple[Rounds, list[Price]]]  # a round has several prices where circuits serve it in parts
Finish = Callable[[float, PricedRounds, RoundCost], float]


def rounds_time_s(rounds: Rounds, price: Price) -> float:
    """With a window of one and a depth of one, this is the textbook `count × (alpha + size × beta)`."""
    send_s = rounds.size * price.beta_s
    trip_s = price.alpha_s + send_s
    link_bound_s = price.alpha_s + rounds.count * send_s
    window_bound_s = ceil(rounds.count / rounds.window) * trip_s + (rounds.count - 1) % rounds.window * send_s
    return max(link_bound_s, window_bound_s) + (rounds.depth - 1) * trip_s


class AlphaBeta:
    def __init__(self, paths: Paths) -> None:
        self._paths, self._fabric = paths, paths.fabric
        self._everyone = tuple(range(self._fabric.gpus))
        self._ports: dict[tuple[int, str], int] = {}  # each GPU's port in each tier
        for hop in self._fabric.hops:
            self._ports.setdefault((self._fabric.ends(hop)[0], self._fabric.links[hop >> 1].tier), hop)
        self._prices: dict[tuple[Groups, str, str], list[list[Price]]] = {}

    def time_s(self, plan: Plan, cost: RoundCost = rounds_time_s) -> float:
        return self.longest_path(plan, cost, lambda task: task.duration_s)

    def dependent_steps(self, plan: Plan) -> int:
        """The most messages and compute tasks that follow one another anywhere in the plan."""

        def steps(rounds: Rounds, _: Price) -> float:
            return (ceil(rounds.count / rounds.window) + rounds.depth - 1) * (2 if rounds.handshake else 1)

        return round(self.longest_path(plan, steps, lambda _: 1))

    def longest_path(
        self, plan: Plan, cost: RoundCost, compute_cost: Callable[[Compute], float], finish: Finish | None = None
    ) -> float:
        """A collective starts when all of its group are ready, and ends for all of them at once."""
        awaited = {index for task in plan.tasks for index in task.after}
        task_ends: dict[int, list[float]] = {}
        stream_ends: dict[int, list[float]] = defaultdict(lambda: [0.0] * plan.ranks)
        for index, task in enumerate(plan.tasks):
            ends = stream_ends[task.stream]
            for earlier in task.after:
                for rank in task.groups.place.keys() & plan.tasks[earlier].groups.place.keys():
                    ends[rank] = max(ends[rank], task_ends[earlier][rank])
            if isinstance(task, Compute):
                duration = compute_cost(task)
                for rank in task.groups.place:
                    ends[rank] += duration
            else:
                for group, priced in zip(task.groups.members, self.priced_rounds(index, task), strict=True):
                    end = (finish or self._back_to_back)(max(ends[rank] for rank in group), priced, cost)
                    for rank in group:
                        ends[rank] = end
            if index in awaited:
                task_ends[index] = ends.copy()
        return max(max(ends) for ends in stream_ends.values())

    @staticmethod
    def _back_to_back(ready: float, priced: PricedRounds, cost: RoundCost) -> float:
        return ready + sum(cost(rounds, price) for rounds, prices in priced for price in prices)

    def priced_rounds(self, index: int, task: Collective) -> list[PricedRounds]:
        """For each group. Who talks to whom does not depend on the size, so tasks share their prices."""
        by_size = {size: rounds_of(task, size) for size in set(map(len, task.groups.members))}
        key = (task.groups, task.op, task.algorithm)
        if key not in self._prices:
            self._prices[key] = [[self._price(g, rounds) for rounds in by_size[len(g)]] for g in task.groups.members]
        return [
            [(rounds, [price]) for rounds, price in zip(by_size[len(group)], prices, strict=True)]
            for group, prices in zip(task.groups.members, self._prices[key], strict=True)
        ]

    def _price(self, group: Group, rounds: Rounds) -> Price:
        repeats = rounds.rotates and len(group) == len(self._everyone) and group == self._everyone
        alpha_s = beta_s = store_byte_s = 0.0
        for position in range(self._fabric.period if repeats else len(group)):
            src = group[position]
            ports: dict[int, float] = defaultdict(float)
            for peer in rounds.peers(position):
                path = self._paths[src, group[peer]]
                port = path.hops[0]
                if self._fabric.links[port >> 1].tier != path.slowest_tier:
                    # A message relayed to another rail uses a neighbour's NIC, and the neighbour uses this one's.
                    port = self._ports.get((src, path.slowest_tier), port)
                ports[port] += path.byte_s
                notice_s = self._paths[group[peer], src].delay_s if rounds.handshake else 0.0
                alpha_s = max(alpha_s, path.delay_s + notice_s)
                store_byte_s = max(store_byte_s, path.store_byte_s)
            beta_s = max(beta_s, max(ports.values(), default=0.0))
        return Price(alpha_s, beta_s, store_byte_s)
