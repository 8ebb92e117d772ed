"""A folded job, and the whole one that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import HopBytes
from stepwire.testbed.scenario.messages.loads import Loads
from stepwire.workloads.plan.tasks import Plan


@dataclass(frozen=True, kw_only=True)
class Fold:
    fabric: Fabric
    plan: Plan
    effects: tuple[Effect, ...]
    ranks: list[int]  # of the whole job
    loads: Loads  # of the whole job's collectives
    link_shares: dict[str, float]  # by tier: a shared link's rate ÷ that of one link in the whole fabric
    tier_bytes: dict[str, float]  # that the whole job sends over each tier's links
    hop_bytes: HopBytes | None  # the same by hop, on its busiest links at least, if every message was hashed
    event_doubts: list[str]
    hashed_s: dict[str, float]  # for each tier whose links ECMP picks among, the time that the busiest needs
    waits_only: list[str]  # the kinds of collective of which no message is left
    may_be_held_back: bool  # by a connection's limit, in some collective of the whole job
    sampled: bool  # whether some collective had too many messages to route them all
    # On the rank that has most: waits that rest on alpha-beta, and time by which collectives are too slow when alone.
    estimated_s: float
    excess_s: float
    shortened_s: float  # on that rank too: the collectives between servers that lost ranks


@dataclass(frozen=True)
class Folding:
    fold: Fold
    whole_fabric: Fabric
    whole_plan: Plan
    whole_effects: Sequence[Effect]
    difference: float | None = None  # by the flow model, the folded iteration ÷ the whole one − 1
