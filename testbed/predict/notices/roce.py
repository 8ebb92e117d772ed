"""The fluid models know nothing of pauses, rate control or spraying. This finds where that may matter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from stepwire.emulator.graph.fabric import Route
from stepwire.emulator.roce.design import RoceDesign
from stepwire.testbed.predict.notices.doubts import MODEL_ERROR_LIMIT, Variants
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.units import format_time

_ASK = "`predict --model packet` and a run include"
_MAX_WORK = 3_000_000  # routes looked at


def _from_the_nic(design: RoceDesign, route: Route) -> Route:
    """A route's hops from its first Ethernet port on, without circuit switches, which store nothing."""
    first = next((place for place, hop in enumerate(route) if design.buffers.ports[hop >> 1]), len(route))
    return tuple(hop for hop in route[first:] if not design.fabric.is_circuit_switch(design.fabric.ends(hop)[0]))


def _harmless_bytes(design: RoceDesign, hop: int) -> float:
    """A queue below this is neither marked, paused nor dropped from."""
    buffers = design.buffers
    pool_bytes = buffers.pool_bytes[design.fabric.ends(hop)[0]]
    port = buffers.ports[hop >> 1]
    shared_bytes = pool_bytes * design.config.alpha / (1 + design.config.alpha) / 2
    own = [each for each in set(buffers.ports) if each and each.own_bytes]
    own_bytes = ((each.own_bytes or 0) - (each.headroom_bytes if design.config.pfc else 0) for each in own)
    return min(shared_bytes, *own_bytes, port.ecn.min_bytes if port and port.ecn else shared_bytes)


def congested_hop(design: RoceDesign, timeline: Timeline) -> int | None:
    """The port whose queue would first pass a threshold, if every NIC shared its line rate among its active routes.

    Returns None if there is none, and -1 if that takes too long to find out.
    """
    fabric = design.fabric
    changes = []
    for flow in timeline.flows:
        route = _from_the_nic(design, flow.hops or flow.path.hops)
        if len(route) > 1:
            changes += [(flow.handed_over_s, route, 1), (flow.end_s - flow.path.delay_s, route, -1)]
    limits = {hop: _harmless_bytes(design, hop) for hop in {hop for _, route, _ in changes for hop in route[1:]}}
    active: Counter[Route] = Counter()
    queues: defaultdict[int, float] = defaultdict(float)
    loads_bps: Counter[int] = Counter()
    work = 0
    before_s = 0.0
    for now_s, together in groupby(sorted(changes), key=lambda change: change[0]):
        for hop in {*loads_bps, *queues}:
            queues[hop] += (loads_bps[hop] - fabric.properties(hop).rate_bps) / 8 * (now_s - before_s)
            if queues[hop] > limits[hop]:
                return hop
            if queues[hop] <= 0:
                del queues[hop]
        for _, route, change in together:
            active[route] += change
        work = work + len(active)
        before_s = now_s
        active = +active
        if work > _MAX_WORK:
            return -1
        sharing = Counter(route[0] for route in active)
        loads_bps = Counter()
        for route in active:
            rate_bps = round(fabric.properties(route[0]).rate_bps / sharing[route[0]])
            loads_bps.update(dict.fromkeys(route[1:], rate_bps))
    return None


def _has_buffer_cycle(design: RoceDesign, routes: Sequence[Route]) -> bool:
    import networkx

    graph = networkx.DiGraph(each for route in routes for each in pairwise(_from_the_nic(design, route)))
    return not networkx.is_directed_acyclic_graph(graph)


def _messages_of_a_pair_overlap(timeline: Timeline) -> bool:
    in_order = sorted(timeline.flows, key=lambda flow: (flow.src, flow.dst, flow.handed_over_s))
    return any(
        (first.src, first.dst) == (second.src, second.dst) and second.handed_over_s < first.end_s - first.path.delay_s
        for first, second in pairwise(in_order)
    )


def _of_congestion(design: RoceDesign, timeline: Timeline | None) -> Iterator[str]:
    config = design.config
    reactions = ["PFC's pauses" if config.pfc else "drops", *(["DCQCN's rate cuts"] if config.dcqcn else [])]
    hop = congested_hop(design, timeline) if timeline else -1
    if hop is None and any(effect.links or effect.flow for effect in design.effects):
        hop = -1
    if hop is None:
        return
    where = "Wherever a switch's port is congested" if hop < 0 else f"A queue builds at {design.fabric.hop_name(hop)}"
    yield (
        f"{where}, {'' if hop < 0 else 'and '}the model leaves out {' and '.join(reactions)}. "
        f"They usually lengthen the time, also for flows that do not cross that port. {_ASK} them."
    )
    if config.pfc and timeline and _has_buffer_cycle(design, list({flow.path.hops for flow in timeline.flows})):
        yield "The routes' buffers depend on each other in a cycle, so PFC may deadlock."


def roce_doubts(
    design: RoceDesign, paths: Paths, timelines: Sequence[Timeline], variants: Variants | None
) -> list[str]:
    config = design.config
    timeline = max(timelines, key=lambda each: each.time_s, default=None)
    if timeline and not timeline.flows:
        return []
    doubts = list(_of_congestion(design, timeline))
    flows = timeline.flows if timeline else []
    if paths.spread and (not timeline or any(min(paths.hop_shares(flow.path).values()) < 1 for flow in flows)):
        how = f"`routing: {config.routing}`" if config.routing != "ecmp" else f"`queue_pairs: {config.queue_pairs}`"
        doubts.append(f"The model gives each pair the one path that ECMP would, and leaves out {how}. {_ASK} it.")
    if variants and (
        not variants.other_sharing_s or abs(variants.other_sharing_s / variants.mean_s - 1) > MODEL_ERROR_LIMIT
    ):
        found = f" Fair sharing gives {format_time(variants.other_sharing_s)}." if variants.other_sharing_s else ""
        doubts.append(
            f"A NIC serves its queue pairs in turn, which is neither of the model's ways to share a link.{found}"
        )
    if config.queue_pairs == "per-flow" and (not timeline or _messages_of_a_pair_overlap(timeline)):
        doubts.append(f"The model sends a pair's messages one after another, and here they take turns. {_ASK} that.")
    if config.window:
        doubts.append(f"The model leaves out the queue pairs' window. {_ASK} it.")
    ack_share = (config.header_bytes + 12) / (config.mtu_bytes + config.header_bytes) / config.ack_every
    used = {hop for flow in flows for hop in flow.path.hops}
    if ack_share > MODEL_ERROR_LIMIT / 2 and (not timeline or any(hop ^ 1 in used for hop in used)):
        doubts.append(f"The model leaves out ACKs, which take about {ack_share:.0%} of a link that is used both ways.")
    if config.best_effort and (doubts or design.lossy_links):
        doubts.append("Best-effort cuts late messages short, so a run can be faster than the model and its bound.")
    return doubts
