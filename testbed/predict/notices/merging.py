"""What to say about a job whose like collectives are merged."""

from collections.abc import Iterator

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice, doubt, routine
from stepwire.testbed.predict.findings import Finding, Situation
from stepwire.testbed.predict.loading.merging import added_waits_s, contended_s, lost_leads_s
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time

_WORTH_SAYING = 0.001  # of the compute


def _is_merged(scenario: Scenario) -> bool:
    return any(task.calls > 1 for task, _ in scenario.whole_plan.distinct_collectives)


def what_was_merged(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    if not _is_merged(scenario):
        return
    text = "Each pass's like collectives are merged into one, so their FCTs are not the job's own."
    plan = scenario.whole_plan
    waits_s = added_waits_s(plan)
    if waits_s > _WORTH_SAYING * plan.compute_time_s():
        text += f" The links' delays that the separate calls would meet are a computed wait of {format_time(waits_s)}."
    if scenario.merging_change:
        text += f" By the flow model, merging changes the iteration by {scenario.merging_change:+.1%}."
    yield routine("merged", f"{text} `merge: false` sends them layer by layer.", "workload.merge")


def shared_links(finding: Finding) -> Iterator[Notice]:
    """Where merging was not checked against the unmerged job, and merged calls may meet other traffic."""
    scenario = finding.scenario
    if scenario.merging_change is not None or not _is_merged(scenario):
        return
    # The model for circuits can price only the whole plan.
    alpha_beta = AlphaBeta(Paths(scenario.fabric)) if scenario.circuit_plan else finding.solvers.alpha_beta
    shared_s = contended_s(scenario.plan, scenario.fabric, alpha_beta)
    if shared_s > DOUBT_THRESHOLD * finding.time_s:
        text = (
            f"Merged collectives share their links with other traffic that needs {format_time(shared_s)} there. Layer "
            "by layer they would meet it at other moments. `merge: false` with `--model flow` follows that."
        )
        yield doubt("merged-calls-share-links", text, "workload.merge")


def unequal_ranks(finding: Finding) -> Iterator[Notice]:
    """Where merging was not checked against the unmerged job, and some ranks end each call before the others."""
    scenario = finding.scenario
    leads_s = lost_leads_s(scenario.whole_plan)
    if scenario.merging_change is None and leads_s > DOUBT_THRESHOLD * finding.time_s:
        text = (
            "Some ranks would end each of the merged collectives before the others. Layer by layer they run ahead, "
            f"which can save up to {format_time(leads_s)}. `merge: false` with `--model flow` follows that."
        )
        yield doubt("merged-calls-hold-ranks-back", text, "workload.merge")
