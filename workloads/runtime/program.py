"""What each rank does in every iteration.

It is worked out before the ranks are forked. A rank that did this itself would copy every page that it touched.
"""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from stepwire.workloads.actions.expansion import Action, buffer_owners, call_of, expand, is_native, sums_in_place
from stepwire.workloads.plan.schedule import Call
from stepwire.workloads.plan.tasks import Collective, Plan
from stepwire.workloads.runtime.values import Values


class RankProgram(NamedTuple):
    actions: Sequence[Action]
    owners: dict[int, int]  # for each collective, the one whose buffer it uses
    values: dict[int, Values]  # for each of those, in iteration 0
    data_bytes: int  # its buffers, and room for what it receives


def rank_programs(plan: Plan) -> dict[int, RankProgram]:
    layouts: dict[tuple[int, int], Sequence[int]] = {}

    def values(index: int, rank: int) -> Values:
        task = plan.tasks[index]
        assert isinstance(task, Collective)
        group, me = task.groups.place[rank]
        algorithm, call = call_of(task, group)
        if is_native(task) and task.op not in ("all_reduce", "broadcast", "send", "reduce"):
            call = replace(call, size=call.size + -call.size % len(group))  # gloo needs equal pieces
        if (index, group[0]) not in layouts:
            # An array, since there is a span for each rank and chunk, and every rank reads them all.
            layouts[index, group[0]] = array("q", chain(*algorithm.layout(call)) if algorithm.layout else ())
        copies = algorithm.copies(call, me) if algorithm.copies else None
        return Values(call, me, index * plan.ranks + group[0], layouts[index, group[0]], copies)

    def data_bytes(index: int, call: Call) -> int:
        task = plan.tasks[index]
        assert isinstance(task, Collective)
        return call.size + (call.size // call.ranks if sums_in_place(task) else call.size)

    def program(rank: int) -> RankProgram:
        owners = buffer_owners(plan, rank)
        own = {index: values(index, rank) for index in set(owners.values())}
        return RankProgram(expand(plan, rank), owners, own, sum(data_bytes(i, each.call) for i, each in own.items()))

    return {rank: program(rank) for rank in plan.nodes}
