"""Chooses how far to fold a job, and checks the fold against the whole job where the flow model can take both."""

from contextlib import suppress
from dataclasses import replace
from math import inf
from statistics import fmean

from stepwire.emulator.circuits.policies import CHOOSE_BETWEEN_NETWORKS
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.errors import SettingError
from stepwire.progress import report
from stepwire.testbed.predict.folding.events import affected_ranks
from stepwire.testbed.predict.folding.fold import FoldBuilder
from stepwire.testbed.predict.folding.kept_ranks import ONE_RAIL, KeptRanks
from stepwire.testbed.predict.folding.symmetry import Digit, digits_of
from stepwire.testbed.predict.solvers.flow import WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.building.build import transport_for
from stepwire.testbed.scenario.building.events import retries_of
from stepwire.testbed.scenario.circuits.demand import has_many_pairs
from stepwire.testbed.scenario.circuits.planning import CircuitPlan, plan_circuits
from stepwire.testbed.scenario.folding import Fold, Folding
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.testbed.scenario.scenario import Scenario, circuit_settings
from stepwire.workloads.actions.expansion import count_messages

_CLOSE_ENOUGH = 0.005
_TOO_FAR = 0.015  # this leaves some of 2% for the byte factor
_PHASED_POLICIES = ("on-demand", "provisioned")


def circuit_plan_for(settings: ScenarioSettings, job: Scenario | Fold) -> CircuitPlan | None:
    circuits, _ = circuit_settings(settings)
    if circuits is None:
        return None
    return plan_circuits(circuits, job.fabric, job.plan, settings.warmup).during(job.fabric, job.effects)


def quick_mean_s(settings: ScenarioSettings, job: Scenario | Fold) -> float | None:
    """The mean iteration by the flow model, if that is quick."""
    if count_messages(job.plan) * (settings.iterations if job.effects else 1) > budgets.CHECKED_MESSAGES:
        return None
    with suppress(WorkLimitError, SettingError, AbortError):
        iterations = range(-settings.warmup, settings.iterations)
        solvers = Solvers.of(
            job.fabric, circuit_plan_for(settings, job), iterations, sharing=settings.flow_model or "fifo"
        )
        solvers = solvers._replace(max_work=budgets.CHECKED_WORK)
        if job.effects:
            timelines = solvers.simulate_with_events(job.plan, job.effects, settings.iterations)
        else:
            timelines = solvers.simulate_each(job.plan)
        return fmean(timeline.time_s for timeline in timelines) if timelines else None
    return None


def _digits(scenario: Scenario) -> list[Digit]:
    circuits, _ = circuit_settings(scenario.settings)
    packet = circuits.packet if circuits else None
    unfoldable = [Digit(1, scenario.ranks)]
    if packet and not packet.is_one_switch:
        return unfoldable  # a packet network of another shape has no levels
    is_phased = circuits is not None and circuits.ocs.policy in _PHASED_POLICIES
    digits = digits_of(scenario.fabric, scenario.plan, is_phased, (packet and packet.below) or 0)
    if circuits and packet and circuits.ocs.policy in CHOOSE_BETWEEN_NETWORKS:
        # They choose by each pair's own messages. Folding changes those, but least where it only leaves out rails.
        if not has_many_pairs(scenario.plan):
            return unfoldable
        return [replace(digit, symmetric=digit.symmetric and digit.role is LinkRole.SCALE_UP) for digit in digits]
    return digits


class _Folds:
    """The ways to fold one whole job."""

    def __init__(self, whole: Scenario) -> None:
        self._whole = whole
        self._digits = _digits(whole)
        self._keeps_one_rail = whole.fabric.switches is not None and has_many_pairs(whole.plan)

    def _kept(self, each: int) -> KeptRanks | None:
        """So many of each symmetric digit's values, unless that is the whole job."""
        whole = self._whole
        kept = KeptRanks(self._digits, each, [affected_ranks(effect, whole.fabric) for effect in whole.effects])
        return kept if len(kept.ranks) < whole.ranks else None

    def _fold(self, kept: KeptRanks, simulate: bool = False) -> Fold:
        report("folding")
        whole = self._whole
        builder = FoldBuilder(whole.fabric, whole.plan, kept, whole.transport.spreads_over_paths, simulate)
        return builder.fold(whole.effects)

    def _scenario(self, fold: Fold, difference: float | None = None) -> Scenario:
        whole = self._whole
        retries = retries_of(whole.settings, whole.fabric, whole.plan)
        return replace(
            whole,
            fabric=fold.fabric,
            plan=fold.plan,
            circuit_plan=circuit_plan_for(whole.settings, fold),
            effects=fold.effects,
            transport=transport_for(whole.settings, fold.fabric, fold.effects, retries),
            folding=Folding(fold, whole.fabric, whole.plan, whole.effects, difference),
        )

    def smallest(self) -> Scenario | None:
        kept = self._kept(ONE_RAIL if self._keeps_one_rail else 1)
        return self._scenario(self._fold(kept)) if kept else None

    def quick_to_run(self) -> Scenario | None:
        kept = self._kept(2)
        if kept and not self._keeps_one_rail:
            fold = self._fold(kept)
            if count_messages(fold.plan) <= budgets.UNCHECKED_FOLD_MESSAGES:
                return self._scenario(fold)
        return self.smallest()

    def _larger_and_larger(self) -> list[KeptRanks]:
        """Starting with the smallest that sends each kind of traffic as packets, if there is such a fold."""
        most = max((digit.size for digit in self._digits), default=1)
        tried = (self._kept(2**power) for power in range(1, most.bit_length()))
        by_size = {len(kept.ranks): kept for kept in tried if kept}
        if by_size:
            return list(by_size.values())
        smallest = self._kept(1)
        return [smallest] if smallest else []

    def smallest_that_takes(self, whole_s: float) -> Scenario | None:
        difference = _TOO_FAR
        closest = None
        for kept in self._larger_and_larger():
            fold = self._fold(kept, simulate=True)
            own = (quick_mean_s(self._whole.settings, fold) or inf) / whole_s - 1
            if abs(own) < abs(difference):
                difference = own
                closest = fold
            if abs(difference) <= _CLOSE_ENOUGH:
                break
        return self._scenario(closest, difference) if closest else None


def _can_fold(scenario: Scenario) -> bool:
    return not (scenario.folding or scenario.recording)


def smallest_fold(scenario: Scenario) -> Scenario | None:
    """The same job on one GPU of each server where that is possible, or None if nothing in it repeats."""
    return _Folds(scenario).smallest() if _can_fold(scenario) else None


def fold_for_a_run(scenario: Scenario) -> Scenario | None:
    """The smallest fold that the flow model finds right, or if it cannot tell then one that is quick to run."""
    if not _can_fold(scenario):
        return None
    # The flow model hashes each pair onto one route, so it cannot judge a transport that uses several.
    whole_s = None if scenario.transport.spreads_over_paths else quick_mean_s(scenario.settings, scenario)
    folds = _Folds(scenario)
    return folds.quick_to_run() if whole_s is None else folds.smallest_that_takes(whole_s)
