"""A fixed exchange of bytes, which stands in for a collective whose group was folded. It reduces nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from stepwire.workloads.plan.schedule import Algorithm, Call, Copy, Rounds, Step, Transfer
from stepwire.workloads.plan.tasks import Op


class ExchangePhase(NamedTuple):
    shares: Mapping[tuple[int, int], float]  # of the collective's size, from each position to another
    steps: int = 1
    window: int = 1  # steps under way at once

    def sent(self, position: int) -> dict[int, float]:
        return {dst: share for (src, dst), share in self.shares.items() if src == position}


def _peers(phase: ExchangePhase, position: int) -> list[int]:
    return list(phase.sent(position))


def _shares(phase: ExchangePhase, position: int) -> list[float]:
    largest = max(phase.shares.values())
    return [share / largest for share in phase.sent(position).values()]


@dataclass(frozen=True, eq=False)
class Exchange:
    """Each position sends from the start of its buffer, and receives beyond that."""

    phases: tuple[ExchangePhase, ...]

    @cached_property
    def _most_sent(self) -> float:
        sent: dict[int, float] = defaultdict(float)
        for (src, _), share in (each for phase in self.phases for each in phase.shares.items()):
            sent[src] += share
        return max(sent.values(), default=1.0)

    def _messages(self, call: Call, me: int) -> Iterator[tuple[ExchangePhase, int, list[Transfer], list[Copy]]]:
        """Each step's phase and number, what a position sends in it, and what it receives."""
        sent: defaultdict[int, float] = defaultdict(float)
        received = call.size
        for phase, step in ((each, step) for each in self.phases if each.shares for step in range(each.steps)):
            sends = []
            copies = []
            for (src, dst), share in phase.shares.items():
                start = int(sent[src])
                sent[src] += call.size * share / phase.steps / self._most_sent
                stop = min(int(sent[src]), call.size)
                if src == me:
                    sends.append(Transfer(dst, (start, stop)))
                elif dst == me:
                    copies.append(Copy(src, (start, stop), (received, received + stop - start)))
                    received += stop - start
            yield phase, step, sends, copies

    def steps(self, call: Call, me: int) -> list[Step]:
        steps: list[Step] = []
        before = tuple[int, ...]()
        for phase, step, sends, copies in self._messages(call, me):
            after = (len(steps) - phase.window,) if step >= phase.window else before
            steps.append(Step(tuple(sends), tuple(Transfer(copy.sender, copy.target) for copy in copies), after))
            if step == phase.steps - 1:
                before = (len(steps) - 1,)
        return steps or [Step()]

    def copies(self, call: Call, me: int) -> list[Copy]:
        return [copy for *_, copies in self._messages(call, me) for copy in copies]

    def rounds(self, call: Call) -> list[Rounds]:
        return [
            Rounds(
                partial(_peers, phase),
                call.size * max(phase.shares.values()) / phase.steps / self._most_sent,
                phase.steps,
                phase.window,
                shares=partial(_shares, phase),
            )
            for phase in self.phases
            if phase.shares
        ]

    def algorithm(self, op: Op) -> Algorithm:
        parts = max(sum(phase.steps for phase in self.phases), 1)
        return Algorithm((op,), self.steps, self.rounds, parts=parts, wire_ratio=self._most_sent, copies=self.copies)
