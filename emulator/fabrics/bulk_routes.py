"""Many routes at once. Each is the one that `Fabric.route` gives, which the tests check on every kind of fabric.

The routings of the largest fabrics are written again here, for arrays. Any other is asked for one route at a time.
"""

from functools import singledispatch
from itertools import pairwise

import numpy as np

from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.fabrics.clos_wiring import ClosWiring
from stepwire.emulator.fabrics.rail import RailRouting
from stepwire.emulator.fabrics.servers import ServerNodes
from stepwire.emulator.fabrics.sites import SiteRouting
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.hop_arrays import NO_HOP, Indices, route_rows

_FEW = 40  # routes, which are quicker one at a time


def routes_between(fabric: Fabric, src: Indices, dst: Indices, hashed: bool = True) -> Indices:
    """A row for each pair, which starts with its hops and is filled up with `NO_HOP`."""
    if len(src) <= _FEW or max(src.max(), dst.max()) >= fabric.gpus:
        return _one_at_a_time(fabric, src, dst, hashed)
    rows = _routes(fabric.routing, fabric, src, dst, hashed)
    crossed = rows != NO_HOP
    lengths = crossed.sum(axis=1)
    packed = np.full((len(rows), lengths.max(initial=1)), NO_HOP)
    packed[np.arange(packed.shape[1]) < lengths[:, None]] = rows[crossed]
    return packed


def _one_at_a_time(fabric: Fabric, src: Indices, dst: Indices, hashed: bool) -> Indices:
    route = (fabric if hashed else fabric.without_ecmp).route
    return route_rows(list(map(route, src.tolist(), dst.tolist())))


@singledispatch
def _routes(routing: object, fabric: Fabric, src: Indices, dst: Indices, hashed: bool) -> Indices:
    """A row may have `NO_HOP` anywhere."""
    return _one_at_a_time(fabric, src, dst, hashed)


def _through(fabric: Fabric, *nodes: Indices) -> list[Indices]:
    return [fabric.arrays.between(here, there) for here, there in pairwise(nodes)]


def _ecmp(fabric: Fabric, node: Indices, src: Indices, dst: Indices, choices: Indices, hashed: bool) -> Indices:
    chosen = np.zeros_like(src)
    if hashed:
        has_a_choice = choices > 1
        arguments = (each[has_a_choice].tolist() for each in (node, src, dst, choices))
        chosen[has_a_choice] = list(map(fabric.ecmp, *arguments))
    return chosen


def _nic_node(servers: ServerNodes, gpu: Indices) -> Indices:
    """The GPU itself, unless it shares a NIC."""
    if servers.nics == servers.gpus_per_server:
        return gpu
    return servers.first_nic + gpu // servers.gpus_per_server * servers.nics + servers.nic(gpu)


def _relay(servers: ServerNodes, src: Indices, dst: Indices, pxn: bool) -> Indices:
    """The last GPU that a message visits in its sender's server."""
    each = servers.gpus_per_server
    changes_rails = (servers.nic(src) != servers.nic(dst)) & pxn
    return np.where((src // each == dst // each) | changes_rails, src - src % each + dst % each, src)


def _inside(fabric: Fabric, server: Indices, src: Indices, dst: Indices) -> list[Indices]:
    return _through(fabric, src, np.where(src == dst, src, server), dst)


def _between_servers(
    fabric: Fabric, servers: ServerNodes, src: Indices, relay: Indices, dst: Indices, *switches: Indices
) -> list[Indices]:
    """A message that has arrived at its relay stays there."""
    onward = (_nic_node(servers, relay), *switches, _nic_node(servers, dst), dst)
    inside = _inside(fabric, servers.first_server + src // servers.gpus_per_server, src, relay)
    return inside + _through(fabric, relay, *(np.where(relay == dst, dst, node) for node in onward))


@_routes.register
def _on_rails(routing: RailRouting, fabric: Fabric, src: Indices, dst: Indices, hashed: bool) -> Indices:
    servers = routing.servers
    relay = _relay(servers, src, dst, routing.pxn)
    near = routing.first_rail + servers.nic(relay)
    far = routing.first_rail + servers.nic(dst)
    choice = _ecmp(fabric, near, src, dst, np.where(near == far, 1, routing.spines), hashed)
    spine = np.where(near == far, near, routing.first_spine + choice)
    return np.column_stack(_between_servers(fabric, servers, src, relay, dst, near, spine, far))


@_routes.register
def _on_a_clos(wiring: ClosWiring, fabric: Fabric, src: Indices, dst: Indices, hashed: bool) -> Indices:
    servers = wiring.servers
    relay = _relay(servers, src, dst, wiring.pxn)
    near = wiring.leaf(relay)
    far = wiring.leaf(dst)
    first_leaf = wiring.gpus
    *out, _, down_to_nic, to_gpu = _between_servers(
        fabric, servers, src, relay, dst, first_leaf + near, first_leaf + far
    )
    if wiring.leaves == 1 or (near == far).all():
        return np.column_stack([*out, down_to_nic, to_gpu])
    in_a_pod = near // wiring.leaves_per_pod == far // wiring.leaves_per_pod
    choices = np.select([near == far, in_a_pod], [1, wiring.choices_in_a_pod], wiring.choices_between_pods)
    choice = _ecmp(fabric, first_leaf + near, src, dst, choices, hashed)
    up, down = (np.where(near == far, NO_HOP, hop) for hop in wiring.leaf_hops(near, far, choice))
    across = [] if in_a_pod.all() else [np.where(in_a_pod, NO_HOP, hop) for hop in wiring.core_hops(near, far, choice)]
    return np.column_stack([*out, up, *across, down, down_to_nic, to_gpu])


@_routes.register
def _on_circuits(routing: CircuitRouting, fabric: Fabric, src: Indices, dst: Indices, hashed: bool) -> Indices:
    if routing.between_sites:
        return _one_at_a_time(fabric, src, dst, hashed)
    assert fabric.switches
    each = routing.gpus_per_server
    stays = src // each == dst // each
    rail = np.maximum(src, dst) % each
    near = np.where(stays, dst, src - src % each + rail)
    far = np.where(stays, dst, dst - dst % each + rail)
    port_links = fabric.switches.port_links
    up, down = (2 * np.array([port_links[gpu][0] for gpu in end.tolist()]) for end in (near, far))
    out = _inside(fabric, routing.first_server + src // each, src, near)
    back = _inside(fabric, routing.first_server + dst // each, far, dst)
    return np.column_stack([*out, np.where(stays, NO_HOP, up), np.where(stays, NO_HOP, down + 1), *back])


@_routes.register
def _among_sites(routing: SiteRouting, fabric: Fabric, src: Indices, dst: Indices, hashed: bool) -> Indices:
    firsts = [placed.first_gpu for placed in routing.placed]
    near, far = (np.searchsorted(firsts, end, side="right") - 1 for end in (src, dst))
    remote = near != far
    parts = [(remote, _one_at_a_time(fabric, src[remote], dst[remote], hashed))]
    for number, (site, first_gpu, first_link) in enumerate(routing.placed):
        own = (near == number) & ~remote
        inside = routes_between(site, src[own] - first_gpu, dst[own] - first_gpu, hashed)
        parts.append((own, np.where(inside == NO_HOP, NO_HOP, inside + 2 * first_link)))
    rows = np.full((len(src), max(part.shape[1] for _, part in parts)), NO_HOP)
    for own, part in parts:
        rows[own, : part.shape[1]] = part
    return rows
