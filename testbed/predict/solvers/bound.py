"""The physical bound: no iteration ends before its busiest link has carried its bytes.

It needs only the plan's messages, their routes and the links' rates, and shares no code with either model.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stepwire.emulator.faults.effects import Effect, at_highest_rates
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import HopBytes
from stepwire.progress import report
from stepwire.results.prediction import (
    PhysicalBound,
)
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.testbed.scenario.messages.paths import Paths, RoutePath
from stepwire.workloads.actions.expansion import count_messages, is_native, modelled_actions, rounds_by_group
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Plan

_LISTED_MESSAGES = 10_000  # in a larger plan, similar rounds are counted together
_ROUTED_PAIRS = 100_000  # in one collective; beyond this, one period of a symmetric fabric stands for all of it


class LinkBound(NamedTuple):
    time_s: float
    link: tuple[str, str] | None  # its two ends; None if nothing crosses the network
    size_bytes: float

    def as_json(self) -> PhysicalBound:
        link = list(self.link) if self.link else None
        return {"iteration_time_s": self.time_s, "link": link, "bytes": round(self.size_bytes)}


class _Load(NamedTuple):
    path: RoutePath
    size_bytes: float
    copies: float = 1.0  # how many senders put this load on similar paths, its own included


def _messages(plan: Plan, paths: Paths) -> Iterator[_Load]:
    for src in plan.nodes:
        for action in modelled_actions(plan, src):
            for sent in action.sends:
                yield _Load(paths.of(action.task, src, sent.peer, sent.number), sent.size_bytes)


def _rounds_on_circuits(plan: Plan, paths: CircuitPaths) -> Iterator[_Load]:
    for index, task in enumerate(plan.tasks):
        if not isinstance(task, Collective):
            continue
        report("finding the busiest link", index / len(plan.tasks))
        for group, each in zip(map(task.nodes, task.groups.members), rounds_by_group(task), strict=True):
            for number, rounds in enumerate(each):
                for position, src in enumerate(group):
                    for peer, share in rounds.messages(position):
                        listed = paths.circuit_plan.assignments[index, src, group[peer]]
                        assignment = next(its for n, _, its in listed if n == number or is_native(task))
                        yield _Load(paths.assigned(src, group[peer], assignment), share * rounds.size * rounds.count)


def _rounds_on_packets(plan: Plan, paths: Paths) -> Iterator[_Load]:
    alike: dict[object, list[tuple[Collective, int]]] = defaultdict(list)
    for task, count in plan.distinct_collectives:
        alike[task.pattern].append((task, count))
    for done, by_size in enumerate(alike.values()):
        report("finding the busiest link", done / len(alike))
        yield from _similar_collectives(by_size, paths)


def _similar_collectives(by_size: Sequence[tuple[Collective, int]], paths: Paths) -> Iterator[_Load]:
    """The loads of collectives that have the same peers in the same rounds."""
    listed = [rounds_by_group(task) for task, _ in by_size]
    totals: dict[int, list[tuple[Rounds, float]]] = {}  # groups that behave identically share one list of rounds
    for number, group in enumerate(map(by_size[0][0].nodes, by_size[0][0].groups.members)):
        first = listed[0][number]
        if id(first) not in totals:
            sizes: dict[object, float] = defaultdict(float)
            for (_, count), by_group in zip(by_size, listed, strict=True):
                for like, rounds in zip(first, by_group[number], strict=True):
                    sizes[like.peers, like.shares] += count * rounds.size * rounds.count
            unique = {(rounds.peers, rounds.shares): rounds for rounds in first}
            totals[id(first)] = [(rounds, sizes[key]) for key, rounds in unique.items()]
        each = totals[id(first)]
        pairs = len(group) * sum(len(list(rounds.peers(0))) for rounds, _ in each)
        symmetric = pairs > _ROUTED_PAIRS and group == tuple(range(paths.fabric.gpus))
        for rounds, size_bytes in each:
            senders = paths.fabric.period if symmetric and rounds.rotates else len(group)
            for position in range(senders):
                for peer, share in rounds.messages(position):
                    yield _Load(paths[group[position], group[peer]], share * size_bytes, len(group) / senders)


def _loads(plan: Plan, paths: Paths) -> Iterator[_Load]:
    if count_messages(plan) <= _LISTED_MESSAGES:
        return _messages(plan, paths)
    return _rounds_on_circuits(plan, paths) if isinstance(paths, CircuitPaths) else _rounds_on_packets(plan, paths)


def busiest_link(fabric: Fabric, hop_bytes: HopBytes, tier_bytes: dict[str, float]) -> LinkBound:
    """A GPU's circuit ports count as one link. Some hop of a tier carries at least the tier's mean."""
    arrays = fabric.arrays
    counted_link = np.arange(len(fabric.links))
    if fabric.switches:
        port_links = np.array(fabric.switches.port_links)
        counted_link[port_links] = port_links[:, :1]
    counted_hops = 2 * np.flatnonzero(counted_link == np.arange(len(fabric.links)))
    tier_bps = 2 * np.bincount(arrays.tier[counted_hops], arrays.rate_bps[counted_hops])
    carried = HopBytes.added(2 * counted_link[hop_bytes.hops >> 1] + hop_bytes.hops % 2, hop_bytes.sizes)
    bounds = []
    for tier, own in sorted(carried.by_tier(arrays).items(), key=lambda each: each[1].hops[0]):
        times_s = own.times_s(arrays)
        mean_s = 8 * tier_bytes[tier] / tier_bps[arrays.tier_names.index(tier)]
        bounds.append((float(max(times_s.max(), mean_s)), int(own.hops[times_s.argmax()])))
    if not bounds:
        return LinkBound(0.0, None, 0)
    time_s, hop = max(bounds, key=lambda each: each[0])
    a, b = fabric.ends(hop)
    return LinkBound(time_s, (fabric.names[a], fabric.names[b]), time_s * fabric.properties(hop).rate_bps / 8)


def link_bound(plan: Plan, paths: Paths, effects: Sequence[Effect] = ()) -> LinkBound:
    """The bound for every iteration. A message that an event may reroute is left out, since its links are unknown."""
    fabric = paths.fabric
    avoided = {link for effect in effects if effect.avoided for link in effect.links}
    hop_bytes: defaultdict[int, float] = defaultdict(float)
    tier_bytes: defaultdict[str, float] = defaultdict(float)
    for path, size_bytes, copies in _loads(plan, paths):
        if avoided and any(hop >> 1 in avoided for hop in path.hops):
            continue
        shares = paths.hop_shares(path) if paths.spread else None
        for hop in path.hops:
            # Traffic that has a choice of links counts only towards the tier's mean.
            hop_bytes[hop] += size_bytes if shares is None or shares[hop] == 1 else 0.0
            tier_bytes[fabric.links[hop >> 1].tier] += copies * size_bytes
    return busiest_link(at_highest_rates(fabric, effects), HopBytes.of(hop_bytes), tier_bytes)
