"""Makes an algorithm from a function that gives each position's steps, after checking that they are correct.

The function is called once, at the scenario's own size. Its steps are kept as data, and scaled for the emulation.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import ceil

import numpy as np

from stepwire.workloads.plan.schedule import Algorithm, Call, Rounds, Step, Transfer

Steps = Callable[[Call, int], Sequence[Step]]
MAX_MESSAGES = 2_000_000
_Round = dict[int, list[Transfer]]  # by sender


def _waits(index: int, step: Step) -> Sequence[int]:
    return range(max(index - 1, 0), index) if step.after is None else step.after


def _check_form(call: Call, me: int, steps: Sequence[Step]) -> None:
    earlier: list[int] = []  # for each step, a bit for itself and for each that must have ended before it
    last_send: dict[int, int] = {}
    for index, step in enumerate(steps):
        where = f"position {me}, step {index}"
        if not isinstance(step, Step) or not all(isinstance(each, Transfer) for each in (*step.sends, *step.receives)):
            raise ValueError(f"{where} is not a Step of Transfers")
        earlier.append(1 << index)
        for other in _waits(index, step):
            if other not in range(index):
                raise ValueError(f"{where} is after step {other}, which is not an earlier one")
            earlier[index] |= earlier[other]
        for peer, (start, stop), _ in (*step.sends, *step.receives):
            if peer == me or peer not in range(call.ranks):
                raise ValueError(f"{where} names the peer {peer}, which is not another position of the group")
            if not (isinstance(start, int) and isinstance(stop, int) and 0 <= start <= stop <= call.size):
                raise ValueError(f"{where} has the span {(start, stop)}, which is not whole bytes of the buffer")
        for peer in (each.peer for each in step.sends):
            if not earlier[index] >> last_send.get(peer, index) & 1:
                raise ValueError(f"{where} and step {last_send[peer]} both send to {peer}, in no fixed order")
            last_send[peer] = index


def _rehearse(call: Call, programs: Sequence[Sequence[Step]], cuts: Sequence[int]) -> list[_Round]:
    """Execute the steps with one random number for each stretch between cuts. Returns the messages, round by round."""
    at = {cut: index for index, cut in enumerate(cuts)}
    inputs = np.random.default_rng(0).integers(2**63, size=(call.ranks, len(cuts) - 1), dtype=np.uint64)
    buffers = inputs.copy()
    rounds: list[_Round] = []
    under_way: dict[tuple[int, int, int], tuple[Transfer, np.ndarray, int]] = {}
    numbers: dict[tuple[int, int, bool], count[int]] = defaultdict(count)
    awaited = [
        [[(each.peer, me, next(numbers[each.peer, me, False])) for each in step.receives] for step in steps]
        for me, steps in enumerate(programs)
    ]
    begun: dict[tuple[int, int], int] = {}  # in which round
    ended: dict[tuple[int, int], int] = {}
    left = [list(range(len(steps))) for steps in programs]
    woken = deque(range(call.ranks))
    while woken:
        me = woken.popleft()
        for index in left[me]:
            step = programs[me][index]
            if (me, index) not in begun and all((me, other) in ended for other in _waits(index, step)):
                depth = max((ended[me, other] for other in _waits(index, step)), default=0)
                begun[me, index] = depth
                rounds += [defaultdict(list) for _ in range(depth + 1 - len(rounds))]
                for sent in step.sends:
                    data = buffers[me, at[sent.span[0]] : at[sent.span[1]]].copy()
                    under_way[me, sent.peer, next(numbers[me, sent.peer, True])] = sent, data, depth + 1
                    rounds[depth][me] += [sent]
                    woken.append(sent.peer)
            if (me, index) in begun and all(key in under_way for key in awaited[me][index]):
                ended[me, index] = begun[me, index]
                for (peer, span, reduce), key in zip(step.receives, awaited[me][index], strict=True):
                    sent, data, depth = under_way.pop(key)
                    if sent.span != span:
                        raise ValueError(f"position {me}, step {index} receives {span}, but {peer} sent {sent.span}")
                    target = buffers[me, at[span[0]] : at[span[1]]]
                    target[:] = target + data if reduce else data
                    ended[me, index] = max(ended[me, index], depth)
        left[me] = [index for index in left[me] if (me, index) not in ended]
    for me, indices in enumerate(left):
        if indices:
            raise ValueError(f"it deadlocks: position {me}, step {indices[0]} waits for a message that never comes")
    if under_way:
        src, dst, _ = next(iter(under_way))
        raise ValueError(f"position {dst} never receives a message that {src} sends it")
    _check_result(call, inputs, buffers, cuts)
    return [each for each in rounds if any(each.values())]


def _check_result(call: Call, inputs: np.ndarray, buffers: np.ndarray, cuts: Sequence[int]) -> None:
    owners = np.searchsorted([call.piece(p)[1] for p in range(call.ranks)], cuts[:-1], side="right")
    gathered = inputs[owners, np.arange(len(owners))]
    right = {"all_gather": gathered, "broadcast": inputs[0]}.get(call.op, inputs.sum(axis=0))
    for me, buffer in enumerate(buffers):
        wrong = (buffer != right) & ((owners == me) | (call.op != "reduce_scatter"))
        if wrong.any():
            raise ValueError(f"it leaves position {me} with wrong values from byte {cuts[wrong.argmax()]} on")


@dataclass(frozen=True)
class _ExplicitSteps:
    size: int
    programs: Sequence[Sequence[Step]]
    messages: Sequence[_Round]

    def steps(self, call: Call, me: int) -> list[Step]:
        given = Call(call.op, call.ranks, self.size)

        def shrunk(offset: int) -> int:
            """Scale an offset, so that pieces keep their boundaries and offsets keep their order."""
            position = min(((offset + 1) * call.ranks - 1) // self.size, call.ranks - 1)
            start, stop = given.piece(position)
            new_start, new_stop = call.piece(position)
            return new_start + (offset - start) * (new_stop - new_start) // (stop - start)

        def each(transfers: Sequence[Transfer]) -> tuple[Transfer, ...]:
            return tuple(one._replace(span=(shrunk(one.span[0]), shrunk(one.span[1]))) for one in transfers)

        return [step._replace(sends=each(step.sends), receives=each(step.receives)) for step in self.programs[me]]

    def rounds(self, call: Call) -> list[Rounds]:
        result = []
        for sends in self.messages:
            most = max(stop - start for some in sends.values() for _, (start, stop), _ in some)
            size = most * call.size / self.size
            result.append(Rounds(partial(_peers, sends), size, shares=partial(_shares, sends, most)))
        return result


def _peers(sends: _Round, position: int) -> list[int]:
    return [each.peer for each in sends.get(position, ())]


def _shares(sends: _Round, most: int, position: int) -> list[float]:
    return [(each.span[1] - each.span[0]) / most for each in sends.get(position, ())]


def _filled(transfers: Sequence[Transfer]) -> tuple[Transfer, ...]:
    return tuple(each._replace(span=(each.span[0], each.span[1])) for each in transfers if each.span[0] < each.span[1])


def from_steps(steps: Steps, call: Call) -> Algorithm:
    """Raises `ValueError` if the steps are malformed, deadlock, or give a wrong result."""
    programs = []
    cuts = {cut for position in range(call.ranks) for cut in call.piece(position)}
    messages = 0
    for me in range(call.ranks):
        programs.append(list(steps(call, me)))
        _check_form(call, me, programs[me])
        programs[me] = [
            step._replace(sends=_filled(step.sends), receives=_filled(step.receives)) for step in programs[me]
        ]
        cuts |= {cut for step in programs[me] for each in (*step.sends, *step.receives) for cut in each.span}
        messages = messages + sum(len(step.sends) for step in programs[me])
        if messages > MAX_MESSAGES:
            raise ValueError(f"it makes more than {MAX_MESSAGES:,} messages")
    fixed = _ExplicitSteps(call.size, programs, _rehearse(call, programs, sorted(cuts)))
    return Algorithm((call.op,), fixed.steps, fixed.rounds, parts=ceil((len(cuts) - 1) / call.ranks))
