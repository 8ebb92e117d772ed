"""The fluid models know nothing of pauses, rate control or spraying. These rules find where that may matter."""

from collections.abc import Iterator
from itertools import pairwise

from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.path_selection.catalogue import AT_SENDERS
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.notices import Notice, doubt
from stepwire.testbed.predict.findings import MODEL_ERROR_LIMIT, Finding, Variants
from stepwire.testbed.predict.solvers.congestion import UNKNOWN, congested_hop, has_buffer_cycle
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.units import format_time

_ASK = "`predict --model packet` and a run include"
_FAMILY = "roce-"  # of these doubts' codes
_ACK_EXTRA_BYTES = 12  # beyond a packet's header
_UEC_ACK_EVERY = 4
_AT_LINE_RATE_WHEN_ALONE = ("none", "dcqcn", "nscc")


def _messages_of_a_pair_overlap(timeline: Timeline) -> bool:
    in_order = sorted(timeline.flows, key=lambda flow: (flow.src, flow.dst, flow.handed_over_s))
    return any(
        (first.src, first.dst) == (second.src, second.dst) and second.handed_over_s < first.end_s - first.path.delay_s
        for first, second in pairwise(in_order)
    )


def _of_congestion(design: RoceDesign, timeline: Timeline | None) -> Iterator[Notice]:
    config = design.config
    hop = congested_hop(design, timeline) if timeline else UNKNOWN
    if hop is None and any(effect.links or effect.flow for effect in design.effects):
        hop = UNKNOWN
    if hop is None:
        return
    reactions = "trims" if config.trimming else "drops"
    if config.pfc:
        reactions = "PFC's pauses"
    if config.has_congestion_control:
        reactions += " and DCQCN's rate cuts" if config.dcqcn else " and congestion control"
    if hop == UNKNOWN:
        where = "Wherever a switch's port is congested,"
    else:
        where = f"A queue builds at {design.fabric.hop_name(hop)}, and"
    text = (
        f"{where} the model leaves out {reactions}. "
        f"They usually lengthen the time, also for flows that do not cross that port. {_ASK} them."
    )
    yield doubt("roce-congestion", text, "transport")
    if config.pfc and timeline and has_buffer_cycle(design, list({flow.path.hops for flow in timeline.flows})):
        text = "The routes' buffers depend on each other in a cycle, so PFC may deadlock."
        yield doubt("roce-deadlock", text, "transport.pfc")


def _of_paths(design: RoceDesign, paths: Paths, timeline: Timeline | None) -> Iterator[Notice]:
    if not paths.spread:
        return
    if timeline is None or any(min(paths.hop_shares(flow.path).values()) < 1 for flow in timeline.flows):
        config = design.config
        how = f"`routing: {config.routing}`" if config.routing != "ecmp" else f"`queue_pairs: {config.queue_pairs}`"
        if config.routing in AT_SENDERS:
            how = "spraying"
        text = f"The model gives each pair the one path that ECMP would, and leaves out {how}. {_ASK} it."
        yield doubt("roce-paths", text, "transport.routing")


def _of_turns(variants: Variants) -> Iterator[Notice]:
    fair_s = variants.other_sharing_s
    if not fair_s or abs(fair_s / variants.mean_s - 1) > MODEL_ERROR_LIMIT:
        found = f" Fair sharing gives {format_time(fair_s)}." if fair_s else ""
        text = f"A NIC serves its queue pairs in turn, which is neither of the model's ways to share a link.{found}"
        yield doubt("roce-turns", text)


def _of_queue_pairs(design: RoceDesign, timeline: Timeline | None) -> Iterator[Notice]:
    config = design.config
    if config.queue_pairs == "per-flow" and (timeline is None or _messages_of_a_pair_overlap(timeline)):
        text = f"The model sends a pair's messages one after another, and here they take turns. {_ASK} that."
        yield doubt("roce-queue-pairs", text, "transport.queue_pairs")
    if config.congestion_control not in _AT_LINE_RATE_WHEN_ALONE:
        text = f"The model leaves out {config.congestion_control}, which can slow even a lone flow. {_ASK} it."
        yield doubt("roce-control", text, "transport.congestion_control")
    if config.window:
        yield doubt("roce-window", f"The model leaves out the queue pairs' window. {_ASK} it.", "transport.window")
    ack_share = (config.header_bytes + _ACK_EXTRA_BYTES) / config.packet_bytes / (config.ack_every or _UEC_ACK_EVERY)
    used = {hop for flow in timeline.flows for hop in flow.path.hops} if timeline else set()
    if ack_share > MODEL_ERROR_LIMIT / 2 and (timeline is None or any(hop ^ 1 in used for hop in used)):
        text = f"The model leaves out ACKs, which take about {ack_share:.0%} of a link that is used both ways."
        yield doubt("roce-acks", text, "transport.ack_every")


def nics_and_switches(finding: Finding) -> list[Notice]:
    design = data_plane_of(finding.scenario.transport)
    if design is None:
        return []
    if finding.finer:  # whose messages show where these apply
        return [notice for notice in finding.finer.notices if notice.code.startswith(_FAMILY)]
    timeline = max(finding.timelines, key=lambda each: each.time_s, default=None)
    if timeline and not timeline.flows:
        return []
    doubts = [*_of_congestion(design, timeline), *_of_paths(design, finding.solvers.paths, timeline)]
    if finding.variants:
        doubts += _of_turns(finding.variants)
    doubts += _of_queue_pairs(design, timeline)
    if design.config.best_effort and (doubts or design.lossy_links):
        text = "Best-effort cuts late messages short, so a run can be faster than the model and its bound."
        doubts.append(doubt("roce-best-effort", text, "transport"))
    return doubts
