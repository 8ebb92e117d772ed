"""`routing: spray`: each branch is used once in a round, and each round has a new order."""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.path_selection.port_selector import PortSelector
from stepwire.emulator.roce.random_numbers import RandomNumbers

if TYPE_CHECKING:
    from stepwire.emulator.roce.ports import Step


class Spraying(PortSelector):
    def __init__(self) -> None:
        self._unused = 0  # branches in this round, which are first in the list

    def choose(self, branches: "list[Step]", random: RandomNumbers) -> "Step":
        if not self._unused:
            self._unused = len(branches)
        place = random.below(self._unused)
        self._unused -= 1
        chosen = branches[place]
        branches[place] = branches[self._unused]
        branches[self._unused] = chosen
        return chosen
