"""Predicts a search's candidates. Layouts go in the order of their least times, until the rest cannot win."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple, cast

from stepwire.emulator.faults.settings import SlowRankSettings
from stepwire.emulator.transports.packet_settings import PacketSettings
from stepwire.errors import InputError, SettingError, under
from stepwire.monitoring.analysis.best import best_mean_s, best_of
from stepwire.results.search import Candidate, CandidateFigures
from stepwire.testbed.predict.estimating import estimates_of
from stepwire.testbed.predict.loading.build import at_each_size, build
from stepwire.testbed.scenario.building.hardware import hardware_of
from stepwire.testbed.scenario.building.plans import cluster_of
from stepwire.testbed.scenario.parsing.parser import ParsedScenario
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.search.layouts import (
    as_overrides,
    changes_for,
    is_present,
    layouts,
    micro_batches_with,
    placements,
    schedules,
)
from stepwire.testbed.tools.search.least_time import BusiestLinks, least_time_s
from stepwire.workloads.kinds.llm.job import TrainingJob
from stepwire.workloads.kinds.llm.settings import LlmSettings

# So that the ranking shows more than the winner, layouts that cannot win are predicted too, up to either of these.
_SHOWN_LAYOUTS = 16
_SHOWN_MESSAGES = 10_000
_MARGIN = 1.005  # for a folded prediction that is a little short
Changes = dict[str, object]  # to the settings of an `llm` workload


class Outcome(NamedTuple):
    figures: CandidateFigures | None
    problem: str = ""
    too_large: bool = False  # for its GPUs' memory
    messages: int = 0  # that the flow model followed one by one


Predictor = Callable[[Sequence[ParsedScenario]], list[Outcome]]


def _fits(scenario: Scenario) -> bool:
    workload = scenario.settings.workload
    return not isinstance(workload, LlmSettings) or workload.job(cluster_of(scenario.whole_fabric, 0)).memory.fits


def outcome_of(parsed: ParsedScenario, model: str | None) -> Outcome:
    try:
        scenario = build(parsed.settings, parsed.name, parsed.document)
        if at_each_size(scenario):
            raise scenario.error(
                ("workload", "size"), "a candidate has one time; give one size, and vary workload.size"
            )
        if not _fits(scenario):
            return Outcome(None, too_large=True)
        estimates = estimates_of(scenario, model)
    except InputError as error:
        return Outcome(None, str(error))
    best = best_of(estimates)
    if best is None:
        return Outcome(None, f"in the {model} model it never ends")
    hardware = hardware_of(scenario)
    figures: CandidateFigures = {
        "iteration_time_s": best_mean_s(best),
        "model": best["model"],
        "doubts": best["doubts"],
        "cost_usd": hardware["cost_usd"],
        "power_w": hardware["power_w"],
        "gpu_memory_bytes": scenario.whole_plan.memory_bytes or None,
    }
    fcts_s = estimates[best["model"]].get("fct_s")
    return Outcome(figures, messages=fcts_s["count"] if fcts_s else 0)


@dataclass
class Tally:
    candidates: list[Candidate] = field(default_factory=list)
    too_large: int = 0
    too_slow: int = 0  # ruled out by their least times
    problems: Counter[str] = field(default_factory=Counter)

    def add(self, settings: Mapping[str, object], outcome: Outcome) -> None:
        if outcome.figures:
            self.candidates.append(cast(Candidate, {"settings": dict(settings), **outcome.figures}))
        elif outcome.too_large:
            self.too_large += 1
        else:
            self.problems[outcome.problem] += 1


class LayoutSearch:
    """The layouts at one combination of the varied keys."""

    def __init__(self, parsed: ParsedScenario, suit_events: bool, tally: Tally) -> None:
        """With `suit_events`, the work is also shared out to suit the slow ranks."""
        settings = parsed.settings
        self._parsed = parsed
        self._tally = tally
        self._is_replanning = suit_events
        if not isinstance(settings.workload, LlmSettings) or settings.workload.switch_to:
            problem = "only one job of `kind: llm`, without switch_to, has layouts to try"
            raise parsed.document.error(("workload",), f"{problem}; use --vary alone")
        self._workload = settings.workload
        with under("fabric"):
            fabric = settings.fabric.build(settings.seed)
        self._cluster = cluster_of(fabric, settings.seed)
        self._links = BusiestLinks(fabric, settings.nccl_variables, isinstance(settings.transport, PacketSettings))
        slow = [event for event in settings.events or () if isinstance(event, SlowRankSettings)]
        self._slowdowns = {event.rank: event.factor for event in slow if suit_events}
        self._waiting: list[tuple[float, int, bool, Changes]] = []
        self._order = count()

    def _job(self, changes: Changes, slowdowns: Mapping[int, float] | None = None) -> TrainingJob:
        return self._workload.model_copy(update=changes).job(self._cluster, slowdowns=slowdowns)

    def _suited(self, changes: Changes) -> Changes:
        whole_batch = {"global_batch": self._workload.sequences(self._cluster.ranks), "micro_batches": None}
        job = self._job(changes | whole_batch, self._slowdowns)
        return changes | {"global_batch": None, "micro_batches": tuple(job.micro_batches), "layers": job.layers}

    def _variants(self, keeps_schedule: bool) -> Iterator[list[Changes]]:
        """Candidates in sets that have the same compute and memory."""
        ranks = self._cluster.ranks
        unequal = self._slowdowns or isinstance(self._workload.gpu, tuple)
        workload = self._workload
        server_gpus = self._cluster.server_of.count(self._cluster.server_of[0])
        for parallel in layouts(workload, ranks, server_gpus, workload.splits_sequences):
            tried = schedules(workload, parallel, micro_batches_with(workload, ranks, parallel))
            for schedule in tried[:1] if keeps_schedule else tried:
                each = [changes_for(workload, ranks, parallel, order, schedule) for order in placements(parallel)]
                yield from ([one] for one in each) if unequal or workload.sync_every > 1 else [each]

    def _list(self, keeps_schedule: bool) -> None:
        for alike in self._variants(keeps_schedule):
            try:
                alike = [self._suited(alike[0])] if self._slowdowns else alike
                job = self._job(alike[0])
                if not job.memory.fits:
                    self._tally.too_large += len(alike)
                    continue
                time_s = least_time_s(job)
            except SettingError as error:
                self._tally.problems[str(error)] += len(alike)
                continue
            for changes in alike:
                heappush(self._waiting, (time_s, next(self._order), False, changes))

    def _next(self, limit_s: float, most: int) -> list[Changes]:
        """A least time counts compute alone at first, and the network once the candidate comes to the front."""
        chosen: list[Changes] = []
        while self._waiting and self._waiting[0][0] <= limit_s and len(chosen) < most:
            _, order, with_network, changes = heappop(self._waiting)
            if with_network:
                chosen.append(changes)
                continue
            try:
                heappush(self._waiting, (least_time_s(self._job(changes), self._links.time_s), order, True, changes))
            except SettingError as error:
                self._tally.problems[str(error)] += 1
        return chosen

    def run(self, point: Mapping[str, object], predictor: Predictor, batch: int, exact: int, within: float) -> None:
        """The `exact` fastest are all predicted, and so is any that is `within` that share of the fastest."""
        self._list(keeps_schedule=self._is_replanning or "workload.schedule" in point)
        times_s: list[float] = []
        limit_s = float("inf")
        settings = self._parsed.settings
        messages = 0
        while chosen := self._next(limit_s, batch):
            each = (settings.model_copy(update={"workload": self._workload.model_copy(update=c)}) for c in chosen)
            outcomes = predictor([self._parsed._replace(settings=own) for own in each])
            for changes, outcome in zip(chosen, outcomes, strict=True):
                self._tally.add({**point, **as_overrides(self._workload, changes)}, outcome)
                with suppress(SettingError):  # the present layout may not fit
                    if outcome.figures and not point and is_present(self._workload, self._cluster, changes):
                        self._tally.candidates[-1]["present"] = True
            times_s = sorted(times_s + [each.figures["iteration_time_s"] for each in outcomes if each.figures])
            messages += sum(outcome.messages for outcome in outcomes)
            if len(times_s) >= exact and (len(times_s) >= _SHOWN_LAYOUTS or messages >= _SHOWN_MESSAGES):
                limit_s = _MARGIN * max(times_s[exact - 1], times_s[0] * (1 + within))
        self._tally.too_slow += len(self._waiting)
