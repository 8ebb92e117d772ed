"""Notices on the flow model: how firm its answer is."""

from collections.abc import Iterator

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice, doubt, note, routine
from stepwire.testbed.predict.findings import MODEL_ERROR_LIMIT, Finding, Situation
from stepwire.testbed.predict.notices.windows import windows_by_formula
from stepwire.units import format_time


def windows(finding: Finding) -> Iterator[Notice]:
    assert finding.variants
    if finding.timelines[0].unfollowed_slices or finding.scenario.tcp_limit:
        yield from windows_by_formula(finding, finding.variants.mean_s)


def fair_sharing(finding: Finding) -> Iterator[Notice]:
    assert finding.variants
    if finding.solvers.sharing != "max-min" or not finding.scenario.transport.uses_kernel_frames:
        return
    fifo_s = finding.variants.other_sharing_s
    if fifo_s is None or abs(finding.variants.mean_s / fifo_s - 1) > MODEL_ERROR_LIMIT:
        found = "" if fifo_s is None else f", which gives {format_time(fifo_s)}"
        text = f"`flow_model: max-min` shares links fairly. Real ports serve first come, first served{found}."
        yield doubt("fair-sharing", text, "flow_model")


def exact_order(finding: Finding) -> Iterator[Notice]:
    variants = finding.variants
    assert variants
    if any(abs(time_s / variants.mean_s - 1) > DOUBT_THRESHOLD for time_s in variants.nudged_s):
        least_s = min(variants.mean_s, *variants.nudged_s)
        most_s = max(variants.mean_s, *variants.nudged_s)
        text = (
            "The time depends on the exact order in which messages reach a port or a circuit. With ranks and messages "
            f"slightly early or late, the model gives {format_time(least_s)} to {format_time(most_s)}."
        )
        yield doubt("exact-order", text)


def raised_to_the_bound(finding: Finding) -> Iterator[Notice]:
    if finding.estimate["iteration_time_s"] > (1 + DOUBT_THRESHOLD) * finding.time_s:
        text = "The folded job is faster than the busiest link allows, so this is that link's bound."
        yield doubt("raised-to-the-bound", text, "fold")


def disagreements(situation: Situation) -> Iterator[Notice]:
    """Another model or sharing is over 3% from the flow model. That is no reason to doubt it."""
    flow = situation.findings.get("flow")
    if not (flow and flow.variants and situation.scenario.transport.uses_kernel_frames):
        return
    if alpha_beta := situation.findings.get("alpha_beta"):
        apart = alpha_beta.time_s / flow.estimate["iteration_time_s"] - 1
        if abs(apart) > DOUBT_THRESHOLD:
            text = f"The models disagree: alpha-beta is {apart:+.1%} from the flow model, which follows every message."
            yield routine("models-disagree", text)
    fair_s = flow.variants.other_sharing_s
    if flow.solvers.sharing == "fifo" and fair_s:
        apart = fair_s / flow.variants.mean_s - 1
        if abs(apart) > DOUBT_THRESHOLD:
            text = (
                "The way that links are shared matters. Ports here serve bytes in the order in which they come, so a "
                "faster sender takes more of a shared port, and a faster link can lengthen the iteration. Max-min fair "
                f"sharing would give {format_time(fair_s)} ({apart:+.1%})."
            )
            yield note("sharing-matters", text, "flow_model")
