"""Hamiltonian decompositions: k - 1 rings through k nodes, which together use each ordered pair once.

They exist unless k is 4 or 6 (Tillson, 1980).
"""

from functools import cache
from itertools import pairwise
from random import Random

Ring = tuple[int, ...]
WITHOUT_ONE = 4, 6


def _zigzags(nodes: int) -> list[Ring]:
    """Walecki's construction, for an odd number.

    >>> ["".join(map(str, ring)) for ring in _zigzags(5)]
    ['01324', '12034', '23104', '30214']
    """
    steps = [(n + 1) // 2 if n % 2 else -(n // 2) for n in range(nodes - 1)]
    return [(*((first + step) % (nodes - 1) for step in steps), nodes - 1) for first in range(nodes - 1)]


def _path_with_an_arc_of_each(rings: list[Ring]) -> Ring:
    """A path through all the nodes, found by climbing: an arc that is added may displace one other."""
    random = Random(0)
    missing = list(range(len(rings)))
    nexts = [dict(pairwise((*ring, ring[0]))) for ring in rings]
    earlier = [{end: start for start, end in arcs.items()} for arcs in nexts]
    after: dict[int, int] = {}
    before: dict[int, int] = {}
    ring_of: dict[int, int] = {}  # by an arc's start

    def leads_to(node: int, goal: int) -> bool:
        while node != goal and node in after:
            node = after[node]
        return node == goal

    while missing:
        number = random.choice(missing)
        node = random.choice(rings[0])
        onward = random.random() < 0.5
        ends = [each for each in rings[0] if each not in (after if onward else before)]
        node = node if random.random() < 1 / len(rings) ** 2 else random.choice(ends)  # now and then it steps down
        start, end = (node, nexts[number][node]) if onward else (earlier[number][node], node)
        if leads_to(end, start):
            continue
        for displaced in [each for each in (start, before.get(end)) if each in after]:
            del before[after.pop(displaced)]
            missing.append(ring_of[displaced])
        after[start] = end
        before[end] = start
        ring_of[start] = number
        missing.remove(number)
    path = [next(node for node in rings[0] if node not in before)]
    while path[-1] in after:
        path.append(after[path[-1]])
    return tuple(path)


@cache
def decomposition(nodes: int) -> list[Ring]:
    """For an even number, the last node goes into one arc of each ring of the others. Those arcs make the last ring."""
    assert nodes not in WITHOUT_ONE
    if nodes == 2 or nodes % 2:
        return _zigzags(nodes)
    smaller = _zigzags(nodes - 1)
    path = _path_with_an_arc_of_each(smaller)
    rings = []
    arcs = set(pairwise(path))
    for ring in smaller:
        at = next(at for at, node in enumerate(ring) if (ring[at - 1], node) in arcs)
        rings.append((*ring[:at], nodes - 1, *ring[at:]))
    return [*rings, (*path, nodes - 1)]
