"""The alpha-beta model: closed forms for each collective, added along the plan's critical path.

A round costs alpha, its longest path's delay, plus its bytes times beta, the time for a byte on a path's slowest
link. Messages that leave a rank by one port add up. Links shared between *different* senders are not seen, except
for those between sites: that is the flow model's job, and `has_contention` says where it is needed.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.progress import report
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.actions.expansion import rounds_by_group
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Compute, Groups, Op, Plan, Task

Group = tuple[int, ...]
Times = NDArray[np.float64]
Indices = NDArray[np.intp]
_CONTENTION_RATIO = 1.05
_REPORT_EVERY = 1024  # tasks
_PRICED_IN_FULL = 128  # ranks; in a larger all-to-all on real servers, one server's messages stand for all


class RoundPrice(NamedTuple):
    """What a round costs on one group's paths."""

    alpha_s: float
    beta_s: float
    store_byte_s: float
    stage: int | None = None  # on circuits, the one that it waits for
    port_beta_s: float = 0.0  # on the sender's own port
    crossings: tuple[tuple[str, float], ...] = ()  # of each tier's hops, by all of the round's messages
    connection_share: float = 0.0  # of the round's size, in the largest message that leaves a server
    round_trip_s: float = 0.0  # the longest of those messages'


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


class AlphaBeta:
    def __init__(self, paths: Paths, share_all: bool = False) -> None:
        self._paths = paths
        self._fabric = paths.fabric
        self._everyone = tuple(range(self._fabric.gpus))
        self._members = cache(_members)
        self._common = cache(_common)
        self._share_all = share_all or self._fabric.gpu is not None  # real servers share NICs, and relay for each other
        self.has_contention = False  # whether a round priced so far needs longer on some link than its price allows
        self._prices: dict[object, tuple[Collective, list[list[RoundPrice]]]] = {}  # the task keeps its key unique

    @cached_property
    def _ports(self) -> dict[tuple[int, str], int]:
        """Each node's first port in each tier."""
        links = self._fabric.links
        return {(self._fabric.ends(hop)[0], links[hop >> 1].tier): hop for hop in reversed(self._fabric.hops)}

    @cached_property
    def _shared(self) -> set[str]:
        return {link.tier for link in self._fabric.links if self._share_all or link.role is LinkRole.LONG_HAUL}

    def time_s(self, plan: Plan, cost: RoundCost = rounds_time_s) -> float:
        return max(self.ends_s(plan, cost))

    def ends_s(self, plan: Plan, cost: RoundCost = rounds_time_s) -> list[float]:
        """When each rank ends its iteration."""
        return self.longest_paths(plan, cost, declared_s)

    def alone_s(self, index: int, task: Collective) -> float:
        """On its slowest group, with nothing else under way and any circuits up."""
        return max(self._back_to_back(task.wait_s, each, rounds_time_s) for each in self.priced_rounds(index, task))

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
        task_ends: dict[int, Times] = {}
        stream_ends: dict[int, Times] = defaultdict(lambda: np.zeros(plan.ranks))
        durations: dict[object, Times] = {}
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
                    priced = self.priced_rounds(index, task)
                    time_s = np.array([self._back_to_back(compute_cost(task), p, cost) for p in priced])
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
        """Each group's rounds with their prices. Prices do not depend on the size, so similar tasks share them."""
        by_group = rounds_by_group(task)
        key = task.pattern
        if key not in self._prices:
            self._prices[key] = task, self._price_groups(list(map(task.nodes, task.groups.members)), by_group)
        return [
            [(rounds, [price]) for rounds, price in zip(each, prices, strict=True)]
            for each, prices in zip(by_group, self._prices[key][1], strict=True)
        ]

    def tier_bytes(self, plan: Plan) -> dict[str, float]:
        """The total bytes that each tier's links carry in one iteration."""
        carried: dict[str, float] = defaultdict(float)
        for task, count in plan.distinct_collectives:
            for priced in self.priced_rounds(0, task):
                for rounds, prices in priced:
                    for tier, crossings in (each for price in prices for each in price.crossings):
                        carried[tier] += count * crossings * rounds.size * rounds.count
        return carried

    def _price_groups(self, groups: Sequence[Group], by_group: Sequence[list[Rounds]]) -> list[list[RoundPrice]]:
        """Price each group's rounds.

        Groups with the same rounds are assumed to be in the same round at the same time.
        """
        alike: dict[int, tuple[list[Rounds], list[Group]]] = {}
        for group, each in zip(groups, by_group, strict=True):
            alike.setdefault(id(each), (each, []))[1].append(group)
        prices: dict[tuple[int, object], RoundPrice] = {}
        for each, members in alike.values():
            for rounds in {rounds.peers: rounds for rounds in each}.values():
                loads_s: dict[int, float] = defaultdict(float)
                for group, (price, shared) in [(group, self._price(group, rounds, loads_s)) for group in members]:
                    beta_s = max([price.beta_s, *(loads_s[hop] for hop in shared)])
                    prices[group[0], rounds.peers] = price._replace(beta_s=beta_s)
                allowed_s = max(prices[group[0], rounds.peers].beta_s for group in members)
                self.has_contention |= max(loads_s.values(), default=0) > _CONTENTION_RATIO * allowed_s
        return [[prices[g[0], rounds.peers] for rounds in each] for g, each in zip(groups, by_group, strict=True)]

    def _price(self, group: Group, rounds: Rounds, loads_s: dict[int, float]) -> tuple[RoundPrice, set[int]]:
        """Price one round, and add its bytes to `loads_s`. Also returns the shared hops that it crosses."""
        links = self._fabric.links
        everyone = self._everyone
        symmetric = not self._shared or (self._fabric.gpu is not None and len(group) > _PRICED_IN_FULL)
        repeats = rounds.rotates and symmetric and len(group) == len(everyone) and group == everyone
        senders = range(self._fabric.period if repeats else len(group))
        shared = set()
        alpha_s = 0.0
        beta_s = 0.0
        store_byte_s = 0.0
        port_beta_s = 0.0
        connection_share = 0.0
        round_trip_s = 0.0
        crossings: dict[str, float] = defaultdict(float)
        for position in senders:
            src = group[position]
            ports: dict[int, float] = defaultdict(float)
            own: dict[int, float] = defaultdict(float)
            for peer, share in rounds.messages(position):
                path = self._paths[src, group[peer]]
                port = path.hops[0]
                own[port] += share * 8 / links[port >> 1].properties.rate_bps
                if path.slowest_link.role is LinkRole.FIXED_CIRCUIT:  # a chip has many such ports
                    port = next(hop for hop in path.hops if links[hop >> 1] is path.slowest_link)
                elif links[port >> 1].tier != path.slowest_link.tier:
                    # A message relayed to another rail uses a neighbour's NIC, and the neighbour uses this one's.
                    port = self._ports.get((src, path.slowest_link.tier), port)
                ports[port] += share * path.byte_s
                if (
                    path.slowest_link.role is LinkRole.SCALE_UP
                    and len(path.hops) > 2
                    and (src, LinkRole.NIC) in self._ports
                ):
                    nic = self._ports[src, LinkRole.NIC]  # a relayed message needs a NIC, however slow the relay is
                    ports[nic] += share * 8 / links[nic >> 1].properties.rate_bps
                notice_s = self._paths[group[peer], src].delay_s if rounds.handshake else 0.0
                alpha_s = max(alpha_s, path.delay_s + notice_s)
                store_byte_s = max(store_byte_s, path.store_byte_s)
                if path.leaves_server:
                    connection_share = max(connection_share, share)
                    round_trip_s = max(round_trip_s, 2 * path.delay_s)
                for hop in path.hops:
                    link = links[hop >> 1]
                    crossings[link.tier] += share
                    loads_s[hop] += share * 8 / link.properties.rate_bps
                    if link.tier in self._shared:
                        shared.add(hop)
            beta_s = max([beta_s, *ports.values()])
            port_beta_s = max([port_beta_s, *own.values()])
        in_all = tuple((tier, each * len(group) / len(senders)) for tier, each in crossings.items())
        return RoundPrice(
            alpha_s, beta_s, store_byte_s, None, port_beta_s, in_all, connection_share, round_trip_s
        ), shared
