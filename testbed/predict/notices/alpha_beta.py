"""Doubts about alpha-beta."""

from collections.abc import Iterator

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice, doubt
from stepwire.testbed.predict.findings import Finding, Gap
from stepwire.testbed.predict.notices.windows import windows_by_formula
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time

_WITH_DOUBTS_OF_THEIR_OWN = Gap.CONGESTION_CONTROL, Gap.LOSS_RECOVERY, Gap.JITTER


def never_ends(finding: Finding) -> Iterator[Notice]:
    if finding.never_ends:
        yield doubt("never-ends", finding.never_ends, "events")


def raised_to_the_bound(finding: Finding) -> Iterator[Notice]:
    if own_s := finding.estimate.get("raised_from_s"):
        text = (
            f"Alpha-beta's own figure of {format_time(own_s)} is faster than the busiest link allows, "
            "so this is that link's bound. The true time is at least as long."
        )
        yield doubt("raised-to-the-bound", text)


def gaps(finding: Finding) -> Iterator[Notice]:
    for gap in finding.gaps:
        is_explained = gap is Gap.SHARED_LINKS and "raised_from_s" in finding.estimate
        if not (is_explained or gap in _WITH_DOUBTS_OF_THEIR_OWN):
            yield doubt("left-out", f"Alpha-beta leaves out {gap}.")


def windows(finding: Finding) -> Iterator[Notice]:
    if not finding.finer:
        yield from windows_by_formula(finding, finding.time_s)


def far_from_the_flow_model(finding: Finding) -> Iterator[Notice]:
    if finding.finer:
        apart = finding.time_s / finding.finer.estimate["iteration_time_s"] - 1
        if abs(apart) > DOUBT_THRESHOLD:
            text = f"Alpha-beta is {apart:+.1%} from the flow model, which follows every message."
            yield doubt("far-from-the-flow-model", text)


def _may_overlap(scenario: Scenario) -> bool:
    """Whether two collectives can be under way at once: on two streams, or on different ranks."""
    tasks = {(task.stream, task.groups) for task in scenario.plan.collectives}
    return len({(stream, frozenset(groups.place)) for stream, groups in tasks}) > 1


def unchecked(finding: Finding) -> Iterator[Notice]:
    """Where no other model shows whether collectives or their chunks get in each other's way."""
    if finding.finer:
        return
    if _may_overlap(finding.scenario):
        text = (
            "Alpha-beta prices each collective alone. Collectives overlap here, and any links that they share make "
            "them slower."
        )
        yield doubt("collectives-overlap", text)
    elif any(task.methods for task in finding.scenario.plan.collectives):
        text = "Alpha-beta only estimates how the chunks or rings of a collective queue behind each other."
        yield doubt("chunks-estimated", text)
