"""The FCTs of one of the whole job's calls, on some of its groups, with their share of each shared link."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, product
from math import ceil
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric, LinkRole, Route, RouteTable
from stepwire.testbed.predict.solvers.fifo import FifoQueues
from stepwire.testbed.predict.solvers.flow import Simulation, Slicing
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.messages.loads import RoundLoad, total_bytes
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import NONE_OVERTAKEN
from stepwire.workloads.actions.expansion import call_of, count_messages, rounds_of, sending_pairs
from stepwire.workloads.plan.schedule import Method, Rounds
from stepwire.workloads.plan.tasks import Collective, Groups, Plan, changed

_SAMPLED_MESSAGES = 4_000  # of a round that is too large to follow
_AS_BUSY = 0.99
_RING_STEPS = 64  # on 8 rails, a ring's channels have settled after 48
_SETTLED_STEPS = 16
Group = tuple[int, ...]
Loaded = Sequence[tuple[Rounds, RoundLoad]]


class Sample(NamedTuple):
    fct_s: float
    messages: float  # that it stands for
    is_first: bool = False  # to leave a server in its call, and so the one to wait for a circuit


class _Followed(NamedTuple):
    sample: Sample
    is_far: bool  # it crosses between sites
    step: int  # among its sender's messages on its channel


def _one_call(task: Collective, groups: Sequence[Group]) -> Collective:
    """One of the calls that were merged into a task."""
    limit = task.limit and task.limit._replace(window_bytes=task.limit.window_bytes / task.calls)
    size_bytes = task.size_bytes // task.calls
    return changed(
        task, groups=Groups(tuple(groups)), size_bytes=size_bytes, limit=limit, calls=1, after=(), job=0, wait_s=0.0
    )


class _CircuitsHeld(Simulation):
    """The circuits are up, but their messages still leave behind the others."""

    def hand_over(self, flow: ModelledFlow) -> None:
        if flow.path.leaves_server:
            self._hand_over_last(flow)
        else:
            super().hand_over(flow)


class SingleCalls:
    def __init__(self, fabric: Fabric, circuit_bps: float | None, are_held: bool) -> None:
        """`circuit_bps` is the rate that these calls get on a circuit. A controller may hold their messages."""
        self._are_held = are_held
        self._fabric = fabric
        self._circuit_bps = circuit_bps

    def _rate_bps(self, hop: int) -> float:
        link = self._fabric.links[hop >> 1]
        return self._circuit_bps if self._circuit_bps and link.role is LinkRole.CIRCUIT else link.properties.rate_bps

    def _is_shared(self, hop: int) -> bool:
        return min(self._fabric.ends(hop)) >= self._fabric.gpus

    def samples(self, task: Collective, group: Group, loaded: Loaded) -> list[Sample]:
        """For one call on one group. `loaded` is the task's rounds, with what all of its groups put on the links."""
        call = _one_call(task, [group])
        messages = count_messages(Plan(self._fabric.gpus, (call,)))
        shared = total_bytes(loaded).among(self._fabric.arrays.is_shared).times(1 / task.calls)
        every_group = dict(zip(shared.hops.tolist(), shared.sizes.tolist(), strict=True))
        if most := budgets.SINGLE_CALL_MESSAGES // max(messages, 1):
            groups = task.groups.members[:: ceil(len(task.groups.members) / most) | 1] if every_group else (group,)
            flows = self._followed(_one_call(task, groups), every_group)
            return [sample._replace(messages=1 / len(groups)) for sample, *_ in flows]
        if call_of(call, group)[0].shortened:
            return self._of_a_shorter_ring(call, every_group, messages)
        alike: dict[object, list[tuple[Rounds, RoundLoad]]] = defaultdict(list)  # as pipelined chunks' rounds are
        for rounds, load in loaded:
            alike[rounds.peers, rounds.size, rounds.count].append((rounds, load))
        return [
            sample._replace(messages=sample.messages * len(same))
            for same in alike.values()
            for sample in self._in_a_steady_state(task, group, *same[0])
        ]

    def _of_a_shorter_ring(self, call: Collective, every_group: Mapping[int, float], messages: int) -> list[Sample]:
        """A ring repeats itself from server to server, so a few servers that take as many steps have the same FCTs.

        Its channels drift apart, and then settle, so the last steps that are followed stand for all later ones. Too
        many of its messages cross between sites, so the others count for more.
        """
        (group,) = call.groups.members
        algorithm, whole = call_of(call, group)
        assert algorithm.shortened
        passes = len(whole.passes)
        all_steps = passes * (len(group) - 1)
        steps = min(all_steps, _RING_STEPS)
        positions, ring = algorithm.shortened(2 if every_group else 1, steps // passes)
        kept = tuple(group[position] for position in positions)
        size_bytes = call.size_bytes * len(kept) // len(group)
        short = changed(
            call, groups=Groups((kept,)), size_bytes=size_bytes, methods={kept[0]: Method(ring, whole.grid)}
        )
        flows = self._followed(short, {hop: size * steps / all_steps for hop, size in every_group.items()})
        far = sum(flow.is_far for flow in flows)
        near_weight = (messages * steps / all_steps - far) / max(len(flows) - far, 1)
        settled_weight = 1 + (all_steps - steps) / _SETTLED_STEPS
        samples = []
        for flow in flows:
            by_place = 1 if flow.is_far else near_weight
            by_step = settled_weight if flow.step >= steps - _SETTLED_STEPS else 1
            samples.append(flow.sample._replace(messages=by_place * by_step))
        return samples

    def _followed(self, call: Collective, every_group: Mapping[int, float]) -> list[_Followed]:
        groups = call.groups.members
        ranks = [rank for group in groups for rank in group]
        nodes = tuple(dict.fromkeys((*ranks, *(node for group in groups for node in call.nodes(group)))))
        number = {node: place for place, node in enumerate(nodes)}
        pairs = {way for pair in sending_pairs(Plan(self._fabric.gpus, (call,))) for way in (pair, pair[::-1])}
        fabric = self._part(nodes, len(ranks), pairs, self._shares(call, every_group))
        switches = {
            number[group[0]]: tuple(number[node] for node in call.nodes(group)[len(group) :]) for group in groups
        }
        own = changed(
            call,
            groups=Groups(tuple(tuple(number[rank] for rank in group) for group in groups)),
            methods=call.methods and {number[group[0]]: call.methods[group[0]] for group in groups},
            switches=switches if len(nodes) > len(ranks) else None,
        )
        kind = _CircuitsHeld if self._are_held else Simulation
        slicing = Slicing(budgets.SINGLE_CALL_MESSAGES, NONE_OVERTAKEN, 0)
        simulation = kind(Plan(len(ranks), (own,)), Paths(fabric, 0), (), FifoQueues, slicing)
        (timeline,) = simulation.run(range(1))
        flows = timeline.flows
        is_far = {
            hops: any(fabric.links[hop >> 1].role is LinkRole.LONG_HAUL for hop in hops)
            for hops in {flow.path.hops for flow in flows}
        }
        steps: dict[object, Iterator[int]] = defaultdict(count)
        return [
            _Followed(
                Sample(flow.fct_s, 1, flow.path.leaves_server and not flow.start_s),
                is_far[flow.path.hops],
                next(steps[flow.src, flow.channel]),
            )
            for flow in flows
            if not flow.inside_gloo
        ]

    def _shares(self, call: Collective, every_group: Mapping[int, float]) -> dict[int, float]:
        """For each shared link, these groups' part of the bytes in its busier direction."""
        own: dict[int, float] = defaultdict(float)
        for group in call.groups.members if every_group else ():
            nodes = call.nodes(group)
            for rounds, (position, node) in product(rounds_of(call, group), enumerate(nodes)):
                for peer, share in rounds.messages(position):
                    for hop in filter(self._is_shared, self._fabric.route(node, nodes[peer])):
                        own[hop] += rounds.count * rounds.size * share
        shares = {}
        for link in {hop >> 1 for hop, size in own.items() if size}:
            mine, total = (max(sizes.get(2 * link, 0), sizes.get(2 * link + 1, 0)) for sizes in (own, every_group))
            shares[link] = mine / max(total, mine)
        return shares

    def _part(self, nodes: Group, ranks: int, pairs: set[tuple[int, int]], shares: Mapping[int, float]) -> Fabric:
        """Only the links between these pairs. `nodes` come first, in their order."""
        whole = self._fabric
        routes = {pair: whole.route(*pair) for pair in sorted(pairs)}
        link_number = {
            link: n for n, link in enumerate(sorted({hop >> 1 for route in routes.values() for hop in route}))
        }
        ends = (end for link in link_number for end in (whole.links[link].a, whole.links[link].b))
        number = {node: n for n, node in enumerate(dict.fromkeys((*nodes, *ends)))}
        links = []
        for index in link_number:
            link = whole.links[index]
            properties = replace(link.properties, rate_bps=self._rate_bps(2 * index) * shares.get(index, 1.0))
            links.append(replace(link, a=number[link.a], b=number[link.b], properties=properties))
        table = {
            (number[src], number[dst]): tuple(2 * link_number[hop >> 1] + (hop & 1) for hop in route)
            for (src, dst), route in routes.items()
        }
        names = tuple(whole.names[node] for node in number)
        return Fabric(
            names=names, gpus=ranks, links=tuple(links), routing=RouteTable(table), seed=whole.seed, period=ranks
        )

    def _in_a_steady_state(self, task: Collective, group: Group, rounds: Rounds, load: RoundLoad) -> Iterator[Sample]:
        """A message takes its busiest link's time for the round, less the part of that which is sent after it.

        In a ring, every rank always has a message on its way. By Little's law their FCTs then add up to a step for
        each, and what the other links leave of that is queueing at the busiest.
        """
        nodes = task.nodes(group)
        size = rounds.size / task.calls
        stride = (
            ceil(len(nodes) * max(load.messages.most_peers, 1) / _SAMPLED_MESSAGES) | 1
        )  # odd, so as to meet every rail
        together = call_of(task, group)[0].together
        messages = []
        hop_bytes = dict(zip(load.hop_bytes.hops.tolist(), load.hop_bytes.sizes.tolist(), strict=True))
        for position in range(0, len(nodes), stride):
            by_port: dict[int, list[Route]] = defaultdict(list)
            for peer in rounds.peers(position):
                route = self._fabric.route(nodes[position], nodes[peer])
                by_port[route[0]].append(route)
            for routes in by_port.values():
                for place, route in enumerate(routes, 1):
                    busy_s = max(8 * size * hop_bytes.get(hop, 1.0) / self._rate_bps(hop) for hop in route)
                    delay_s = sum(self._fabric.properties(hop).delay_s for hop in route)
                    is_far = any(self._fabric.links[hop >> 1].role is not LinkRole.SCALE_UP for hop in route)
                    share = 1.0 if (together and is_far) or rounds.count > 1 else place / len(routes)
                    messages.append((busy_s, delay_s + share * busy_s))
        if not messages:
            return
        step_s = max(busy_s for busy_s, _ in messages)
        busiest = sum(busy_s >= _AS_BUSY * step_s for busy_s, _ in messages)
        is_a_ring = rounds.count > 1 and rounds.depth == 1
        queued_s = max(sum(step_s - fct_s for _, fct_s in messages), 0.0) / busiest if is_a_ring else 0.0
        for busy_s, fct_s in messages:
            yield Sample(fct_s + (queued_s if busy_s >= _AS_BUSY * step_s else 0.0), stride * rounds.count)
