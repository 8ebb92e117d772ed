"""Chooses how far to fold a job, and checks the fold against the whole job where the flow model can take both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf
from statistics import fmean

from stepwire.emulator.circuits.policies import CHOOSE_BETWEEN_NETWORKS
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.progress import report
from stepwire.testbed.predict.folding.events import affected_ranks
from stepwire.testbed.predict.folding.fold import Fold, FoldBuilder
from stepwire.testbed.predict.folding.kept_ranks import KeptRanks
from stepwire.testbed.predict.folding.symmetry import Digit, digits_of
from stepwire.testbed.predict.solvers.flow import WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.circuits.planning import CircuitPlan, plan_circuits
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.workloads.actions.expansion import count_messages
from stepwire.workloads.plan.tasks import Plan

_QUICK_MESSAGES = 1000  # merged tensor-parallel messages are large, so more of them make a run slow
_CHECKED_MESSAGES = 150_000
_CHECKED_WORK = 15_000_000
_CLOSE_ENOUGH = 0.005
_TOO_FAR = 0.015  # this leaves some of 2% for the byte factor
_PHASED_POLICIES = ("on-demand", "provisioned")


@dataclass(frozen=True)
class Folding:
    fold: Fold
    circuit_plan: CircuitPlan | None
    whole_fabric: Fabric
    whole_plan: Plan
    whole_effects: Sequence[Effect]
    difference: float | None = None  # by the flow model, the folded iteration ÷ the whole one − 1


@dataclass(frozen=True)
class WholeJob:
    settings: ScenarioSettings
    fabric: Fabric
    plan: Plan
    effects: Sequence[Effect]
    circuits: OcsSettings | None
    spread: bool  # the transport uses all of a pair's equal-cost routes

    @cached_property
    def _digits(self) -> list[Digit]:
        if self.circuits and self.circuits.packet and not self.circuits.packet.is_one_switch:
            return [Digit(1, self.fabric.gpus)]  # a packet network of another shape has no levels
        if self.circuits and self.circuits.packet and self.circuits.ocs.policy in CHOOSE_BETWEEN_NETWORKS:
            return [Digit(1, self.fabric.gpus)]  # they choose by each pair's own messages, which folding changes
        return digits_of(
            self.fabric, self.plan, self.circuits is not None and self.circuits.ocs.policy in _PHASED_POLICIES
        )

    def _kept(self, each: int) -> KeptRanks:
        return KeptRanks(self._digits, each, [affected_ranks(effect, self.fabric) for effect in self.effects])

    def _fold(self, kept: KeptRanks, simulate: bool = False) -> Fold:
        report("folding")
        return FoldBuilder(self.fabric, self.plan, kept, self.spread, simulate).fold(self.effects)

    def _circuit_plan(self, fabric: Fabric, plan: Plan, effects: Sequence[Effect]) -> CircuitPlan | None:
        if self.circuits is None:
            return None
        return plan_circuits(self.circuits, fabric, plan, self.settings.warmup).during(fabric, effects)

    def circuit_plan(self) -> CircuitPlan | None:
        return self._circuit_plan(self.fabric, self.plan, self.effects)

    def mean_s(self) -> float | None:
        """By the flow model, if that is quick."""
        return self._mean_s(self.fabric, self.plan, self.effects)

    def _folding(self, fold: Fold, difference: float | None = None) -> Folding:
        circuit_plan = self._circuit_plan(fold.fabric, fold.plan, fold.effects)
        return Folding(fold, circuit_plan, self.fabric, self.plan, self.effects, difference)

    def smallest(self) -> Folding | None:
        """With one GPU of each server where that is possible, or None if nothing repeats."""
        kept = self._kept(1)
        return self._folding(self._fold(kept)) if len(kept.ranks) < self.fabric.gpus else None

    def _larger_and_larger(self) -> list[KeptRanks]:
        """Starting with the smallest that sends each kind of traffic as packets, if there is such a fold."""
        most = max((digit.size for digit in self._digits), default=1)
        by_size = {len(kept.ranks): kept for kept in (self._kept(2**power) for power in range(1, most.bit_length()))}
        folds = [kept for size, kept in by_size.items() if size < self.fabric.gpus]
        return folds or [kept for kept in [self._kept(1)] if len(kept.ranks) < self.fabric.gpus]

    def for_a_run(self) -> Folding | None:
        """The smallest fold that the flow model finds right, or if it cannot tell then one that is quick to run."""
        whole_s = None if self.spread else self.mean_s()  # the model hashes each pair onto one route
        if whole_s is None:
            kept = self._kept(2)
            fold = self._fold(kept) if len(kept.ranks) < self.fabric.gpus else None
            return self._folding(fold) if fold and count_messages(fold.plan) <= _QUICK_MESSAGES else self.smallest()
        difference = _TOO_FAR
        closest = None
        for fold in (self._fold(kept, simulate=True) for kept in self._larger_and_larger()):
            own = (self._mean_s(fold.fabric, fold.plan, fold.effects) or inf) / whole_s - 1
            if abs(own) < abs(difference):
                difference = own
                closest = fold
            if abs(difference) <= _CLOSE_ENOUGH:
                break
        return self._folding(closest, difference) if closest else None

    def _mean_s(self, fabric: Fabric, plan: Plan, effects: Sequence[Effect]) -> float | None:
        settings = self.settings
        if count_messages(plan) * (settings.iterations if effects else 1) > _CHECKED_MESSAGES:
            return None
        with suppress(WorkLimitError, SettingError, AbortError):
            circuit_plan = self._circuit_plan(fabric, plan, effects)
            iterations = range(-settings.warmup, settings.iterations)
            models = Solvers.of(fabric, circuit_plan, iterations, sharing=settings.flow_model or "fifo")
            models = models._replace(max_work=_CHECKED_WORK)
            each = (
                models.simulate_with_events(plan, effects, settings.iterations)
                if effects
                else models.simulate_each(plan)
            )
            return fmean(timeline.time_s for timeline in each) if each else None
        return None
