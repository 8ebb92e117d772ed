"""Finds where a flow model's traffic would build a queue in the switches, or could deadlock them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise

from stepwire.emulator.graph.fabric import Fabric, Route
from stepwire.emulator.roce.design import RoceDesign
from stepwire.testbed.predict.solvers.flow import Timeline
from stepwire.testbed.scenario import budgets

UNKNOWN = -1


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


def _loads_bps(fabric: Fabric, routes: Collection[Route]) -> Counter[int]:
    """What may reach each hop. Senders soon fall out of step, so any one route may have its whole NIC for a while."""
    loads_bps: Counter[int] = Counter()
    for nic, hop in {(route[0], hop) for route in routes for hop in route[1:]}:
        loads_bps[hop] += round(fabric.properties(nic).rate_bps)
    return loads_bps


def congested_hop(design: RoceDesign, timeline: Timeline) -> int | None:
    """The port whose queue would first pass a threshold, if every NIC sent at line rate.

    Returns None if there is none, and `UNKNOWN` if that takes too long to find out.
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
        work += len(active)
        before_s = now_s
        active = +active
        if work > budgets.CONGESTION_ROUTES:
            return UNKNOWN
        loads_bps = _loads_bps(fabric, active)
    return None


def has_buffer_cycle(design: RoceDesign, routes: Sequence[Route]) -> bool:
    import networkx

    graph = networkx.DiGraph(each for route in routes for each in pairwise(_from_the_nic(design, route)))
    return not networkx.is_directed_acyclic_graph(graph)
