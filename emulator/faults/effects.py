"""Effects on a fabric, and when each holds. Nothing here does I/O, so the emulation and the flow model share it.

The effects' clock runs only during iterations.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from stepwire.emulator.graph.fabric import Fabric, Level, LinkProperties, LinkRole, Route
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.emulator.graph.trunk import Trunk
from stepwire.units import format_time


class Retries(NamedTuple):
    """How NICs meet a cut: they send again after each time-out, so many times, and then give up."""

    timeout_s: float
    times: int

    def abort_message(self, event: str, time_factor: float = 1.0) -> str:
        timeout_s = self.timeout_s / time_factor
        return (
            f'NCCL aborts the job about {format_time((self.times + 1) * timeout_s)} into "{event}", after {self.times} '
            f"retries {format_time(timeout_s)} apart. To outlast that, raise `nccl.ib_timeout`."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Effect:
    title: str
    iteration: int  # from whose start its times count
    start_s: float
    end_s: float = inf
    links: frozenset[int] = frozenset()
    rate_factor: float | None = None  # the new rate ÷ the link's own; like `delay_s`, it replaces an earlier effect's
    lost_share: float = 0.0  # of a trunk's wavelengths; these add up
    remaining_share: float = 1.0  # of those wavelengths, if every loss that may overlap this one's start does
    delay_s: float | None = None
    loss: float = 0.0
    jitter_s: float = 0.0
    cut: bool = False
    retries: Retries | None = None  # of a cut, where NCCL sets the NICs' timers
    avoided: bool = False  # routes go round its links
    slow_rank: int | None = None
    slowdown: float = 1.0
    flow: tuple[int, int] | None = None  # in the background, from one GPU to another
    flow_bps: float = 0.0

    @property
    def drops(self) -> bool:
        return self.cut or bool(self.loss)

    def scaled(self, byte_factor: int, time_factor: float) -> "Effect":
        return replace(
            self,
            start_s=self.start_s * time_factor,
            end_s=self.end_s * time_factor,
            delay_s=self.delay_s and self.delay_s * time_factor,
            jitter_s=self.jitter_s * time_factor,
            retries=self.retries and Retries(self.retries.timeout_s * time_factor, self.retries.times),
            flow_bps=self.flow_bps / (byte_factor * time_factor),
        )


@dataclass(frozen=True)
class Conditions:
    """The effects that hold at one moment, in the order in which they began."""

    effects: tuple[Effect, ...] = ()

    @cached_property
    def hops(self) -> set[int]:
        return {2 * link + back for effect in self.effects for link in effect.links for back in (0, 1)}

    @cached_property
    def avoided(self) -> frozenset[int]:
        return frozenset(link for effect in self.effects if effect.avoided for link in effect.links)

    @property
    def cuts(self) -> bool:
        return any(effect.cut for effect in self.effects)

    def properties(self, hop: int, properties: LinkProperties) -> LinkProperties:
        if hop not in self.hops:
            return properties
        here = [effect for effect in self.effects if hop >> 1 in effect.links]
        lit_bps = properties.rate_bps * (1 - sum(effect.lost_share for effect in here))
        properties = replace(properties, rate_bps=lit_bps)
        for effect in here:
            properties = replace(
                properties,
                rate_bps=properties.rate_bps if effect.rate_factor is None else lit_bps * effect.rate_factor,
                delay_s=properties.delay_s if effect.delay_s is None else effect.delay_s,
                loss=1 - (1 - properties.loss) * (1 - effect.loss) if effect.loss else properties.loss,
                jitter_s=max(properties.jitter_s, effect.jitter_s),
                cut=properties.cut or effect.cut,
                spares_acks=properties.spares_acks or effect.retries is not None,
            )
        return properties


def outage_s(cut: Effect, effects: Sequence[Effect]) -> float:
    """How long a cut lasts: until it is repaired, or until routes avoid it."""
    rerouted = (
        e for e in effects if e.avoided and (e.links, e.iteration, e.end_s) == (cut.links, cut.iteration, cut.end_s)
    )
    return min([cut.end_s, *(effect.start_s for effect in rerouted)]) - cut.start_s


def lowest_rate_bps(fabric: Fabric, effects: Sequence[Effect]) -> float:
    """A rate that no link falls below at any moment, cuts apart."""
    factors = [1.0] * len(fabric.links)
    shares = [1.0] * len(fabric.links)
    for effect in effects:
        for link in effect.links:
            factors[link] = min(factors[link], effect.rate_factor or 1.0)
            shares[link] = min(shares[link], effect.remaining_share)
    each = zip(fabric.links, factors, shares, strict=True)
    return min(link.properties.rate_bps * factor * share for link, factor, share in each)


def at_highest_rates(fabric: Fabric, effects: Sequence[Effect]) -> Fabric:
    """The fabric with each link at the highest rate that it has at any moment."""
    factors: dict[int, float] = {}
    for effect in effects:
        if (effect.rate_factor or 1.0) > 1:
            factors |= {link: max(factors.get(link, 1.0), effect.rate_factor or 1.0) for link in effect.links}
    if not factors:
        return fabric
    links = list(fabric.links)
    for index, factor in factors.items():
        properties = links[index].properties
        links[index] = replace(links[index], properties=replace(properties, rate_bps=properties.rate_bps * factor))
    return replace(fabric, links=tuple(links))


def lasting_conditions(effects: Sequence[Effect]) -> Conditions:
    """What holds from the first moment to the last."""
    return Conditions(tuple(each for each in effects if (each.iteration, each.start_s, each.end_s) == (0, 0, inf)))


def with_lasting_effects(fabric: Fabric, effects: Sequence[Effect]) -> Fabric:
    """The fabric with the rates and delays that hold from the first moment to the last.

    A level's rate and delay change only as far as those of all its links do.
    """
    lasting = lasting_conditions(effects)
    if not lasting.hops:
        return fabric
    links = []
    factors: defaultdict[str, float] = defaultdict(float)
    added_s: dict[str, float] = {}
    for index, link in enumerate(fabric.links):
        changed = lasting.properties(2 * index, link.properties)
        properties = replace(link.properties, rate_bps=changed.rate_bps, delay_s=changed.delay_s)
        links.append(replace(link, properties=properties))
        factors[link.tier] = max(factors[link.tier], changed.rate_bps / link.properties.rate_bps)
        added_s[link.tier] = min(added_s.get(link.tier, inf), changed.delay_s - link.properties.delay_s)

    def following(level: Level) -> Level:
        rate_bps = (level.uncapped_bps or level.rate_bps) * factors.get(level.tier, 1)
        if level.uncapped_bps and level.shared_port:
            port_tier, port_bps = level.shared_port
            rate_bps = min(rate_bps, port_bps * factors.get(port_tier, 1))
        peer_place = max(level.places) if level.shape == "line" else min(max(level.places), 1)
        peer = list(level.places).index(peer_place)
        route = fabric.without_ecmp.route(0, peer) if peer else ()
        delay_s = level.delay_s + sum(added_s[fabric.links[hop >> 1].tier] for hop in route)
        return replace(level, rate_bps=rate_bps, delay_s=delay_s)

    return replace(fabric, links=tuple(links), levels=tuple(map(following, fabric.levels)))


def worst_on_circuits(
    fabric: Fabric, effects: Sequence[Effect], among: Container[int] | None = None
) -> tuple[float, float]:
    """The least share of its rate that these effects leave a circuit, and the most delay that they add to one."""
    rate_share = 1.0
    added_s: defaultdict[int, float] = defaultdict(float)
    for effect in effects:
        for index in effect.links:
            link = fabric.links[index]
            if link.role is LinkRole.CIRCUIT and (among is None or index in among):
                rate_share = min(rate_share, effect.rate_factor or 1.0)
                added_s[link.a] = max(added_s[link.a], (effect.delay_s or 0.0) - link.properties.delay_s)
    return rate_share, sum(sorted(added_s.values())[-2:])  # a circuit has two ends


class EffectSchedule:
    """Gives each effect its start and end on the clock, once the iteration that it counts from has begun."""

    def __init__(self, effects: Sequence[Effect]) -> None:
        self._effects = effects
        self.windows: list[tuple[float, float, Effect]] = []

    def begin(self, iteration: int, now_s: float) -> None:
        due = (effect for effect in self._effects if effect.iteration == iteration)
        self.windows += [(now_s + effect.start_s, now_s + effect.end_s, effect) for effect in due]

    def at(self, time_s: float) -> Conditions:
        active = (window for window in self.windows if window[0] <= time_s < window[1])
        return Conditions(tuple(effect for *_, effect in sorted(active, key=lambda window: window[0])))

    def worst_on(self, fabric: Fabric, trunk: Trunk, since_s: float, until_s: float) -> tuple[float, float]:
        """As `worst_on_circuits`, for one trunk and the effects that hold at some moment of this period."""
        assert fabric.switches
        during = [effect for start_s, end_s, effect in self.windows if start_s < until_s and since_s < end_s]
        ends = [fabric.switches.port_links[gpu][port] for gpu, port in trunk.ports]
        return worst_on_circuits(fabric, during, ends)

    def changes(self, after_s: float) -> list[float]:
        return sorted({time_s for *times_s, _ in self.windows for time_s in times_s if after_s < time_s < inf})

    def slowdowns(self, rank: int, offset_s: float = 0.0) -> list[tuple[float, float, float]]:
        """A rank's slowdowns, each as a start, an end and a factor."""
        slowed = (window for window in self.windows if window[2].slow_rank == rank)
        return [(start_s + offset_s, end_s + offset_s, effect.slowdown) for start_s, end_s, effect in slowed]


class Detours:
    """New shortest routes for the pairs whose routes cross an avoided link.

    A pair with no other path keeps its route.
    """

    def __init__(self, fabric: Fabric, pairs: Iterable[tuple[int, int]]) -> None:
        self._fabric = fabric
        self._pairs = sorted({pair for a, b in pairs for pair in ((a, b), (b, a))})
        self._known: dict[frozenset[int], dict[tuple[int, int], Route]] = {frozenset(): {}}

    def __call__(self, avoided: frozenset[int]) -> dict[tuple[int, int], Route]:
        if avoided not in self._known:
            fabric = self._fabric
            paths = ShortestPaths(len(fabric.names), fabric.gpus, fabric.links, without=avoided)
            self._known[avoided] = {
                (src, dst): paths.route(fabric, src, dst)
                for src, dst in self._pairs
                if any(hop >> 1 in avoided for hop in fabric.route(src, dst)) and src in paths.costs_to(dst)
            }
        return self._known[avoided]
