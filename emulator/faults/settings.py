"""The `events` and `background` of a scenario, each turned into effects on a built fabric."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stepwire.emulator.fabrics.common import FabricSettings, check_jitter
from stepwire.emulator.fabrics.long_haul import LongHaul
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import SettingError
from stepwire.settings import Count, Distance, Percent, Rank, Rate, Settings, Time, suggest
from stepwire.units import format_percent, format_rate, format_time

_SAME_MOMENT = 1 + 1e-12


@dataclass(frozen=True)
class EventTarget:
    """The fabric that events are applied to."""

    settings: FabricSettings
    fabric: Fabric
    shortest_iteration_s: Callable[[], float]  # no iteration can take less
    # By a pair's first link: each earlier loss of wavelengths, with the wavelengths that it took.
    lost_wavelengths: dict[int, list[tuple["_Timed", list[int]]]] = field(default_factory=dict)

    def check_rank(self, rank: int, key: str) -> None:
        if rank >= self.fabric.gpus:
            raise SettingError(key, f"there is no rank {rank}; use 0 to {self.fabric.gpus - 1}")


class _Timed(Settings):
    iteration: Rank = 0
    at: Time = 0.0
    duration: Annotated[Time, Field(gt=0)] | None = None

    @abstractmethod
    def effects(self, target: EventTarget) -> list[Effect]: ...

    def may_last_until(self, later: "_Timed", target: EventTarget) -> bool:
        """Whether this can still hold when a later event begins. Between iterations that depends on their length."""
        if self.duration is None:
            return True
        apart = later.iteration - self.iteration
        earliest_s = later.at + (apart * target.shortest_iteration_s() if apart else 0.0)
        return self.at + self.duration > earliest_s * _SAME_MOMENT

    def _during(self, title: str, after_s: float = 0.0, until_s: float = inf, **what: Any) -> list[Effect]:
        """An effect for part of the event's duration, or none if the event has ended by then."""
        until_s = min(until_s, self.duration or inf)
        times: dict[str, Any] = {"iteration": self.iteration, "start_s": self.at + after_s, "end_s": self.at + until_s}
        return [Effect(title=title, **times, **what)] if after_s < until_s else []


class _OnLink(_Timed):
    link: tuple[str, ...] | None = None

    def _find(self, fabric: Fabric) -> tuple[str, frozenset[int]]:
        """The named link's title, and the index of every link between its two ends."""
        long_hauls = {(link.a, link.b) for link in fabric.links if link.role is LinkRole.LONG_HAUL}
        if self.link is None and len(long_hauls) == 1:
            ends = list(*long_hauls)
        elif self.link is None or len(self.link) != 2:
            example = ", ".join(fabric.names[node] for node in fabric.ends(fabric.hops[-2]))
            raise SettingError("link", f"name the link by its two ends, like link: [{example}]")
        else:
            ends = [_node(fabric, name, ("link", index)) for index, name in enumerate(self.link)]
        links = frozenset(i for i, link in enumerate(fabric.links) if {link.a, link.b} == set(ends))
        a, b = (fabric.names[node] for node in ends)
        if not links:
            near = {fabric.names[there] for here, there in map(fabric.ends, fabric.hops) if here == ends[0]}
            raise SettingError("link", f"no link joins {a} and {b}; for the other end, {suggest('', sorted(near))}")
        return f"{a} - {b}", links

    def _long_haul(self, target: EventTarget, links: frozenset[int]) -> tuple[SitesSettings, LongHaul]:
        link = target.fabric.links[min(links)]
        if link.role is not LinkRole.LONG_HAUL or not isinstance(target.settings, SitesSettings):
            raise SettingError("kind", "this happens only to a link between sites; for any other, use down or degrade")
        first = len(target.fabric.names) - target.settings.sites
        return target.settings, target.settings.design()[link.a - first, link.b - first]

    def _rerouted(self, fabric: Fabric, name: str, links: frozenset[int], after_s: float) -> list[Effect]:
        """The effect that routes traffic around these links, or none if no other path joins their ends."""
        link = fabric.links[min(links)]
        if link.a not in ShortestPaths(len(fabric.names), fabric.gpus, fabric.links, links).costs_to(link.b):
            return []
        if fabric.switches:
            raise SettingError("kind", "routes cannot change on a fabric with circuits; use down, degrade or a detour")
        return self._during(f"routes avoid {name}", after_s, links=links, avoided=True)


def _node(fabric: Fabric, name: str, key: tuple[str, int]) -> int:
    for candidate in (name, f"site{name}"):
        if candidate in fabric.names:
            return fabric.names.index(candidate)
    raise SettingError(key, f'"{name}" is not a node of the fabric; {suggest(name, fabric.names)}')


class CutSettings(_OnLink):
    kind: Literal["cut"]
    switch_time: Time = 50e-3
    detour: Distance | None = None

    def effects(self, target: EventTarget) -> list[Effect]:
        name, links = self._find(target.fabric)
        sites, haul = self._long_haul(target, links)
        if self.detour is None:
            rerouted = self._rerouted(target.fabric, name, links, self.switch_time)
            return self._during(f"{name} is cut", links=links, cut=True) + rerouted
        try:  # the same transceivers must close over it
            longer = sites.long_haul.link(self.detour, 1, 1, haul.budget.mode if haul.budget else None)
        except SettingError as error:
            raise SettingError("detour", str(error)) from None
        protected = f"{name} runs over its detour of {self.detour:g} km"
        if longer.budget:
            protected += f", with {longer.budget.spare_db:.2f} dB beyond the margin"
        return [
            *self._during(f"{name} is cut", until_s=self.switch_time, links=links, cut=True),
            *self._during(protected, self.switch_time, links=links, delay_s=longer.delay_s),
        ]


