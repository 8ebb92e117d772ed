"""The ranks that a folded job keeps, and which of them stands in for each of their peers."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import product

import numpy as np

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.testbed.predict.folding.symmetry import Digit

ONE_RAIL = 0  # in place of a number of values
_CIRCUIT_RING = 3  # servers, so that each has two neighbours


def _singled_out(digit: Digit, marked: Sequence[Collection[int]]) -> set[int]:
    """The digit's values among ranks to which something happens, unless it happens at every value alike."""
    values: set[int] = set()
    for ranks in (np.array(sorted(each)) for each in marked if each):
        if not np.array_equal(np.sort(digit.counted_on(ranks)), ranks):
            values |= set(digit.values(ranks).tolist())
    return values


def _kept_values(digit: Digit, each: int, marked: Sequence[Collection[int]]) -> list[int]:
    """The last value is always kept, since that is where a ring leaves a server, a leaf or a site."""
    special = _singled_out(digit, marked)
    in_server = digit.role is LinkRole.SCALE_UP
    if not digit.symmetric or (special and in_server):
        return list(range(digit.size))
    least = 1 if digit.local or (in_server and each == ONE_RAIL) else 2
    count = max(each, _CIRCUIT_RING if digit.role is LinkRole.CIRCUIT else least)
    count = min(max(count if digit.spanned else 1, len(special) + 1), digit.size)
    values = special | {digit.size - 1}
    return sorted([*values, *(value for value in range(digit.size) if value not in values)][: max(count, len(values))])


class KeptRanks:
    def __init__(self, digits: Sequence[Digit], each: int, marked: Sequence[Collection[int]]) -> None:
        """Keep `each` values of every digit that a group spans, and one of the others.

        With `each` of 1, only a group that lies in one server is cut to one rank. With `ONE_RAIL`, every group
        keeps one rank in each server. `marked` has the ranks that each event affects.
        """
        self.digits = digits
        self._values = [_kept_values(digit, each, marked) for digit in digits]
        self._places = [{value: place for place, value in enumerate(values)} for values in self._values]

    @cached_property
    def ranks(self) -> list[int]:
        steps = (
            [value * digit.stride for value in values] for digit, values in zip(self.digits, self._values, strict=True)
        )
        return sorted(map(sum, product(*steps)))

    @cached_property
    def number(self) -> dict[int, int]:
        """Each kept rank's number in the folded job."""
        return {rank: number for number, rank in enumerate(self.ranks)}

    def offset(self, src: int, dst: int) -> list[int]:
        """How far ahead one kept rank is of another in each digit, the outermost first."""
        each = zip(reversed(self.digits), reversed(self._places), strict=True)
        return [(places[digit.of(dst)] - places[digit.of(src)]) % len(places) for digit, places in each]

    def stand_in(self, src: int, dst: int) -> int:
        """The kept rank that differs from `src` in the same digits as `dst` does, as far as any does.

        The next value becomes the next kept value, and the others are dealt out evenly.
        """
        found = 0
        for digit, values, places in zip(self.digits, self._values, self._places, strict=True):
            here = digit.of(src)
            ahead = (digit.of(dst) - here) % digit.size
            if ahead and len(values) > 1:
                here = values[(places[here] + 1 + (ahead - 1) * (len(values) - 1) // (digit.size - 1)) % len(values)]
            found += here * digit.stride
        return found
