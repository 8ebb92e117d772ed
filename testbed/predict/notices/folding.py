"""What to say about a folded job: what was kept, and where folding may have changed the time."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from stepwire.testbed.predict.manifest_parts import level_infos
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time

_LIMIT = 0.02  # of an iteration
NOT_FOLDED = "The job is whole, not folded: nothing in it repeats, or every fold would change its time."


def _of_a_guess(scenario: Scenario, time_s: float) -> Iterator[str]:
    assert scenario.folding
    fold = scenario.folding.fold
    for tier, hashed_s in fold.hashed_s.items():
        if hashed_s > _LIMIT * time_s:
            yield (
                f"Folding makes the {tier} links that ECMP picks among into one, as slow as the busiest of them. It "
                f"cannot tell which flows collide there, and that link is busy for {format_time(hashed_s)}."
            )
    if fold.sampled:
        yield "A collective has too many messages to route them all, so folding took its links' loads from a sample."
    if fold.estimated_s > _LIMIT * time_s:
        yield (
            f"Folding replaces the way that some collectives' messages wait for each other with alpha-beta's "
            f"estimate of it, which is {format_time(fold.estimated_s)} in all."
        )
    if fold.effects and fold.shortened_s > _LIMIT * time_s:
        yield (
            "A rank that an event holds up delays a short ring differently from a long one. The collectives that "
            f"were shortened take {format_time(fold.shortened_s)} in all."
        )
    if fold.excess_s > _LIMIT * time_s:
        yield f"Some folded collectives are slower than the whole ones, by up to {format_time(fold.excess_s)} in all."


def fold_doubts(scenario: Scenario, time_s: float) -> list[str]:
    """Each known reason why the folded iteration may be more than 2% from the whole one."""
    if (folding := scenario.folding) is None:
        return []
    doubts = [*folding.fold.event_doubts]
    if folding.difference is None:
        doubts += _of_a_guess(scenario, time_s)
    if scenario.roce or scenario.transport.has_congestion_control or scenario.transport.may_drop:
        doubts.append("A folded job has fewer and longer flows, so its queues, losses and congestion control differ.")
    return doubts


def _circuit_scale(scenario: Scenario, whole_bytes: float) -> float:
    """The whole job's bytes between servers ÷ the folded job's."""
    if not whole_bytes:
        return 0.0
    own_bytes = AlphaBeta(Paths(scenario.fabric)).tier_bytes(scenario.plan).get("circuit", 0)
    return whole_bytes / own_bytes if own_bytes else 0.0


def fold_summary(scenario: Scenario, time_s: float) -> dict[str, Any] | None:
    """As it appears under `folded` in results."""
    if (folding := scenario.folding) is None:
        return None
    return {
        "ranks": scenario.ranks,
        "whole_ranks": folding.whole_fabric.gpus,
        "kept": folding.fold.ranks,
        "link_shares": folding.fold.link_shares,
        "levels": [asdict(level) for level in level_infos(folding.whole_fabric, folding.whole_effects)],
        "tier_bytes": folding.fold.tier_bytes,
        "circuit_scale": _circuit_scale(scenario, folding.fold.tier_bytes.get("circuit", 0)),
        "difference": folding.difference,
        "doubts": fold_doubts(scenario, time_s),
    }


def fold_notes(scenario: Scenario) -> Iterator[str]:
    if (folding := scenario.folding) is None:
        yield from [NOT_FOLDED] if scenario.settings.fold else []
        return
    note = (
        f"The job is folded: {scenario.ranks:,} of its {folding.whole_fabric.gpus:,} ranks stand for all. Its flows "
        "are merged, and the latencies of the steps that are left out are a computed wait."
    )
    if folding.fold.waits_only:
        note += f" So is all of the time of these collectives: {', '.join(folding.fold.waits_only)}."
    if folding.difference is not None:
        note += f" By the flow model, folding changes the iteration by {folding.difference:+.1%}."
    yield note
