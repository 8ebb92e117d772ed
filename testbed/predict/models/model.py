"""The interface between `predict` and a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from stepwire.errors import SettingError
from stepwire.notices import Notice
from stepwire.testbed.predict.findings import Finding
from stepwire.testbed.predict.loading.fold_choice import smallest_fold
from stepwire.testbed.predict.notices.rules import EstimateRule
from stepwire.testbed.predict.solvers.bound import LinkBound, busiest_link, link_bound
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import count_messages


class NoEstimateError(Exception):
    """A model has no answer for this scenario. The message says why."""


class NeverEndsError(NoEstimateError):
    pass


def simulated_messages(scenario: Scenario) -> int:
    """In all the iterations that a simulation must follow."""
    plan = scenario.circuit_plan.sliced(scenario.plan) if scenario.circuit_plan else scenario.plan
    return count_messages(plan) * (scenario.settings.iterations if scenario.effects else 1)


def quick_messages(scenario: Scenario) -> int:
    """Plans on real GPUs have many alike channels, which folding takes together."""
    is_worth_folding = scenario.fabric.gpu and not (scenario.effects or scenario.folding)
    return budgets.QUICK_MESSAGES if is_worth_folding else budgets.FLOW_MESSAGES


@dataclass(frozen=True)
class Question:
    """A scenario to predict, with what the models share."""

    scenario: Scenario
    asked_for: str | None  # the one model that the user named
    may_fold: bool  # whether some model that will run can follow a fold

    @cached_property
    def solvers(self) -> Solvers:
        return solvers_for(self.scenario)

    @property
    def whole_messages(self) -> int:
        """The most that the flow model follows without folding."""
        return budgets.FLOW_MESSAGES if self.asked_for else quick_messages(self.scenario)

    @cached_property
    def smaller(self) -> Scenario:
        """The scenario, folded if it is too large to follow whole."""
        scenario = self.scenario
        if self.may_fold and scenario.settings.fold is None and simulated_messages(scenario) > self.whole_messages:
            return self.folded
        return scenario

    @cached_property
    def folded(self) -> Scenario:
        """As far as it can be."""
        with suppress(SettingError):  # the circuits' policy may refuse the folded job
            return smallest_fold(self.scenario) or self.scenario
        return self.scenario

    @cached_property
    def bound(self) -> LinkBound:
        """Where a program's iterations differ, the bound of the lightest."""
        scenario = self.scenario
        folding = None if self.smaller is scenario else self.smaller.folding
        if folding and folding.fold.hop_bytes is not None and not scenario.effects:  # it has routed the whole job
            return busiest_link(scenario.fabric, folding.fold.hop_bytes, folding.fold.tier_bytes)
        plans = scenario.plans[:1] if scenario.circuit_plan else scenario.plans
        bounds = (link_bound(plan, self.solvers.paths, scenario.effects) for plan in plans)
        return min(bounds, key=lambda bound: bound.time_s)


class Model(ABC):
    name: str  # as `--model` takes it
    is_default = False  # whether it runs when no model is named
    can_follow_a_fold = False
    rules: Sequence[EstimateRule] = ()

    @property
    def key(self) -> str:
        """Its name under `predicted` in results."""
        return self.name.replace("-", "_")

    def settles(self, question: Question, doubted: Finding) -> bool:
        """Whether it should run unasked, because the best of the default models has a doubt."""
        return False

    @abstractmethod
    def estimate(self, question: Question) -> Finding:
        """Raises `NoEstimateError`, or `InputError` if the user asked for this model and it cannot serve."""

    def times_s(self, question: Question) -> list[float]:
        """The estimate's iteration times alone, for a model that can give them more quickly."""
        estimate = self.estimate(question).estimate
        return estimate.get("iteration_times_s", [estimate["iteration_time_s"]])

    def is_in_reach(self, question: Question) -> bool:
        """Whether it is worth the wait, so that a sweep's points all have the same model."""
        return True

    def notices(self, finding: Finding) -> list[Notice]:
        return [notice for rule in self.rules for notice in rule(finding)]
