"""The doubt on a prediction that followed windows by a formula."""

from collections.abc import Iterator

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice, doubt
from stepwire.testbed.predict.findings import Finding
from stepwire.testbed.predict.solvers.window_formula import left_out_s
from stepwire.testbed.scenario import budgets


def windows_by_formula(finding: Finding, time_s: float) -> Iterator[Notice]:
    timeline = finding.timelines[0] if finding.timelines else None
    added_s = left_out_s(finding.scenario.plan, finding.solvers.paths.fabric, finding.solvers.alpha_beta, timeline)
    if added_s > DOUBT_THRESHOLD * time_s:
        text = (
            "Windows were followed by a formula, which leaves out that credits and ACKs queue behind data. That may "
            f"add as much as {added_s / time_s:.0%}, or more where other traffic shares the links."
        )
        if timeline and 0 < timeline.unfollowed_slices <= budgets.MAX_SLICES:
            text += f" `predict --model flow` takes the time to follow their {timeline.unfollowed_slices:,} slices."
        yield doubt("windows-by-formula", text, "nccl")