class LostWavelengthSettings(_OnLink):
    kind: Literal["lost-wavelength"]
    wavelengths: Count = 1
    switch_time: Time = 50e-3

    def effects(self, target: EventTarget) -> list[Effect]:
        name, links = self._find(target.fabric)
        lanes = self._long_haul(target, links)[1].lanes
        earlier = target.lost_wavelengths.setdefault(min(links), [])
        dark = {lane for event, taken in earlier if event.may_last_until(self, target) for lane in taken}
        left = lanes - len(dark) - self.wavelengths
        if left < 1:
            beside = f", while an earlier event may still have {len(dark)}" if dark else ""
            problem = f"this leaves none of the link's {lanes}{beside}"
            raise SettingError("wavelengths", f"{problem}; lose fewer, or use kind: cut")
        taken = [lane for lane in range(lanes) if lane not in dark][: self.wavelengths]
        earlier.append((self, taken))
        title = f"{name} loses {self.wavelengths} of {lanes} wavelengths"
        if len(links) == 1:  # an ideal trunk spreads its frames over the rest at once
            return self._during(title, links=links, lost_share=self.wavelengths / lanes, remaining_share=left / lanes)
        lost = frozenset(sorted(links)[lane] for lane in taken)
        return self._during(title, links=lost, cut=True) + self._rerouted(target.fabric, "them", lost, self.switch_time)


class DownSettings(_OnLink):
    kind: Literal["down"]
    reroute_after: Time | None = None

    def effects(self, target: EventTarget) -> list[Effect]:
        name, links = self._find(target.fabric)
        rerouted = [] if self.reroute_after is None else self._rerouted(target.fabric, name, links, self.reroute_after)
        return self._during(f"{name} is down", links=links, cut=True) + rerouted


class DegradeSettings(_OnLink):
    kind: Literal["degrade"]
    rate: Rate | None = None
    delay: Time | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.rate is None and self.delay is None:
            raise SettingError("rate", "missing; give the link's new rate, its new delay, or both")
        return self

    @staticmethod
    def _rate_factor(rate_bps: float, indices: frozenset[int], target: EventTarget) -> float:
        """Parallel links share the rate. Each of a GPU's links to a circuit switch has the rate of them all."""
        links = [target.fabric.links[index] for index in sorted(indices)]
        if links[0].role is LinkRole.CIRCUIT:
            del links[1:]
        each_bps = target.settings.link_payload_bps(target.fabric, links[0], rate_bps / len(links))
        return each_bps / fmean(link.properties.rate_bps for link in links)

    def effects(self, target: EventTarget) -> list[Effect]:
        name, links = self._find(target.fabric)
        factor = self._rate_factor(self.rate, links, target) if self.rate else None
        changes = [format_rate(self.rate)] if self.rate else []
        changes += [] if self.delay is None else [f"a delay of {format_time(self.delay)}"]
        return self._during(f"{name} has {' and '.join(changes)}", links=links, rate_factor=factor, delay_s=self.delay)


class LossSettings(_OnLink):
    kind: Literal["loss"]
    loss: Annotated[Percent, Field(gt=0)]

    def effects(self, target: EventTarget) -> list[Effect]:
        name, links = self._find(target.fabric)
        return self._during(f"{name} loses {format_percent(self.loss)} of its frames", links=links, loss=self.loss)


class JitterSettings(_OnLink):
    kind: Literal["jitter"]
    jitter: Annotated[Time, Field(gt=0)]

    def effects(self, target: EventTarget) -> list[Effect]:
        name, links = self._find(target.fabric)
        check_jitter(self.jitter, min(target.fabric.links[link].properties.delay_s for link in links), ("jitter",))
        return self._during(f"{name} has {format_time(self.jitter)} of jitter", links=links, jitter_s=self.jitter)


class SlowRankSettings(_Timed):
    kind: Literal["slow-rank"]
    rank: Rank
    factor: float = Field(gt=1, le=1000)

    def effects(self, target: EventTarget) -> list[Effect]:
        target.check_rank(self.rank, "rank")
        title = f"rank {self.rank} computes {self.factor:g} times slower"
        return self._during(title, slow_rank=self.rank, slowdown=self.factor)


class BackgroundSettings(_Timed):
    name: str | None = None
    src: Rank
    dst: Rank
    rate: Rate

    def effects(self, target: EventTarget) -> list[Effect]:
        target.check_rank(self.src, "src")
        target.check_rank(self.dst, "dst")
        if self.src == self.dst:
            raise SettingError("dst", "the flow would not leave its GPU; name another rank")
        if target.fabric.switches:
            raise SettingError((), "nothing holds a circuit for a background flow; make it a job instead")
        title = self.name or f"{format_rate(self.rate)} from rank {self.src} to rank {self.dst}"
        return self._during(title, flow=(self.src, self.dst), flow_bps=self.rate)


Event = Annotated[
    CutSettings
    | LostWavelengthSettings
    | DownSettings
    | DegradeSettings
    | LossSettings
    | JitterSettings
    | SlowRankSettings,
    Field(discriminator="kind"),
]
