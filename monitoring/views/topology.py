"""Where to draw a fabric's nodes: GPUs in a row, servers' switches below, and the network in tiers above."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from stepwire.monitoring.run_folder.schema import Manifest


class DrawnLink(NamedTuple):
    """A link, or several that join the same two nodes."""

    a: int
    b: int
    hops: list[int]


def _sites(manifest: Manifest, neighbours: dict[int, list[int]]) -> list[int]:
    """Each node's site, named by the lowest node that it reaches without a long-haul link."""
    import networkx

    components = networkx.connected_components(networkx.Graph(neighbours))
    lowest: dict[int, int] = {}
    for nodes in components:
        lowest |= dict.fromkeys(nodes, min(nodes))
    return [lowest.get(node, node) for node in range(len(manifest.nodes))]


def places(manifest: Manifest) -> list[tuple[float, float]]:
    """Each node's position: x from 0 to 1, and y in rows above the GPUs."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    for link in manifest.links:
        if link.tier != "long-haul":
            neighbours[link.a].append(link.b)
            neighbours[link.b].append(link.a)
    sites = _sites(manifest, neighbours)
    gpus = range(manifest.ranks)
    gaps = {site: number for number, site in enumerate(dict.fromkeys(sites))}
    across = {gpu: gpu + max(1, manifest.ranks / 16) * gaps[sites[gpu]] for gpu in gpus}
    below = {link.b for link in manifest.links if link.tier in ("scale-up", "dim1") and link.b >= manifest.ranks}
    rows = dict.fromkeys(gpus, 0)
    front = list(gpus)
    row = 0
    while front := sorted({node for each in front for node in neighbours[each] if node not in rows}):
        row += 1
        bands = defaultdict(list)
        for node in front:
            middle = fmean(across[each] for each in neighbours[node] if each in across)
            bands[sites[node], node in below].append((middle, node))
        for (site, under), band in bands.items():
            own = [across[gpu] for gpu in gpus if sites[gpu] == site]
            for number, (_, node) in enumerate(sorted(band)):
                across[node] = own[0] - 0.5 + (number + 0.5) / len(band) * (own[-1] - own[0] + 1)
                rows[node] = -1 if under else row
    width = max(across.values()) + 1
    return [((across.get(node, 0) + 0.5) / width, rows.get(node, row)) for node in range(len(manifest.nodes))]


def drawn_links(manifest: Manifest) -> list[DrawnLink]:
    hops: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, link in enumerate(manifest.links):
        hops[min(link.a, link.b), max(link.a, link.b)] += [2 * index, 2 * index + 1]
    return [DrawnLink(*ends, some) for ends, some in hops.items()]


def loads(manifest: Manifest, link_bytes: list[int], time_s: float) -> list[float]:
    """For each drawn link, the utilisation of its busiest hop."""
    shares = [8 * size / (manifest.links[hop // 2].rate_bps * time_s) for hop, size in enumerate(link_bytes)]
    return [max(shares[hop] for hop in link.hops) for link in drawn_links(manifest)]
