"""What a model finds, and what the rules for notices are given to judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice
from stepwire.results.prediction import (
    Estimate,
)
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.scenario import Scenario

MODEL_ERROR_LIMIT = DOUBT_THRESHOLD - 0.01  # a virtual run's scale may add the other 1%


class Gap(StrEnum):
    """Something that a model may leave out. The value completes "it leaves out ..."."""

    SHARED_LINKS = "links that several senders share"
    FEW_LONG_HAUL_STEPS = "that few of a ring's steps wait for the long haul"
    POLICY_ORDER = "the order in which the policy serves collectives"
    EVENTS = "timed events"
    BACKGROUND = "background flows"
    BURSTS = "bursts that overtake background flows"
    OTHER_JOBS = "contention between jobs"
    LOSS_RECOVERY = "loss recovery"
    CONGESTION_CONTROL = "congestion control"
    JITTER = "jitter"


@dataclass(frozen=True, kw_only=True)
class Variants:
    """The flow model's mean iteration as predicted, and with small changes. Each is left out if it costs too much."""

    mean_s: float
    other_sharing_s: float | None = None
    nudged_s: tuple[float, ...] = ()  # with ranks and messages a little early or late
    scaled_change: float = 0.0  # in the time, when a byte factor leaves gloo's rings fewer segments
    notices_wait_s: float = 0.0  # what gloo's rings may lose when ready-to-receive messages queue behind data


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One model's estimate, with what it rests on."""

    scenario: Scenario  # that the model followed, which may be a fold of the one asked about
    solvers: Solvers
    estimate: Estimate
    time_s: float  # of the scenario that it followed
    gaps: Sequence[Gap] = ()
    timelines: Sequence[Timeline] = ()
    variants: Variants | None = None
    # `predict` adds these.
    finer: "Finding | None" = None  # that of a more detailed model
    never_ends: str = ""  # why a more detailed model's job never ends
    notices: Sequence[Notice] = ()


@dataclass(frozen=True)
class Situation:
    """A scenario, and whatever the models have found for it."""

    scenario: Scenario
    solvers: Solvers
    findings: Mapping[str, Finding] = field(default_factory=dict)  # by model, the most detailed first

    @property
    def followed(self) -> Scenario:
        """The scenario that the most detailed model followed."""
        return next((finding.scenario for finding in self.findings.values()), self.scenario)
