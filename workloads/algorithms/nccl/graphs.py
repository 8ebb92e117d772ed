"""The edges of NCCL's pipelined algorithms: its trees, NVLS, SHARP and the broadcast's chains."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from stepwire.workloads.algorithms.chunk_pipeline import Edge, stage_after, up_and_down
from stepwire.workloads.algorithms.nccl.rings import ring_order
from stepwire.workloads.algorithms.tree import root_and_subtrees, tree_orders
from stepwire.workloads.plan.grid import ReductionTree, Servers


def _binary_tree(order: Sequence[int], places: range) -> Iterator[tuple[int, int]]:
    root, subtrees = root_and_subtrees(places)
    for subtree in subtrees:
        yield from _binary_tree(order, subtree)
        yield order[root_and_subtrees(subtree)[0]], order[root]


def _double_tree(positions: Sequence[int]) -> list[ReductionTree]:
    places = range(len(positions))
    return [tuple(_binary_tree([positions[place] for place in order], places)) for order in tree_orders(len(positions))]


def _rail(servers: Servers, rail: int) -> list[int]:
    return [members[rail] for members in servers.members]


def trees(servers: Servers, channels: int) -> list[Edge]:
    """Each channel has a chain inside every server, and two binary trees between the chains' heads, on one rail."""
    edges = []
    for channel in range(channels):
        chains = (members[channel + 1 :] + members[: channel + 1] for members in servers.members)
        inside = tuple(link for chain in chains for link in pairwise(chain))
        for half, between in enumerate(_double_tree(_rail(servers, channel)), 2 * channel):
            edges += up_and_down(inside + between, range(half, half + 1))
    return edges


def _owners(servers: Servers) -> int:
    """The GPUs of a server that each take a share of the buffer."""
    return servers.driven_rails if len(servers.members) > 1 else servers.rails


def _to_owners(servers: Servers, back: bool, first_stage: int) -> list[Edge]:
    """Give each server's nth GPU the server's sum of the nth share, or with `back` spread each share from there."""
    rails = _owners(servers)
    shares = [range(2 * rail, 2 * rail + 2) for rail in range(rails)]
    whole = range(2 * rails)
    if not servers.scale_up_switches:
        return [
            Edge(first_stage, owner, other, share) if back else Edge(first_stage, other, owner, share, reduce=True)
            for members in servers.members
            for place, (owner, share) in enumerate(zip(members, shares, strict=False))
            for other in members[place + 1 :] + members[:place]
        ]
    edges = []
    for members, switch in zip(servers.members, servers.scale_up_switches, strict=True):
        owners = list(zip(members, shares, strict=False))
        if back:
            edges += [Edge(first_stage, owner, switch, share) for owner, share in owners]
            edges += [Edge(first_stage + 1, switch, gpu, whole) for gpu in members]
        else:
            edges += [Edge(first_stage, gpu, switch, whole, reduce=True) for gpu in members]
            edges += [Edge(first_stage + 1, switch, owner, share) for owner, share in owners]
    return edges


def _rail_by_rail(servers: Servers, trees_and_parts: list[tuple[ReductionTree, range]]) -> list[Edge]:
    edges = _to_owners(servers, back=False, first_stage=0)
    first_stage = stage_after(edges)
    edges += [edge for tree, parts in trees_and_parts for edge in up_and_down(tree, parts, first_stage)]
    return edges + _to_owners(servers, back=True, first_stage=stage_after(edges))


def nvls(servers: Servers) -> list[Edge]:
    """Each GPU reads its share, summed by the scale-up switch, and multicasts it. Trees on each rail join servers."""
    halves = (tree for rail in range(_owners(servers)) for tree in _double_tree(_rail(servers, rail)))
    return _rail_by_rail(servers, [(tree, range(half, half + 1)) for half, tree in enumerate(halves)])


def sharp(servers: Servers) -> list[Edge]:
    """Servers reduce inside, and each rail's switches then reduce that rail's share."""
    used = servers.rail_trees[: _owners(servers)]
    return _rail_by_rail(servers, [(tree, range(2 * n, 2 * n + 2)) for n, tree in enumerate(used)])


def chains(servers: Servers, channels: int) -> list[Edge]:
    """A broadcast follows each channel's ring from the root."""
    edges = []
    for channel in range(channels):
        order = ring_order(servers, channel)
        hops = pairwise(order[order.index(0) :] + order[: order.index(0)])
        edges += [Edge(stage, src, dst, range(channel, channel + 1)) for stage, (src, dst) in enumerate(hops)]
    return edges
