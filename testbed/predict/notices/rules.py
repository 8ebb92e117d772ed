"""Every rule that makes a notice about a scenario or an estimate. Notices come in the order of their rules."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stepwire.notices import Notice
from stepwire.testbed.predict.findings import Finding, Situation
from stepwire.testbed.predict.notices import (
    alpha_beta,
    choices,
    circuits,
    flow,
    fluids,
    folding,
    gloo,
    merging,
    packet,
    port_order,
    realism,
    roce,
)

ScenarioRule = Callable[[Situation], Iterable[Notice]]
EstimateRule = Callable[[Finding], Iterable[Notice]]


def _of_the_workload(situation: Situation) -> Iterable[Notice]:
    return situation.scenario.plan.notices


def _of_a_script(situation: Situation) -> Iterable[Notice]:
    recording = situation.scenario.recording
    return recording.notices() if recording else ()


def _of_the_transport(situation: Situation) -> Iterable[Notice]:
    return situation.scenario.transport.choices()


def _or_else(rules: Sequence[EstimateRule], fallback: EstimateRule) -> EstimateRule:
    """A vague doubt is worth giving only where there is no particular one."""
    return lambda finding: [notice for rule in rules for notice in rule(finding)] or fallback(finding)


OF_THE_JOB: list[ScenarioRule] = [
    _of_the_workload,
    merging.what_was_merged,
    gloo.habits,
    _of_a_script,
    folding.what_was_kept,
]
CHOICES: list[ScenarioRule] = [
    choices.algorithms,
    choices.clos_shape,
    choices.nics,
    choices.transceivers,
    _of_the_transport,
    circuits.one_way_rings,
    circuits.idle_rails,
    circuits.policy,
    circuits.left_to_packets,
    choices.parallel_links,
    choices.ecmp,
]
OF_REALISM: list[ScenarioRule] = [
    flow.disagreements,
    realism.unused_nccl_keys,
    realism.textbook_cluster,
    realism.no_software_latency,
    realism.profile_of_another_network,
    realism.tuned_nccl,
]

_OF_FLUIDS: list[EstimateRule] = [
    fluids.congestion_control,
    fluids.loss_recovery,
    fluids.jitter,
    fluids.small_messages,
    gloo.order_of_peers,
    merging.shared_links,
    merging.unequal_ranks,
]
OF_THE_FLOW_MODEL: list[EstimateRule] = [
    roce.nics_and_switches,
    folding.changed_time,
    *_OF_FLUIDS,
    flow.windows,
    flow.fair_sharing,
    gloo.scaled_segments,
    flow.exact_order,
    flow.raised_to_the_bound,
    port_order.longest_wait,
]
OF_ALPHA_BETA: list[EstimateRule] = [
    alpha_beta.never_ends,
    _or_else(
        [
            *_OF_FLUIDS,
            alpha_beta.raised_to_the_bound,
            alpha_beta.gaps,
            alpha_beta.windows,
            alpha_beta.far_from_the_flow_model,
        ],
        alpha_beta.unchecked,
    ),
    roce.nics_and_switches,
    folding.changed_time,
]
OF_THE_PACKET_MODEL: list[EstimateRule] = [
    folding.changed_time,
    gloo.order_of_peers,
    packet.randomness,
    packet.switching_after_acks,
    packet.no_check,
]


class ScenarioNotices(NamedTuple):
    notices: list[Notice]
    choices: list[Notice]  # those of them that say what was chosen for the user


def notices_for(situation: Situation, of_the_models: Sequence[Notice] = ()) -> ScenarioNotices:
    def found_by(rules: Sequence[ScenarioRule]) -> list[Notice]:
        return [notice for rule in rules for notice in rule(situation)]

    chosen = found_by(CHOICES)
    return ScenarioNotices([*found_by(OF_THE_JOB), *chosen, *of_the_models, *found_by(OF_REALISM)], chosen)
