"""Finds the directions in which a job repeats itself.

A rank is read as a number in mixed radix: its GPU in the server, its server in the leaf, and so on, cut more finely
where the plan's groups do so. The job is symmetric in a digit if counting that digit round changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from stepwire.emulator.graph.fabric import Fabric, Level, LinkRole
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.plan.schedule import REDUCTIONS
from stepwire.workloads.plan.tasks import Collective, Groups, Plan

Ranks = NDArray[np.int64]
_RINGS = ("ring", "two-way-ring", "multi-ring", "channel-ring", "hierarchical", "themis", "nccl")  # on circuits


@dataclass(frozen=True)
class Digit:
    stride: int
    size: int
    role: LinkRole | None = None  # of the fabric's level, where the fabric is regular
    spanned: bool = False  # some collective's group has ranks that differ in it
    symmetric: bool = False
    local: bool = False  # every group that spans it lies in one server

    def of(self, rank: int) -> int:
        return rank // self.stride % self.size

    def values(self, ranks: Ranks) -> Ranks:
        return ranks // self.stride % self.size

    def counted_on(self, ranks: Ranks) -> Ranks:
        values = self.values(ranks)
        return ranks + ((values + 1) % self.size - values) * self.stride


def _regular_levels(fabric: Fabric) -> Iterator[tuple[Level, int, int]]:
    """From the innermost out, each level that is evenly filled, with the ranks in one place and in all of it."""
    ranks = np.arange(fabric.gpus)
    stride = 1
    for level in fabric.levels:
        size = max(level.places) + 1
        if fabric.gpus % (stride * size) or not np.array_equal(level.places, ranks // stride % size):
            return
        yield level, stride, stride * size
        stride *= size


def _strides(group: Sequence[int]) -> Iterator[int]:
    """The steps in which a group counts through its ranks, and how far each goes.

    >>> list(_strides([0, 1, 8, 9, 16, 17]))
    [1, 2, 8, 24]
    """
    while len(group) > 1:
        step = group[1] - group[0]
        run = next((at for at, rank in enumerate(group) if rank != group[0] + at * step), len(group))
        yield from (step, step * run)
        group = group[::run]


def _tables(groups: Groups) -> list[Ranks]:
    """The groups of each size, as rows."""
    by_size = defaultdict(list)
    for group in groups.members:
        by_size[len(group)].append(group)
    return [np.array(rows) for rows in by_size.values()]


def _in_order(table: Ranks) -> Ranks:
    return table[np.argsort(table[:, 0])]


def _lie_within(block: int, tables: list[Ranks]) -> bool:
    return all((table // block == table[:, :1] // block).all() for table in tables)


def _treats_ranks_alike(task: Collective) -> bool:
    return task.op in (*REDUCTIONS, "all_to_all") and not task.skew and not is_native(task)


def _loads_rails_alike(task: Collective, below_bytes: int) -> bool:
    """Whether one rail, with a merged message for each other server, needs the circuits that every rail does."""
    return task.op == "all_to_all" and task.size_bytes >= below_bytes * task.groups.largest


def _examined(digit: Digit, tables: dict[Groups, list[Ranks]], rigid: set[Groups]) -> tuple[set[Groups], bool]:
    """The groups that span a digit, and whether the plan is symmetric in it. A `rigid` group cannot lose a rank."""
    spanning = set()
    symmetric = True
    for groups, table in ((groups, table) for groups, each in tables.items() for table in each):
        values = digit.values(table)
        moved = digit.counted_on(table)
        if (values != values[:, :1]).any():
            spanning.add(groups)
            symmetric = symmetric and groups not in rigid and np.array_equal(np.sort(moved), np.sort(table))
        else:
            symmetric = symmetric and np.array_equal(_in_order(moved), _in_order(table))
    return spanning, symmetric


def digits_of(fabric: Fabric, plan: Plan, circuits_follow_demand: bool, below_bytes: int) -> list[Digit]:
    """The digits of a rank, least significant first. Messages under `below_bytes` take a packet network."""
    levels = list(_regular_levels(fabric))
    tables = {groups: _tables(groups) for groups in dict.fromkeys(task.groups for task in plan.tasks)}
    collectives = [task for task, _ in plan.distinct_collectives]
    rigid = {task.groups for task in collectives if not _treats_ranks_alike(task)}
    # The circuits for anything but a ring depend on the number of servers. Some depend on the number of rails too.
    not_rings = [task for task in collectives if task.algorithm not in _RINGS or task.op not in REDUCTIONS]
    across_circuits = set()
    for _, server, _ in (each for each in levels if each[0].role is LinkRole.CIRCUIT):
        leaving = [task for task in not_rings if not _lie_within(server, tables[task.groups])]
        across_circuits = {task.groups for task in leaving}
        rigid |= {task.groups for task in leaving if not _loads_rails_alike(task, below_bytes)}
    edges = {1, fabric.gpus, *(stop for *_, stop in levels)}
    for stride in (stride for groups in tables for stride in _strides(sorted(groups.members[0]))):
        if stride <= fabric.gpus and all(max(stride, edge) % min(stride, edge) == 0 for edge in edges):
            edges.add(stride)

    digits: list[Digit] = []
    communicating = {task.groups for task in collectives}
    for level, start, stop in levels:
        own = [Digit(a, b // a) for a, b in pairwise(sorted(edge for edge in edges if start <= edge <= stop))]
        kept_whole = rigid if level.role is LinkRole.SCALE_UP else rigid | across_circuits
        found = [_examined(digit, tables, kept_whole) for digit in own]
        crossing = {groups for spanning, _ in found for groups in spanning & communicating}
        if level.role is LinkRole.CIRCUIT:
            alike = circuits_follow_demand or not crossing
        else:  # on a ring or a line, some places are further apart than others
            alike = level.role is not LinkRole.LONG_HAUL and (level.shape == "switch" or not crossing)
        for digit, (spanning, symmetric) in zip(own, found, strict=True):
            across = spanning & communicating
            local = level.role is LinkRole.SCALE_UP and all(_lie_within(stop, tables[groups]) for groups in across)
            digits.append(Digit(digit.stride, digit.size, level.role, bool(across), symmetric and alike, local))
    reached = levels[-1][2] if levels else 1
    if reached < fabric.gpus:
        digits.append(Digit(reached, fabric.gpus // reached, spanned=True))
    return digits
