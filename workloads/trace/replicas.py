"""A trace on more or fewer data-parallel replicas.

A rank is read as a place in a replica, the replica's number, and whatever lies further out, such as a pipeline's stage.
"""

from dataclasses import replace
from typing import NamedTuple

from stepwire.notices import note
from stepwire.workloads.trace.trace import GroupTable, Members, Trace, TracedCall, TracedTask


def _outermost(group: tuple[int, ...]) -> tuple[int, int]:
    """The step of a regular group's slowest count, and how far that count goes.

    >>> _outermost((0, 1, 8, 9, 16, 17)), _outermost((3,))
    ((8, 24), (1, 1))
    """
    ranks = sorted(group)
    step = 1
    run = 1
    while len(ranks) > 1:
        step = ranks[1] - ranks[0]
        run = next((at for at, rank in enumerate(ranks) if rank != ranks[0] + at * step), len(ranks))
        ranks = ranks[::run]
    return step, step * run


class _Axis(NamedTuple):
    step: int  # between the same places of two replicas
    size: int

    def moved(self, rank: int, replica: int, count: int) -> int:
        """A rank's counterpart in this replica, where there are so many."""
        return rank % self.step + self.step * (replica + count * (rank // (self.step * self.size)))

    def replica(self, rank: int) -> int:
        return rank // self.step % self.size


def _axis(trace: Trace) -> _Axis:
    """A replica is the least that holds whole groups of every other kind, apart from those that lie further out."""
    calls = {(task.groups, task.parallelism) for task in trace.tasks if isinstance(task, TracedCall)}
    spans = {(groups, kind): _outermost(trace.groups[groups][0]) for groups, kind in calls}
    data_parallel = [span for (_, kind), span in spans.items() if kind == "dp"]
    if not data_parallel:
        raise ValueError("it has no data-parallel collective that more or fewer replicas could share")
    step, extent = max(data_parallel, key=lambda span: (span[1], span[0]))
    inner = [own for (_, kind), (_, own) in spans.items() if step < own < extent and kind not in ("dp", "pp")]
    step = max([step, *inner])
    return _Axis(step, extent // step)


def _regrouped(members: Members, axis: _Axis, count: int, is_shared: bool) -> Members:
    """A group that spans the replicas gets them all. Otherwise, each new replica copies one of the old."""
    groups = []
    for group in members:
        replicas = {axis.replica(rank) for rank in group}
        if len(replicas) > 1 or is_shared:
            places = [rank for rank in group if axis.replica(rank) == min(replicas)]
            groups.append(tuple(sorted(axis.moved(rank, new, count) for new in range(count) for rank in places)))
        else:
            copies = range(min(replicas), count, axis.size)
            groups += [tuple(axis.moved(rank, new, count) for rank in group) for new in copies]
    return tuple(groups)


def with_ranks(trace: Trace, ranks: int) -> Trace:
    """Each rank keeps its batch, and each collective its whole size. Raises `ValueError`, with the fix."""
    try:
        axis = _axis(trace)
    except ValueError as error:
        raise ValueError(f"{error}; use a fabric of that size") from None
    in_a_replica = trace.ranks // axis.size
    count, left = divmod(ranks, in_a_replica)
    if left or not count:
        raise ValueError(f"each of its data-parallel replicas has {in_a_replica:,}; use a multiple of that")
    table = GroupTable()
    numbers: dict[tuple[int, bool], int | None] = {}
    tasks: list[TracedTask] = []
    index: dict[int, int] = {}
    for number, task in enumerate(trace.tasks):
        key = task.groups, isinstance(task, TracedCall) and task.parallelism == "dp" and axis.size == 1
        if key not in numbers:
            members = _regrouped(trace.groups[task.groups], axis, count, key[1])
            numbers[key] = table.number(members) if members else None
        if (groups := numbers[key]) is not None:
            index[number] = len(tasks)
            tasks.append(replace(task, groups=groups, after=tuple(index[each] for each in task.after if each in index)))
    text = (
        f"The trace has {axis.size:,} data-parallel replicas, and here there are {count:,}. Each GPU keeps its batch "
        "and its compute, that of any sharded optimizer included."
    )
    notices = (*trace.notices, note("other-replicas", text, "workload.trace"))
    return replace(trace, ranks=ranks, groups=table.groups, tasks=tuple(tasks), notices=notices, memory_bytes=None)
