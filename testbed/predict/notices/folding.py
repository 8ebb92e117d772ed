"""Notices on a folded job: what was kept, and where folding may have changed the time."""

from collections.abc import Iterator

from stepwire.emulator.circuits.policies import CHOOSE_BETWEEN_NETWORKS
from stepwire.notices import Notice, doubt, note
from stepwire.testbed.predict.findings import Finding, Situation
from stepwire.testbed.scenario.folding import Fold
from stepwire.testbed.scenario.scenario import Scenario, circuit_settings
from stepwire.units import format_time

_LIMIT = 0.02  # of an iteration
NOT_FOLDED = "The job is whole, not folded: nothing in it repeats, or every fold would change its time."


def _of_an_unchecked_fold(fold: Fold, time_s: float) -> Iterator[Notice]:
    for tier, hashed_s in fold.hashed_s.items():
        if hashed_s > _LIMIT * time_s:
            text = (
                f"Folding makes the {tier} links that ECMP picks among into one, as slow as the busiest of them. It "
                f"cannot tell which flows collide there, and that link is busy for {format_time(hashed_s)}."
            )
            yield doubt("fold-ecmp", text, "fold")
    if fold.sampled:
        text = "A collective has too many messages to route them all, so folding took its links' loads from a sample."
        yield doubt("fold-sampled", text, "fold")
    if fold.estimated_s > _LIMIT * time_s:
        text = (
            f"Folding replaces the way that some collectives' messages wait for each other with alpha-beta's "
            f"estimate of it, which is {format_time(fold.estimated_s)} in all."
        )
        yield doubt("fold-estimated", text, "fold")
    if fold.effects and fold.shortened_s > _LIMIT * time_s:
        text = (
            "A rank that an event holds up delays a short ring differently from a long one. The collectives that "
            f"were shortened take {format_time(fold.shortened_s)} in all."
        )
        yield doubt("fold-shortened", text, "fold")
    if fold.excess_s > _LIMIT * time_s:
        text = f"Some folded collectives are slower than the whole ones, by up to {format_time(fold.excess_s)} in all."
        yield doubt("fold-slower", text, "fold")


def _of_a_policys_choices(scenario: Scenario) -> Iterator[Notice]:
    circuits, _ = circuit_settings(scenario.settings)
    if circuits and circuits.packet and circuits.ocs.policy in CHOOSE_BETWEEN_NETWORKS:
        text = (
            f"{circuits.ocs.policy} chooses circuits by each pair's messages. One folded rail may choose differently."
        )
        yield doubt("fold-policy", text, "fold")


def fold_doubts(scenario: Scenario, time_s: float) -> Iterator[Notice]:
    """Each known reason why the folded iteration may be more than 2% from the whole one."""
    if (folding := scenario.folding) is None:
        return
    for text in folding.fold.event_doubts:
        yield doubt("fold-event", text, "events")
    if folding.difference is None:
        yield from _of_an_unchecked_fold(folding.fold, time_s)
        yield from _of_a_policys_choices(scenario)
    transport = scenario.transport
    if not transport.uses_kernel_frames or transport.has_congestion_control or transport.may_drop:
        text = "A folded job has fewer and longer flows, so its queues, losses and congestion control differ."
        yield doubt("fold-transport", text, "fold")


def changed_time(finding: Finding) -> Iterator[Notice]:
    return fold_doubts(finding.scenario, finding.time_s)


def what_was_kept(situation: Situation) -> Iterator[Notice]:
    scenario = situation.followed
    if (folding := scenario.folding) is None:
        if scenario.settings.fold:
            yield note("not-folded", NOT_FOLDED, "fold")
        return
    text = (
        f"The job is folded: {scenario.ranks:,} of its {folding.whole_fabric.gpus:,} ranks stand for all. Its flows "
        "are merged, and the latencies of the steps that are left out are a computed wait."
    )
    if folding.fold.waits_only:
        text += f" So is all of the time of these collectives: {', '.join(folding.fold.waits_only)}."
    if folding.difference is not None:
        text += f" By the flow model, folding changes the iteration by {folding.difference:+.1%}."
    yield note("folded", text, "fold")
