"""A hierarchical all-reduce over parts of different sizes, such as a large site and a small one.

Each part reduce-scatters round a ring of its own. The ranks that then hold the same bytes all-reduce them directly,
so that the buffer crosses between parts no more often than with equal ones. Each part then all-gathers.
"""

from collections.abc import Iterator, Sequence

from stepwire.workloads.algorithms import ring
from stepwire.workloads.plan.schedule import Call, Span, Step, Transfer


def _holders(part: Sequence[int], span: Span, size: int) -> Iterator[tuple[int, Span]]:
    """Which positions of a part hold which bytes of a span, after the part's reduce-scatter."""
    for place, position in enumerate(part):
        start, stop = Call("all_reduce", len(part), size).piece(place)
        start = max(start, span[0])
        stop = min(stop, span[1])
        if start < stop:
            yield position, (start, stop)


def _among(part: Sequence[int], transfers: Sequence[Transfer]) -> tuple[Transfer, ...]:
    return tuple(each._replace(peer=part[each.peer]) for each in transfers)


def steps(call: Call, me: int) -> list[Step]:
    parts = call.grid.parts
    mine = next(part for part in parts if me in part)
    inside = [
        Step(_among(mine, step.sends), _among(mine, step.receives))
        for step in ring.steps(Call("all_reduce", len(mine), call.size), mine.index(me))
    ]
    handed_in = []
    taken_in = []  # each part sums one share of the buffer
    for number, part in enumerate(parts):
        share = Call("all_reduce", len(parts), call.size).piece(number)
        for span in (span for position, span in _holders(mine, share, call.size) if position == me):
            if part is mine:
                others = (other for other in parts if other is not mine)
                taken_in += [Transfer(*each) for other in others for each in _holders(other, span, call.size)]
            else:
                handed_in += [Transfer(*each) for each in _holders(part, span, call.size)]
    summed = tuple(each._replace(reduce=True) for each in taken_in)
    across = [Step(tuple(handed_in), summed), Step(tuple(taken_in), tuple(handed_in))]
    return inside[: len(mine) - 1] + across + inside[len(mine) - 1 :]
