"""The messages of a collective among the kept ranks, and a wait for the latencies of the steps that are left out."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric, LinkRole, Route
from stepwire.testbed.predict.folding.kept_ranks import KeptRanks
from stepwire.workloads.actions.expansion import rounds_of
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective

_MAX_PHASES = 16
_CLOSE = 1.002
Pair = tuple[int, int]


class Phase(NamedTuple):
    pair_bytes: Mapping[Pair, float]  # between nodes of the whole fabric
    steps: int  # that the whole collective takes for it


def _in_place_of_a_switch(fabric: Fabric, kept: Sequence[int], src: int, switch: int) -> int:
    """The next kept rank in the sender's server, or the one half-way round the group."""
    if fabric.links[fabric.route(src, switch)[0] >> 1].role is not LinkRole.SCALE_UP:
        return kept[(kept.index(src) + len(kept) // 2) % len(kept)]
    inside = [rank for rank in kept if switch in fabric.neighbours[rank]]
    return inside[(inside.index(src) + 1) % len(inside)]


def phases_of(task: Collective, group: tuple[int, ...], fabric: Fabric, kept: KeptRanks) -> list[Phase]:
    """What a group's kept ranks send. Rounds that overlap, or that are very many, are taken together."""
    nodes = task.nodes(group)
    members = [rank for rank in group if rank in kept.number]
    each = rounds_of(task, group)
    intact = len(members) == len(group)
    known: dict[object, dict[Pair, float]] = {}

    def shares_of(rounds: Rounds) -> dict[Pair, float]:
        shares: dict[Pair, float] = defaultdict(float)
        for position in range(len(nodes)) if intact else (task.groups.place[rank][1] for rank in members):
            for peer, share in rounds.messages(position):
                src = nodes[position]
                dst = nodes[peer]
                if not intact:
                    dst = (
                        kept.stand_in(src, dst)
                        if peer < len(group)
                        else _in_place_of_a_switch(fabric, members, src, dst)
                    )
                if src != dst:
                    shares[src, dst] += share
        # In order of their offsets, so that the ranks do not all send to the same peer first.
        return shares if intact else dict(sorted(shares.items(), key=lambda each: kept.offset(*each[0]), reverse=True))

    sizes: defaultdict[object, dict[Pair, float]] = defaultdict(lambda: defaultdict(float))
    steps: defaultdict[object, int] = defaultdict(int)
    for number, rounds in enumerate(each):
        if (rounds.peers, rounds.shares) not in known:
            known[rounds.peers, rounds.shares] = shares_of(rounds)
        shares = known[rounds.peers, rounds.shares]
        key: int | frozenset[object] | None = number
        if rounds.turn:
            key = None
        elif len(each) > _MAX_PHASES:
            key = frozenset(shares)
        steps[key] += rounds.count
        for pair, share in shares.items():
            sizes[key][pair] += share * rounds.size * rounds.count
    return [Phase(sizes[key], count) for key, count in steps.items()]


def hop_bytes_of(phases: Sequence[Phase], route: Callable[[int, int], Route]) -> dict[int, float]:
    hop_bytes: dict[int, float] = defaultdict(float)
    for pair, size in (each for phase in phases for each in phase.pair_bytes.items()):
        for hop in route(*pair):
            hop_bytes[hop] += size
    return hop_bytes


class FoldedPhase:
    """One phase on all the kept groups at once, timed on the idle folded fabric."""

    def __init__(self, fabric: Fabric, pair_bytes: Mapping[Pair, float]) -> None:
        hop_bytes = hop_bytes_of([Phase(pair_bytes, 1)], fabric.route)
        times_s = {hop: 8 * size / fabric.properties(hop).rate_bps for hop, size in hop_bytes.items()}
        routes = {pair: fabric.route(*pair) for pair in pair_bytes}
        self.sending_s = max(times_s.values(), default=0.0)
        # A port sends its messages one after another, so the links beyond it are full only if two steps are queued.
        self.least_window = 2 if len({route[0] for route in routes.values()}) < len(routes) else 1
        self._messages = [
            (*pair, max(times_s[hop] for hop in route), sum(fabric.properties(hop).delay_s for hop in route))
            for pair, route in routes.items()
        ]

    def time_s(self, share: float, steps: int, window: int) -> float:
        """With this share of the bytes. A rank begins a step when the one `window` earlier has arrived."""
        free_s = [0.0] * len(self._messages)
        ends_s: list[dict[int, float]] = []
        for step in range(steps):
            starts_s = ends_s[step - window] if step >= window else {}
            ends_s.append(dict(starts_s))
            for number, (src, dst, sending_s, delay_s) in enumerate(self._messages):
                free_s[number] = max(free_s[number], starts_s.get(src, 0.0)) + share * sending_s / steps
                ends_s[-1][dst] = max(ends_s[-1].get(dst, 0.0), free_s[number] + delay_s)
        return max(ends_s[-1].values(), default=0.0)


def narrowest_window(phases: Sequence[tuple[FoldedPhase, int]], share: float, whole_s: float) -> tuple[int, float]:
    """A short ring would cross a long link more often than the whole ring does, unless several steps are under way.

    Each phase comes with its steps. Returns the window, and the time that the phases then take.
    """
    window = max((phase.least_window for phase, _ in phases), default=1)
    while True:
        time_s = sum(phase.time_s(share, steps, min(window, steps)) for phase, steps in phases)
        if time_s <= _CLOSE * whole_s or all(window >= steps for _, steps in phases):
            return window, time_s
        window *= 2
