"""Doubts about both models that treat data as a fluid: what packets, timers and windows would add."""

from collections.abc import Iterator
from functools import partial

from stepwire.emulator.transports.roce import data_plane_of
from stepwire.notices import Notice, doubt
from stepwire.testbed.predict.findings import MODEL_ERROR_LIMIT, Finding, Gap
from stepwire.testbed.predict.solvers.framing import framing_s, storing_s
from stepwire.testbed.scenario import budgets
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import count_messages


def congestion_control(finding: Finding) -> Iterator[Notice]:
    if Gap.CONGESTION_CONTROL in finding.gaps:
        text = (
            f"The model leaves out congestion control ({finding.scenario.transport.kernel_congestion_control}), so it "
            "sends at the links' full rate. Expect a longer time."
        )
        yield doubt("congestion-control", text, "transport")


def loss_recovery(finding: Finding) -> Iterator[Notice]:
    if Gap.LOSS_RECOVERY not in finding.gaps:
        return
    if any(effect.retries for effect in finding.scenario.effects):
        text = (
            "The model follows NCCL's time-outs at a cut, where a few bytes can decide whether a connection needs one. "
            "A run over TCP takes longer to recover than the model's NICs do."
        )
    else:
        text = (
            "Frames can be lost here, to a cut, a lossy link or a full buffer. The model leaves out loss recovery, so "
            "expect a longer time."
        )
    yield doubt("loss-recovery", text)


def jitter(finding: Finding) -> Iterator[Notice]:
    scenario = finding.scenario
    if scenario.plan.collectives and scenario.largest_jitter_s:
        added_s = 2 * scenario.largest_jitter_s * finding.solvers.alpha_beta.dependent_steps(scenario.plan)
        if added_s > MODEL_ERROR_LIMIT * finding.time_s:
            yield doubt("jitter", f"The model leaves out jitter, which may add up to {format_time(added_s)}.")


def small_messages(finding: Finding) -> Iterator[Notice]:
    scenario = finding.scenario
    plan = scenario.plan
    if not plan.collectives:
        return
    if scenario.fabric.gpu and count_messages(plan) > budgets.MAX_MESSAGES:
        return  # only an emulation has gloo's headers
    design = data_plane_of(scenario.transport)
    cost = partial(storing_s, design.config.mtu_bytes) if design else framing_s
    added_s = max(finding.solvers.alpha_beta.longest_paths(plan, cost, lambda _: 0.0))
    if added_s > MODEL_ERROR_LIMIT * finding.time_s:
        if design:
            cause = "Storing and forwarding a packet"
        else:
            cause = "The model leaves out gloo's 96-byte headers and the time to store and forward a frame, which"
        yield doubt("small-messages", f"The messages are small. {cause} may add up to {added_s / finding.time_s:.0%}.")
